package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// release says what taking a finalizer off gives up, and with --yes does it.
func (s *survey) release(ctx context.Context, stdout io.Writer) (*report, error) {
	chosen, live, err := s.choose(ctx)
	if err != nil {
		return nil, err
	}
	p, err := s.plan(ctx, chosen)
	if err != nil {
		return nil, err
	}
	result := &outcome{Finalizer: s.opts.release, DryRun: !s.opts.yes, Selected: len(chosen), Live: live}
	r := &report{Items: p.nodes, Unlisted: s.unlisted(), Release: result}
	objects := count(len(chosen), "object", "objects")
	if s.opts.yes {
		// The ledgers go with the release, so what they say is printed first.
		if s.opts.output != formatJSON {
			if err := (&report{Items: r.Items}).write(stdout, s.opts.output); err != nil {
				return nil, err
			}
			r.Items = nil
			fmt.Fprintln(stdout)
		}
		only := selection{Selector: labels.Everything(), objects: chosen}
		result.Released, err = ctrlkit.Release(ctx, selectingClient{s.client}, s.kind.blank(), s.opts.release, &client.ListOptions{LabelSelector: only})
		r.Summary = fmt.Sprintf("Took %s off %d of %s %s, with no cleanup.", s.opts.release, result.Released, objects, s.scope())
	} else {
		r.Summary = fmt.Sprintf("Nothing was changed. --yes takes %s off %s %s, with no cleanup.", s.opts.release, objects, s.scope())
	}
	r.Summary += p.totals()
	if live > 0 {
		r.Summary += fmt.Sprintf(" It stays on %s not being deleted, unless you add --include-live.", count(live, "that is", "that are"))
	}
	if s.opts.includeLive {
		r.Summary += " An operator that still runs puts it back."
	}
	if err != nil {
		err = fmt.Errorf("the release is not complete, and is safe to run again: %s", errkit.Cut(strings.ReplaceAll(err.Error(), "\n", "; "), 4*maxMessage))
	}
	return r, err
}

// choose returns the objects to release, and counts those that are spared since they are not being deleted.
func (s *survey) choose(ctx context.Context) (chosen []*object, live int, err error) {
	targets, err := s.targets(ctx)
	if err != nil {
		return nil, 0, err
	}
	others := sets.New[string]()
	for _, o := range targets {
		switch {
		case !o.has(s.opts.release):
			others.Insert(o.Finalizers...)
		case o.terminating() || s.opts.includeLive:
			chosen = append(chosen, o)
		default:
			live++
		}
	}
	which := s.kind.String()
	if len(s.opts.names) > 0 {
		which = "named " + which
	}
	switch seen, _ := limited(sets.List(others), s.opts.limit); {
	case len(chosen) > 0:
		return chosen, live, nil
	case live > 0:
		return nil, 0, fmt.Errorf("none of the %s with that finalizer %s is being deleted: to uninstall and keep what they stand for, stop their operator and add --include-live", which, s.scope())
	case len(seen) > 0:
		return nil, 0, fmt.Errorf("none of the %s %s has the finalizer %s: they have %s", which, s.scope(), s.opts.release, strings.Join(seen, ", "))
	}
	return nil, 0, fmt.Errorf("none of the %s %s has a finalizer: they have been released, or -n or -A is missing", which, s.scope())
}

// selection is a selector for exactly the objects of a plan. No selector of the server can say "is being
// deleted", and a second list could bring in an object that the plan has not told of.
type selection struct {
	labels.Selector
	objects []*object
}

// selectingClient answers a list by a selection itself. Release's own list of the users that stay goes to the server.
type selectingClient struct{ client.Client }

// List implements client.Reader.
func (c selectingClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	only, selected := (&client.ListOptions{}).ApplyOptions(opts).LabelSelector.(selection)
	if !selected {
		return c.Client.List(ctx, list, opts...)
	}
	page, isMetadata := list.(*metav1.PartialObjectMetadataList)
	if !isMetadata {
		return fmt.Errorf("a selection cannot fill a %T", list)
	}
	page.Items = slices.Grow(page.Items, len(only.objects))
	for _, o := range only.objects {
		page.Items = append(page.Items, *o.DeepCopy())
	}
	return nil
}
