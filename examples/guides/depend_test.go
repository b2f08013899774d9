package guides

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestThePodsFollowTheSecretAndKeepItUntilTheyHaveMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kittest.InMemory(t, options(t, true))
		c.Start(t, kittest.Manager(scheme, SetUpLogins))
		for i, step := range []struct {
			take     kittest.Step
			rollouts int64
			oldStays bool
		}{
			{kittest.Apply(appWith(`version: "1", secret: old`), secretWith("old", "password: a")), 1, true},
			{kittest.Patch(`{apiVersion: v1, kind: Secret, metadata: {name: old, labels: {team: a}}}`), 1, true},
			{kittest.Patch(secretWith("old", "password: b")), 2, true},
			{kittest.Delete(secretWith("old", "")), 2, true},
			{kittest.Patch(appWith("secret: new")), 2, true},
			{kittest.Apply(secretWith("new", "password: c")), 3, false},
		} {
			expect.NoError(t, step.take(t.Context(), c.Client()))
			c.Settle(t)
			pods := &appsv1.Deployment{}
			expect.NoError(t, c.Client().Get(t.Context(), shop, pods))
			oldStays := c.Client().Get(t.Context(), client.ObjectKey{Namespace: shop.Namespace, Name: "old"}, &corev1.Secret{}) == nil
			if rollouts := pods.Annotations["deployment.kubernetes.io/revision"]; rollouts != strconv.FormatInt(step.rollouts, 10) || oldStays != step.oldStays {
				t.Fatalf("after step %d: %s rollouts, and the old Secret exists: %t", i+1, rollouts, oldStays)
			}
		}
	})
}

func TestInTheGuideNoFaultLeavesASecretHeld(t *testing.T) {
	kittest.Explore(t, options(t, true), func() kittest.Trial {
		return kittest.Trial{
			Operator: kittest.Manager(scheme, SetUpLogins),
			Steps: []kittest.Step{
				kittest.Apply(secretWith("login", "password: a"), appWith(`version: "1", secret: login`)),
				kittest.Delete(secretWith("login", ""), appWith("")),
			},
			Check: func(ctx context.Context, c client.Client) error {
				app, err := readyApp(ctx, c)
				if app == nil && c.Get(ctx, client.ObjectKey{Namespace: shop.Namespace, Name: "login"}, &corev1.Secret{}) == nil {
					return errors.New("the Secret has outlived its user")
				}
				return err
			},
		}
	})
}
