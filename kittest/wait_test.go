package kittest_test

import (
	"context"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestAWaitEndsThoughALoopStopsTheFakeClock(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		wantFailure(t, func(t testing.TB) {
			c := kittest.InMemory(t, kittest.Options{})
			c.Start(t, func(ctx context.Context, cluster *rest.Config) error {
				cl, err := client.New(cluster, client.Options{})
				for err == nil && ctx.Err() == nil {
					_ = cl.Delete(ctx, configMap("default", "b"))
				}
				return err
			})
			kittest.WaitFor(t, c, configMap("default", "a"), nil)
		}, "it is in a loop", "delete configmaps default/b", "ConfigMap default/a", "it does not exist")
	})
}
