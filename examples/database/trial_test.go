package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/examples/database/api/v1alpha1"
	"github.com/ctrlkit/ctrlkit/examples/database/postgres"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// fakeServer has room for one role and its database, and keeps PostgreSQL's order between them.
type fakeServer struct {
	outside kittest.Outside

	mu       sync.Mutex
	password string // of the role; empty if there is none
	oid      int64  // of the database; 0 if there is none
	made     int64  // databases so far
}

func (s *fakeServer) change(ctx context.Context, name string, effect func() error) error {
	return s.outside.Do(ctx, name, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return effect()
	})
}

func (s *fakeServer) EnsureRole(ctx context.Context, _ postgres.Claim, password string) error {
	return s.change(ctx, "ensure role", func() error { s.password = password; return nil })
}

func (s *fakeServer) EnsureDatabase(ctx context.Context, _ postgres.Claim) (oid int64, err error) {
	err = s.change(ctx, "ensure database", func() error {
		if s.password == "" {
			return errors.New("the role is missing")
		}
		if s.oid == 0 {
			s.made++
			s.oid = s.made
		}
		oid = s.oid
		return nil
	})
	return oid, err
}

func (s *fakeServer) DropDatabase(ctx context.Context, _ postgres.Claim) error {
	return s.change(ctx, "drop database", func() error { s.oid = 0; return nil })
}

func (s *fakeServer) DropRole(ctx context.Context, _ postgres.Claim) error {
	return s.change(ctx, "drop role", func() error {
		if s.oid != 0 {
			return errors.New("the role owns a database")
		}
		s.password = ""
		return nil
	})
}

// followsTheCluster is a Check: the Secret's password opens the Database's database, and neither outlives it.
func (s *fakeServer) followsTheCluster(ctx context.Context, c client.Client) error {
	var (
		db    v1alpha1.Database
		login corev1.Secret
	)
	dbErr := c.Get(ctx, client.ObjectKey{Namespace: "default", Name: "shop"}, &db)
	loginErr := c.Get(ctx, client.ObjectKey{Namespace: "default", Name: "shop-login"}, &login)
	s.mu.Lock()
	defer s.mu.Unlock()
	if right := s.password == string(login.Data[passwordKey]); !right || s.oid != db.Status.OID || (s.oid == 0) != (dbErr != nil) {
		return fmt.Errorf("PostgreSQL has database %d and the status %d; the passwords agree: %t", s.oid, db.Status.OID, right)
	}
	return errors.Join(client.IgnoreNotFound(dbErr), client.IgnoreNotFound(loginErr))
}

func TestItSurvivesEveryFault(t *testing.T) {
	t.Parallel()
	// The app's children would double the faults, and reach nothing outside the cluster.
	const shop = `{apiVersion: platform.example.com/v1alpha1, kind: Database, metadata: {name: shop}, spec: {name: shop}}`
	scheme, err := newScheme()
	expect.NoError(t, err)
	kittest.Explore(t, kittest.Options{Scheme: scheme, CRDs: kittest.LoadCRDs(t, "deploy"), Role: "deploy"}, func() kittest.Trial {
		pg := &fakeServer{}
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				graph, err := newGraph(pg, address{"postgres", "5432"})
				if err != nil {
					return err
				}
				return ctrlkit.Run(ctx, cluster, graph, ctrlkit.Config[object]{Scheme: scheme, Finalizer: prefix + "database", Condition: "Ready"})
			},
			Steps:   []kittest.Step{kittest.Apply(shop), kittest.Delete(shop)},
			Check:   pg.followsTheCluster,
			Outside: &pg.outside,
		}
	})
}
