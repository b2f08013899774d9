package children_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
)

func Example() {
	credentials := children.Set[*corev1.Service]{
		Name:  "credentials",
		Kinds: []children.Kind{{Object: &corev1.Secret{}}},
		Desired: func(_ context.Context, req *ctrlkit.Request[*corev1.Service], have children.Observed) ([]client.Object, ctrlkit.Action, error) {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: req.Object.Name + "-password"}}
			if old := children.Of[*corev1.Secret](have); len(old) > 0 {
				secret.Data = old[0].Data
			} else {
				secret.Data = map[string][]byte{"password": []byte(rand.Text())}
			}
			return []client.Object{secret}, ctrlkit.Done(), nil
		},
	}

	// An operator gives the set to ctrlkit.Run, or makes it a step of a graph.
	ctx := context.Background()
	req := &ctrlkit.Request[*corev1.Service]{
		Object: &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "cart", UID: "1"}},
		Client: fake.NewFakeClient(),
	}
	key, secret := client.ObjectKey{Namespace: "shop", Name: "cart-password"}, &corev1.Secret{}
	for range 2 {
		before := string(secret.Data["password"])
		action, err := credentials.CreateOrUpdate(ctx, req)
		if err := errors.Join(err, req.Client.Get(ctx, key, secret)); err != nil {
			panic(err)
		}
		fmt.Println("done:", action == ctrlkit.Done(), "new password:", string(secret.Data["password"]) != before)
	}
	if _, err := credentials.Delete(ctx, req); err != nil {
		panic(err)
	}
	fmt.Println(req.Client.Get(ctx, key, secret))
	// Output:
	// done: true new password: true
	// done: true new password: false
	// secrets "cart-password" not found
}
