package ensure

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// Set is a list of objects that should exist. They may be typed or unstructured,
// and are never changed.
type Set struct {
	// Name tells this set's objects from another's. Installations of one program
	// may share it if they run, or have all their objects, in different namespaces.
	Name string
	// Mandatory objects are always put back.
	Mandatory []client.Object
	// Suggested objects are put back unless an administrator has taken them over.
	Suggested []client.Object
	// Kinds names further kinds to prune. Those that hold data are pruned only if named
	// here: claims, volumes, Namespaces and CustomResourceDefinitions. Others need it only
	// if no object stays in the set, since each records the set's kinds.
	Kinds []client.Object
}

// Op says what was done to an object.
type Op string

// The values of Op.
const (
	// Created means that the object was missing.
	Created Op = "created"
	// Updated means that the object, or the set's marks on it, were overwritten.
	Updated Op = "updated"
	// Deleted means that the object was pruned. Its finalizers may still hold it.
	Deleted Op = "deleted"
	// Yielded means that the object was found to be an administrator's, and its
	// annotation set to "false".
	Yielded Op = "yielded"
)

// Change is one thing that Ensure did.
type Change struct {
	// Op is what was done.
	Op Op
	// Kind is the object's kind, in the version that the set names.
	Kind schema.GroupVersionKind
	// Key is the object's name, and its namespace if its kind has one.
	Key client.ObjectKey
}

// String gives c in a few words, such as "created ConfigMap default/settings".
func (c Change) String() string {
	return fmt.Sprint(c.Op, " ", identity{c.Kind.GroupKind(), c.Key})
}

// Ensure makes the cluster match the set, and returns what it changed, also
// beside an error. CustomResourceDefinitions and Namespaces go first, and the
// former are awaited; then accounts, roles, ConfigMaps, Secrets and claims; then the rest.
//
// An invalid set is refused before anything is written. After that a failing
// object holds back changes of what is desired in later stages, and its kind is not
// pruned: it may be the replacement of an object that has left the set.
//
// The client must read unstructured objects from the server. One from client.New
// does, and so does that of a manager or a Request, even in Config.Setup.
func (s Set) Ensure(ctx context.Context, c client.Client) ([]Change, error) {
	p, err := s.plan(c)
	if err != nil {
		return nil, err
	}
	return p.ensure(ctx, c)
}

// Keep calls Ensure now and then at about the given interval, until ctx ends, and
// then returns nil. It logs changes and errors to the logger of ctx, or else to
// slog.Default, and after an error tries again sooner. It returns an error only if
// the set or the interval is invalid, and then at once.
func (s Set) Keep(ctx context.Context, c client.Client, every time.Duration) error {
	if every <= 0 {
		return fmt.Errorf("set %q: the interval is %v: make it positive", s.Name, every)
	}
	p, err := s.plan(c)
	if err != nil {
		return err
	}
	log, err := logr.FromContext(ctx)
	if err != nil {
		log = logr.FromSlogHandler(slog.Default().Handler())
	}
	log = log.WithValues("set", s.Name)
	for failures := 0; ctx.Err() == nil; {
		changes, err := p.ensure(ctx, c)
		for _, change := range changes {
			log.Info("Changed a default object", "change", change.String())
		}
		delay := every
		if err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			delay = min(backoff.Range{Min: firstRetry, Max: lastRetry}.After(failures), every)
			failures++
			log.Error(err, "Could not ensure the default objects", "retry", delay)
		}
		backoff.Sleep(ctx, wait.Jitter(delay, 0.1))
	}
	return nil
}

const firstRetry, lastRetry = time.Second, 5 * time.Minute

func (p *plan) ensure(ctx context.Context, c client.Client) (changes []Change, err error) {
	ctx, span := telemetry.Start(ctx, "ensure "+p.name, attribute.String("ensure.set", p.name))
	defer func() { telemetry.End(span, err) }()
	r := newRound(p, c)
	r.run(ctx)
	if err := errors.Join(r.errs...); err != nil {
		return r.changes, fmt.Errorf("set %q: %w", p.name, err)
	}
	return r.changes, nil
}
