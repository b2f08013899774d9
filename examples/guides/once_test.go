package guides

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

var jobSteps = []kittest.Step{kittest.Apply(appWith(`version: "1", deleteData: true`)), kittest.Patch(appWith(`version: "2"`)), kittest.Delete(appWith(""))}

func TestEachJobRunsOnceAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var pods, ran []string
		opts := options(t, true)
		opts.PodReady = func(pod *corev1.Pod) bool {
			mu.Lock()
			defer mu.Unlock()
			if container := pod.Spec.Containers[0]; !slices.Contains(pods, pod.Name) {
				pods, ran = append(pods, pod.Name), append(ran, container.Name+strings.TrimPrefix(container.Image, "example.com/app"))
			}
			return true
		}
		c := kittest.InMemory(t, opts)
		c.Start(t, kittest.Manager(scheme, SetUpJobs))
		for _, step := range jobSteps {
			expect.NoError(t, step(t.Context(), c.Client()))
			c.Settle(t)
		}
		mu.Lock()
		defer mu.Unlock()
		if want := "migrate:1 serve:1 migrate:2 serve:2 backup:2"; strings.Join(ran, " ") != want {
			t.Errorf("these ran: %v; want %s", ran, want)
		}
	})
}

func TestInTheGuideNoFaultRepeatsAJobOrLeavesTheData(t *testing.T) {
	kittest.Explore(t, options(t, true), func() kittest.Trial {
		return kittest.Trial{
			Operator: kittest.Manager(scheme, SetUpJobs),
			Steps:    jobSteps,
			Check: func(ctx context.Context, c client.Client) error {
				app, err := readyApp(ctx, c)
				if hasData := c.Get(ctx, shop, &corev1.PersistentVolumeClaim{}) == nil; err == nil && hasData != (app != nil) {
					return fmt.Errorf("the claim exists: %t", hasData)
				}
				return err
			},
		}
	})
}
