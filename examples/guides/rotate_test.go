package guides

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// fakeKeys lists an order after 20 seconds, and issues its key after 25.
type fakeKeys struct {
	kittest.Outside
	orders sync.Map
}

type order struct {
	tag      string
	rotation int64
	placed   time.Time
}

func (f *fakeKeys) Order(ctx context.Context, tag string, rotation int64) error {
	return f.Do(ctx, "order", func() error {
		f.orders.Store(rand.String(12), order{tag, rotation, time.Now()})
		return nil
	})
}

func (f *fakeKeys) List(_ context.Context, tags ...string) (keys []Key, err error) {
	for id, value := range f.orders.Range {
		key, o := Key{ID: id.(string)}, value.(order)
		if key.Rotation = o.rotation; time.Since(o.placed) > 25*time.Second {
			key.Value = []byte("secret-" + key.ID)
		}
		if slices.Contains(tags, o.tag) && time.Since(o.placed) > 20*time.Second {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b Key) int { return int(a.Rotation - b.Rotation) })
	return keys, nil
}

func (f *fakeKeys) Revoke(ctx context.Context, id string) error {
	return f.Do(ctx, "revoke", func() error { f.orders.Delete(id); return nil })
}

func TestInTheGuideNoFaultLeavesAKeyButTheOneInUse(t *testing.T) {
	kittest.Explore(t, options(t, true), func() kittest.Trial {
		api := &fakeKeys{}
		return kittest.Trial{
			Operator: kittest.Manager(scheme, func(mgr manager.Manager) error { return SetUpKeys(mgr, api) }),
			Steps:    []kittest.Step{kittest.Apply(appWith(`version: "1"`)), kittest.Patch(appWith("rotation: 1")), kittest.Delete(appWith(""))},
			Outside:  &api.Outside,
			Check:    api.hasOnlyTheKeyInUse,
		}
	})
}

func (f *fakeKeys) hasOnlyTheKeyInUse(ctx context.Context, c client.Client) error {
	app, err := readyApp(ctx, c)
	var got, want []string
	for id := range f.orders.Range {
		got = append(got, fmt.Sprint("secret-", id))
	}
	if login := (&corev1.Secret{}); app != nil {
		err = c.Get(ctx, shop, login)
		want = []string{string(login.Data["key"])}
	}
	if err == nil && !slices.Equal(got, want) {
		return fmt.Errorf("the provider has %v, want %v", got, want)
	}
	return err
}

func TestARotationThatIsCalledOffLeavesNoKey(t *testing.T) {
	back := []kittest.Step{kittest.Patch(appWith("rotation: 1")), kittest.Sleep(2 * time.Second), kittest.Patch(appWith("rotation: 0")), kittest.Sleep(2 * time.Second)}
	for name, last := range map[string]kittest.Step{"the App stays": kittest.Sleep(time.Second), "the App goes": kittest.Delete(appWith(""))} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, api := kittest.InMemory(t, options(t, true)), &fakeKeys{}
				c.Start(t, kittest.Manager(scheme, func(mgr manager.Manager) error { return SetUpKeys(mgr, api) }))
				expect.NoError(t, kittest.Apply(appWith(`version: "1"`))(t.Context(), c.Client()))
				c.Settle(t)
				for _, step := range append(back, last) {
					expect.NoError(t, step(t.Context(), c.Client()))
				}
				c.Settle(t)
				expect.NoError(t, api.hasOnlyTheKeyInUse(t.Context(), c.Client()))
			})
		})
	}
}
