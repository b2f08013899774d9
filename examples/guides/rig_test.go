package guides

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest"
)

var (
	scheme = func() *runtime.Scheme {
		scheme, err := NewScheme()
		if err != nil {
			panic(err)
		}
		return scheme
	}()
	shop = client.ObjectKey{Namespace: "default", Name: "shop"}
)

func options(t *testing.T, workloads bool) kittest.Options {
	return kittest.Options{Scheme: scheme, CRDs: kittest.LoadCRDs(t, "."), Workloads: workloads}
}

func appWith(spec string) string {
	return `{apiVersion: example.com/v1, kind: App, metadata: {name: shop}, spec: {` + spec + `}}`
}

func secretWith(name, data string) string {
	return `{apiVersion: v1, kind: Secret, metadata: {name: ` + name + `}, stringData: {` + data + `}}`
}

// readyApp returns the App, or nil if it has gone. One that is not Ready is an error.
func readyApp(ctx context.Context, c client.Client) (*App, error) {
	app := &App{}
	if err := c.Get(ctx, shop, app); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if !meta.IsStatusConditionTrue(app.Status.Conditions, "Ready") || app.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the App is not ready: %v", app.Status.Conditions)
	}
	return app, nil
}
