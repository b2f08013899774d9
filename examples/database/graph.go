package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/examples/database/api/v1alpha1"
	"github.com/ctrlkit/ctrlkit/examples/database/postgres"
)

type (
	object  = *v1alpha1.Database
	request = ctrlkit.Request[object]
)

// server is what the operator needs of a *postgres.Server, which a trial replaces with a fake.
type server interface {
	EnsureRole(ctx context.Context, c postgres.Claim, password string) error
	EnsureDatabase(ctx context.Context, c postgres.Claim) (oid int64, err error)
	DropDatabase(ctx context.Context, c postgres.Claim) error
	DropRole(ctx context.Context, c postgres.Claim) error
}

// recheck is how often PostgreSQL is looked at, since it cannot be watched.
const recheck = 10 * time.Minute

// newGraph is the whole operator. Deletion walks it backwards.
func newGraph(pg server, at address) (*dag.Graph[object], error) {
	noApp := func(db object) bool { return db.Spec.App == nil }
	return dag.New([]dag.Step[object]{
		{Name: "secret", Run: secret(at)},
		{Name: "role", After: []string{"secret"}, Run: role(pg)},
		{Name: "database", After: []string{"role"}, Run: database(pg), Condition: "Provisioned"},
		{Name: "migration", After: []string{"database"}, Run: migration, Condition: "Migrated"},
		{Name: "deployment", After: []string{"migration"}, Run: deployment, TearDownIf: noApp},
		{Name: "service", Run: service, TearDownIf: noApp},
	})
}

func role(pg server) ctrlkit.Funcs[object] {
	return ctrlkit.Funcs[object]{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			// A live read: a cache could be behind, and would hold every Secret there is.
			var login corev1.Secret
			key := client.ObjectKey{Namespace: req.Object.Namespace, Name: req.Object.Status.SecretName}
			if err := req.Reader.Get(ctx, key, &login); err != nil {
				return ctrlkit.Done(), err
			}
			return ctrlkit.RequeueAfter(recheck), pg.EnsureRole(ctx, claim(req.Object), string(login.Data[passwordKey]))
		},
		OnDelete: unlessRetained(pg, server.DropRole),
	}
}

func database(pg server) ctrlkit.Funcs[object] {
	return ctrlkit.Funcs[object]{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			oid, err := pg.EnsureDatabase(ctx, claim(req.Object))
			if err == nil {
				req.Object.Status.OID = oid
			}
			return ctrlkit.RequeueAfter(recheck), err
		},
		OnDelete: unlessRetained(pg, server.DropDatabase),
	}
}

func unlessRetained(pg server, drop func(server, context.Context, postgres.Claim) error) func(context.Context, *request) (ctrlkit.Action, error) {
	return func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if req.Object.Spec.DeletionPolicy == v1alpha1.Retain {
			return ctrlkit.Done(), nil
		}
		return ctrlkit.Done(), drop(pg, ctx, claim(req.Object))
	}
}

// claim has the UID in its mark, so that not even a namesake inherits the data.
func claim(db object) postgres.Claim {
	return postgres.Claim{Name: db.Spec.Name, Mark: fmt.Sprintf("Database %s/%s %s", db.Namespace, db.Name, db.UID)}
}
