package ensure

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

const (
	// attempts bounds how often one object is read again after a lost race.
	attempts = 10
	// patience bounds the work on one object, so that a request that hangs stops
	// neither the others nor Keep.
	patience = time.Minute
)

// round is one call of Ensure.
type round struct {
	*plan
	client client.Client
	writer apply.Writer

	inventories map[schema.GroupVersionKind]*inventory
	definitions map[schema.GroupKind]definition
	listed      map[identity]bool
	failed      map[schema.GroupKind]bool
	// heldBack is set once a stage has failed. Later ones then only repair.
	heldBack bool

	// present is where the set has its objects now, and known adds what is recorded on them.
	present, known reach
	// kept holds the listed objects that the set keeps up to date.
	kept []*unstructured.Unstructured

	changes []Change
	errs    []error
}

func newRound(p *plan, c client.Client) *round {
	return &round{
		plan: p, client: c,
		writer:      apply.Writer{Client: c, Reader: object.Uncached{Client: c}, Manager: managerPrefix + p.label},
		inventories: map[schema.GroupVersionKind]*inventory{},
		definitions: map[schema.GroupKind]definition{},
		listed:      map[identity]bool{},
		failed:      map[schema.GroupKind]bool{},
	}
}

func (r *round) run(ctx context.Context) {
	r.present = r.reachOfMembers()
	r.known = r.present
	for _, stage := range r.stages {
		// All CRDs are written before the first is awaited, so that the waits overlap.
		var crds []*unstructured.Unstructured
		for _, m := range stage {
			r.attempt(ctx, m.body, func(ctx context.Context) error {
				live, err := r.put(ctx, m)
				if err == nil && identityOf(live).kind == apply.CRD {
					crds = append(crds, live)
				}
				return err
			})
		}
		for _, crd := range crds {
			r.attempt(ctx, crd, func(ctx context.Context) error { return r.awaitServed(ctx, crd) })
		}
		r.heldBack = len(r.errs) > 0
	}
	r.record(ctx, r.prune(ctx))
	if ctx.Err() != nil {
		r.errs = append(r.errs, ctx.Err())
	}
}

// attempt does the work on one object, and notes its failure.
func (r *round) attempt(ctx context.Context, obj client.Object, work func(context.Context) error) {
	if ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := work(ctx); err != nil {
		id := identityOf(obj)
		r.failed[id.kind] = true
		r.errs = append(r.errs, fmt.Errorf("%s: %w", id, explain(err)))
	}
}

func explain(err error) error {
	if _, unstarted := errors.AsType[*cache.ErrCacheNotStarted](err); unstarted {
		return fmt.Errorf("%w: use a client that reads unstructured objects from the server, such as one from client.New", err)
	}
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("%w: install its CustomResourceDefinition, or add that to the set", err)
	}
	return err
}

// put ensures one member, and returns it as it then is.
func (r *round) put(ctx context.Context, m member) (*unstructured.Unstructured, error) {
	namespaced, err := r.client.IsObjectNamespaced(m.body)
	if err != nil {
		return nil, err
	}
	if m.body = m.body.DeepCopy(); !namespaced {
		m.body.SetNamespace("") // charts often give every object one
	} else if m.body.GetNamespace() == "" {
		return nil, errors.New("it has no namespace: set metadata.namespace, or call SetNamespace")
	}
	id := identityOf(m.body)
	if r.listed[id] {
		return nil, errors.New("it is listed twice, as its kind has no namespaces: remove one")
	}
	r.listed[id] = true
	mark(m.body, r.label)

	live := r.fromList(ctx, m.body)
	for lost := 0; ; {
		if live == nil {
			live, err = r.writer.Get(ctx, m.body)
		}
		if err == nil {
			if live, err = r.converge(ctx, m, live, lost); err == nil {
				r.noteKept(live)
				return live, nil
			}
		}
		if apply.Raced(err) && lost < attempts {
			lost++
		} else if !r.definitions[id.kind].mayBeBehind(err) || !backoff.Sleep(ctx, pollInterval) {
			return nil, err
		}
		live, err = nil, nil
	}
}

// converge makes the one write that live needs, if any. An administrator who takes
// the object over at the last moment makes that write fail. lost counts the races before this try.
func (r *round) converge(ctx context.Context, m member, live *unstructured.Unstructured, lost int) (*unstructured.Unstructured, error) {
	if live == nil {
		var created bool
		var err error
		if live, created, err = r.writer.Create(ctx, r.withReach(m.body, nil)); err != nil || created {
			return live, r.note(Created, m.body, err)
		}
	}
	answer, given := autoUpdate(live)
	switch owner := setOf(live); {
	case !m.mandatory && given && !answer:
		return live, nil
	case live.GetDeletionTimestamp() != nil:
		return nil, errors.New("it is being deleted, and can be created again once it has gone")
	case owner != "" && owner != r.label:
		return nil, fmt.Errorf("it belongs to set %q: list it in one set only, and to move it remove its label %s", owner, setLabel)
	case !m.mandatory && !given && (!untouched(live) || owner == "" && !apply.AppliedBy(live, r.writer.Manager)):
		live, err := r.writer.PatchMetadata(ctx, live, map[string]any{"annotations": map[string]any{autoUpdateAnnotation: "false"}})
		return live, r.note(Yielded, m.body, err)
	case apply.Matches(m.body, live, r.writer.Manager), r.heldBack && apply.Changes(m.body, live):
		return live, nil
	}
	writer := r.writer
	if writer.Guard = apply.GuardAfter(lost); !m.mandatory {
		writer.Guard = min(writer.Guard, apply.ByFields) // under which the annotation is guarded
	}
	writer.OnRemoved = func(live *unstructured.Unstructured, fields []string) {
		logr.FromContextOrDiscard(ctx).Info("Removed fields that were in the way", "object", identityOf(live).String(), "fields", fields)
	}
	updated, err := writer.Update(ctx, r.withReach(m.body, live), live)
	if err == nil && updated.GetResourceVersion() == live.GetResourceVersion() {
		return updated, nil
	}
	return updated, r.note(Updated, m.body, err)
}

// note records a change unless its write failed, and returns the write's error.
func (r *round) note(op Op, obj *unstructured.Unstructured, err error) error {
	if err == nil {
		r.changes = append(r.changes, Change{Op: op, Kind: obj.GroupVersionKind(), Key: client.ObjectKeyFromObject(obj)})
	}
	return err
}
