package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// This trial has what the other leaves out for its cost: the migration, the app and the lease.
func TestTheRoleAllowsAllThatALeaderDoes(t *testing.T) {
	t.Parallel()
	scheme, err := newScheme()
	expect.NoError(t, err)
	// The operator starts before the first step, so its lease needs a namespace that is there already.
	manifests, err := os.ReadFile("deploy/operator.yaml")
	expect.NoError(t, err)
	role := filepath.Join(t.TempDir(), "operator.yaml")
	expect.NoError(t, os.WriteFile(role, bytes.ReplaceAll(manifests, []byte("namespace: database-operator"), []byte("namespace: default")), 0o600))
	elect := func(o *manager.Options) {
		o.LeaderElection, o.LeaderElectionNamespace, o.LeaderElectionID = true, "default", "database"
		// Each run lasts an hour of its clock, in which the usual renewals would be most of the work.
		o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = new(3*time.Minute), new(2*time.Minute), new(time.Minute)
	}
	kittest.Explore(t, kittest.Options{Scheme: scheme, CRDs: kittest.LoadCRDs(t, "deploy"), Workloads: true, Role: role}, func() kittest.Trial {
		pg := &fakeServer{}
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				graph, err := newGraph(pg, address{"postgres", "5432"})
				if err != nil {
					return err
				}
				return ctrlkit.Run(ctx, cluster, graph, ctrlkit.Config[object]{Scheme: scheme, Finalizer: prefix + "database", Condition: "Ready", Manager: elect})
			},
			Steps:  []kittest.Step{kittest.Apply("shop.yaml"), kittest.Delete("shop.yaml")},
			Check:  pg.followsTheCluster,
			Budget: 30 * time.Second,
		}
	})
}
