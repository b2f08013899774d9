package ctrlkit_test

import (
	"context"
	"reflect"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestAStartListsAgainOnlyIfAnotherLeaderMayHaveWritten(t *testing.T) {
	// Setup runs after the kit has first looked at the lease.
	anotherLeads := func(r *rig) func(context.Context, manager.Manager) error {
		return func(context.Context, manager.Manager) error {
			r.patch(&coordinationv1.Lease{ObjectMeta: r.Meta("widget")}, `{"spec":{"leaseTransitions":1}}`)
			return nil
		}
	}
	for name, tc := range map[string]struct {
		config func(*rig) config
		lease  *coordinationv1.LeaseSpec
		lists  int
	}{
		"no election":      {func(*rig) config { return usual() }, nil, 1},
		"no lease yet":     {func(r *rig) config { return elected(r, time.Hour) }, nil, 2},
		"a released lease": {func(r *rig) config { return elected(r, time.Hour) }, &coordinationv1.LeaseSpec{LeaseTransitions: new(int32(7))}, 1},
		"a leader's lease": {func(r *rig) config { return elected(r, time.Hour) }, &coordinationv1.LeaseSpec{HolderIdentity: new("dead"), LeaseDurationSeconds: new(int32(1))}, 2},
		"a lease that was made anew": {func(r *rig) config {
			cfg := elected(r, time.Hour)
			cfg.Setup = func(context.Context, manager.Manager) error {
				r.remove(&coordinationv1.Lease{ObjectMeta: r.Meta("widget")})
				testenv.Create(r, &coordinationv1.Lease{ObjectMeta: r.Meta("widget")})
				return nil
			}
			return cfg
		}, &coordinationv1.LeaseSpec{}, 2},
		"a leader in between": {func(r *rig) config {
			cfg := elected(r, time.Hour)
			cfg.Setup = anotherLeads(r)
			return cfg
		}, &coordinationv1.LeaseSpec{}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return wire.Behind(q).Query().Has("sendInitialEvents") }, Refuse: 422, Times: -1})
			if tc.lease != nil {
				testenv.Create(r, &coordinationv1.Lease{ObjectMeta: r.Meta("widget"), Spec: *tc.lease})
			}
			w := r.widget("a")
			start(r, funcs{}, tc.config(r))
			r.ready(w)
			var versions []string
			for _, q := range r.Requests() {
				if query := wire.Behind(q).Query(); q.Verb == "list" && q.Resource == "widgets" && !query.Has("labelSelector") {
					versions = append(versions, query.Get("resourceVersion"))
				}
			}
			if len(versions) != tc.lists || versions[len(versions)-1] != "" {
				t.Errorf("the lists asked for the versions %q: want %d, the last of them current", versions, tc.lists)
			}
		})
	}
}

func TestEveryObjectShowsItsOwnManagedFieldsThoughTheCacheSharesThem(t *testing.T) {
	r, cfg := newRig(t), config{Workers: 1}
	stored := map[string]client.Object{}
	for _, name := range []string{"a", "b", "c"} {
		stored[name] = testenv.Create(r, &widget{ObjectMeta: r.Meta(name, ours), Spec: specOf(name)})
	}
	stored["d"] = r.widget("d", ours)
	start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		if want := stored[req.Object.Name]; want != nil && !reflect.DeepEqual(req.Object.ManagedFields, want.GetManagedFields()) {
			t.Errorf("%s has %v, want %v", req.Object.Name, req.Object.ManagedFields, want.GetManagedFields())
		}
		for _, entry := range req.Object.ManagedFields {
			clear(entry.FieldsV1.GetRawBytes())
		}
		return nil
	})}, cfg)
	for name := range stored {
		r.waitPasses(name, 1)
	}
}
