package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// maxTrials bounds the dry runs of one search for obstacles.
const maxTrials = 60

// An obstacle is a field that we do not desire, and that cannot stand beside what we do:
// a default, or someone's edit. No schema says which fields exclude each other, so the
// server is asked. Each dry run is what the apply would leave, less some foreign fields.
type obstacleSearch struct {
	writer Writer
	live   *unstructured.Unstructured
	// merged is what the apply would leave.
	merged *node
	trials int
	// err ends the search: it is no answer to what was asked.
	err error
}

// findObstacles returns the fewest foreign fields without which the server takes body,
// or none if there are no such fields.
func (w Writer) findObstacles(ctx context.Context, body, live *unstructured.Unstructured) ([]*node, error) {
	s := &obstacleSearch{writer: w, live: live, merged: merge(body, live, w.Manager)}
	var removed []*node
	causes, accepted := s.try(ctx, nil)
	for !accepted {
		more, left, ok := s.clearOneCause(ctx, removed, causes)
		if more == nil {
			return nil, s.err
		}
		removed, causes, accepted = append(removed, more...), left, ok
	}
	removed = s.shrink(ctx, nil, removed)
	if s.trials > maxTrials {
		return nil, nil // some of them may not be in the way
	}
	return removed, s.err
}

// clearOneCause looks for foreign fields without which the server has fewer complaints:
// first at the place that one of them names, and then further and further out.
func (s *obstacleSearch) clearOneCause(ctx context.Context, removed []*node, causes []metav1.StatusCause) (more []*node, left []metav1.StatusCause, accepted bool) {
	if len(causes) == 0 {
		return nil, nil, false
	}
	tried := map[*node]bool{}
	for place := s.merged.find(causes[0].Field, removed); place != nil; place = place.parent {
		nearby := place.foreignParts(removed)
		fresh := slices.DeleteFunc(slices.Clone(nearby), func(n *node) bool { return tried[n] })
		if len(fresh) == 0 {
			continue
		}
		// All at once, since several may be in the way, and then singly, since another may be needed.
		groups := [][]*node{nearby}
		if len(nearby) > 1 {
			groups = slices.AppendSeq(groups, slices.Chunk(fresh, 1))
		}
		for _, group := range groups {
			left, accepted := s.try(ctx, slices.Concat(removed, group))
			if accepted || len(left) > 0 && len(left) < len(causes) {
				return group, left, accepted
			}
			tried[group[0]] = true
		}
	}
	return nil, nil, false
}

// shrink returns those of candidates that have to go beside settled, or the parts of them that do.
func (s *obstacleSearch) shrink(ctx context.Context, settled, candidates []*node) (needed []*node) {
	for i, n := range candidates {
		others := slices.Concat(settled, needed, candidates[i+1:])
		if len(others) > 0 && s.accepts(ctx, others) {
			continue
		}
		if parts := n.removableParts(); len(parts) > 0 && s.accepts(ctx, slices.Concat(others, parts)) {
			needed = append(needed, s.shrink(ctx, others, parts)...)
		} else {
			needed = append(needed, n)
		}
	}
	return needed
}

func (s *obstacleSearch) accepts(ctx context.Context, without []*node) bool {
	_, accepted := s.try(ctx, without)
	return accepted
}

// try asks the server about the merged object without some of its fields.
func (s *obstacleSearch) try(ctx context.Context, without []*node) (causes []metav1.StatusCause, accepted bool) {
	s.trials++
	if s.err != nil || s.trials > maxTrials {
		return nil, false
	}
	content := s.merged.render(without).(map[string]any)
	patch := mergePatch(s.live.Object, content)
	metadata, _ := patch["metadata"].(map[string]any)
	guard := guardOf(s.live)
	maps.Copy(guard, metadata)
	patch["metadata"] = guard
	_, err := s.writer.patch(ctx, s.live, types.MergePatchType, patch, client.DryRunAll)
	if err != nil && !refusesResult(err) {
		s.err = fmt.Errorf("look for fields that are in the way: %w", err)
		return nil, false
	}
	return causesOf(err), err == nil
}

// refusesResult reports whether the server objects to what a write would have left.
func refusesResult(err error) bool {
	return errkit.RefusesContent(err) && !Raced(err) || repeatsNodePort(err)
}

// repeatsNodePort matches a refusal that comes as an internal error; see updateNodePorts in
// k8s.io/kubernetes/pkg/registry/core/service/storage.
func repeatsNodePort(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), "duplicate nodePort")
}

// isAboutSize reports whether a refusal is for lack of room, which others' fields must not make.
func isAboutSize(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) || slices.ContainsFunc(causesOf(err), func(cause metav1.StatusCause) bool {
		return cause.Type == metav1.CauseTypeTooLong || cause.Type == metav1.CauseTypeTooMany
	})
}

// causesOf returns what the server objects to. A webhook may give no field.
func causesOf(err error) []metav1.StatusCause {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return nil
	}
	if repeatsNodePort(err) {
		return []metav1.StatusCause{{Field: "spec.ports", Message: "duplicate nodePort"}}
	}
	if details := refusal.Status().Details; details != nil && len(details.Causes) > 0 {
		return details.Causes
	}
	return []metav1.StatusCause{{Message: refusal.Status().Message}}
}

// LooksImmutable reports whether a refusal is about a field that cannot change. The
// server has no code for that, so this only picks advice and spares requests. The texts
// are those of k8s.io/kubernetes/pkg/apis/*/validation.
func LooksImmutable(err error) bool {
	return slices.ContainsFunc(causesOf(err), func(cause metav1.StatusCause) bool {
		return slices.ContainsFunc([]string{"immutable", "may not change", "updates to"}, func(text string) bool { return strings.Contains(cause.Message, text) })
	})
}

// mergePatch returns the JSON merge patch that turns before into after.
func mergePatch(before, after map[string]any) map[string]any {
	patch := map[string]any{}
	for key := range before {
		if _, stays := after[key]; !stays {
			patch[key] = nil
		}
	}
	for key, value := range after {
		old, wasObject := before[key].(map[string]any)
		fields, isObject := value.(map[string]any)
		switch {
		case equal(before[key], value):
		case wasObject && isObject:
			patch[key] = mergePatch(old, fields)
		default:
			patch[key] = value
		}
	}
	return patch
}

// claim returns the managedFields in which manager alone owns the fields at paths. Its
// next apply then removes them, in the same write as the change that they stood against.
// Removed beforehand, a default would come straight back.
func claim(live *unstructured.Unstructured, manager string, paths [][]string) []entry {
	var entries []entry
	for _, e := range entriesOf(live) {
		fields, ours := e.fields(), e.by(manager) && e.applied()
		for _, path := range paths {
			fields = withPath(fields, path, ours)
		}
		if e = maps.Clone(e); len(fields) > 0 {
			e["fieldsV1"] = fields
			entries = append(entries, e)
		}
	}
	if !AppliedBy(live, manager) {
		fields := fieldSet{}
		for _, path := range paths {
			fields = withPath(fields, path, true)
		}
		entries = append(entries, newEntry(manager, live.GetAPIVersion(), fields))
	}
	return entries
}

// withPath returns set with or without all that is at path, copying what it changes.
func withPath(set fieldSet, path []string, present bool) fieldSet {
	result := fieldSet{}
	maps.Copy(result, set)
	below, had := set[path[0]].(fieldSet)
	switch {
	case len(path) == 1 && present:
		result[path[0]] = fieldSet{}
	case len(path) == 1:
		delete(result, path[0])
	case present || len(below) > 0:
		inner := withPath(below, path[1:], present)
		if had && len(below) == 0 {
			inner["."] = fieldSet{}
		}
		if result[path[0]] = inner; len(inner) == 0 {
			delete(result, path[0])
		}
	}
	return result
}
