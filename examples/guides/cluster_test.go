package guides

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func agree(ctx context.Context, hub client.Client, spoke *rest.Config) error {
	far, err := client.New(spoke, client.Options{})
	if err != nil {
		return err
	}
	app, err := readyApp(ctx, hub)
	settings, want := &corev1.ConfigMap{}, ""
	if app != nil {
		want = app.Spec.Version
	}
	if err = errors.Join(err, client.IgnoreNotFound(far.Get(ctx, shop, settings))); err == nil && settings.Data["version"] != want {
		return fmt.Errorf("the spoke has %v, want the version %q", settings.Data, want)
	}
	return err
}

func TestInTheGuideNoFaultPartsTheSpokeFromTheHub(t *testing.T) {
	steps := []kittest.Step{
		kittest.Apply(secretWith("europe", "kubeconfig: unread"), appWith(`version: "1", secret: europe`)),
		kittest.Patch(appWith(`version: "2"`)),
		kittest.Delete(secretWith("europe", ""), appWith("")),
	}
	kittest.Explore(t, options(t, false), func() kittest.Trial {
		spoke, err := memcluster.New(memcluster.Options{})
		if err != nil {
			panic(err)
		}
		outside, faulty := &kittest.Outside{}, spoke.Config()
		faulty.Wrap(outside.Wrap)
		connect := func([]byte) (*rest.Config, error) { return faulty, nil }
		return kittest.Trial{
			Operator: kittest.Manager(scheme, func(mgr manager.Manager) error { return SetUpSpokes(mgr, connect) }),
			Outside:  outside,
			Steps:    steps,
			Check:    func(ctx context.Context, hub client.Client) error { return agree(ctx, hub, spoke.Config()) },
		}
	})
}
