package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maxSuspects bounds the fields of which the server is asked, one by one, whether they can stay.
const maxSuspects = 20

var errInTheWay = errors.New("cannot stand beside what is desired: remove it, or desire something else")

// makeWay follows a refusal by the server's validation. Among the fields at the place that it names and that body
// lacks, it removes those which a dry run shows to be in the way, but only three sorts: what nobody owns, a default, and
// what has displaced a field that body puts back. If any other is in the way, nothing is removed and the error names it.
func (w Writer) makeWay(ctx context.Context, body, live *unstructured.Unstructured, refusal error) (*unstructured.Unstructured, error) {
	if live.GetAPIVersion() != body.GetAPIVersion() {
		version := live.GetResourceVersion()
		if live, _ = w.Get(ctx, body); live == nil || live.GetResourceVersion() != version {
			return nil, refusal
		}
	}
	merged := merge(body.Object, live, w.Manager)
	// Only the same body is known to have had its fields in this object.
	displaced := func(n *node) bool { return digestOf(body) == digestOf(live) && n.hasDisplacedOurs() }
	var likely, others []*node
	for _, cause := range causesOf(refusal) {
		merged.visitSuspects(strings.FieldsFunc(cause.Field, func(r rune) bool { return r == '.' || r == '[' || r == ']' }), func(n *node, named bool) {
			if displaced(n) || named && n.isUnowned() {
				likely = appendNew(likely, n)
			} else {
				others = appendNew(others, n)
			}
		})
	}
	obstacles, err := w.needed(ctx, live, merged, likely)
	if others = slices.DeleteFunc(others, func(n *node) bool { return slices.Contains(likely, n) }); err == nil && obstacles == nil && len(others) > 0 {
		obstacles, err = w.needed(ctx, live, merged, slices.Concat(others, likely))
	}
	if err != nil || obstacles == nil {
		return nil, cmp.Or(err, refusal)
	}
	var paths [][]string
	var names []string
	for _, n := range obstacles {
		if !displaced(n) && !n.isUnowned() && !w.isDefault(ctx, live, n) {
			return nil, fmt.Errorf("%w; %s, which %s has set, %w", refusal, n, n.managers(), errInTheWay)
		}
		paths, names = append(paths, n.steps()), append(names, n.String())
	}
	if live, err = w.applyWithout(ctx, body, live, paths); err == nil && w.OnRemoved != nil {
		w.OnRemoved(live, names)
	}
	return live, err
}

func appendNew(nodes []*node, n *node) []*node {
	if slices.Contains(nodes, n) {
		return nodes
	}
	return append(nodes, n)
}

// needed returns those of suspects that have to go, sparing the first ones rather than the last. It is nil if
// the object is refused even without them all. Any answer but one of the server's validation is an error.
func (w Writer) needed(ctx context.Context, live *unstructured.Unstructured, merged *node, suspects []*node) (needed []*node, _ error) {
	if len(suspects) == 0 || len(suspects) > maxSuspects {
		return nil, nil
	}
	if _, err := w.try(ctx, live, merged, suspects); byValidation(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for i, n := range suspects {
		if rest := slices.Concat(needed, suspects[i+1:]); len(rest) == 0 {
			needed = append(needed, n)
		} else if _, err := w.try(ctx, live, merged, rest); byValidation(err) {
			needed = append(needed, n)
		} else if err != nil {
			return nil, err
		}
	}
	return needed, nil
}

// isDefault reports whether n is the server's doing, though it has managers: a plain create or update gives its
// sender the defaults too. Then its values come back when they are removed.
func (w Writer) isDefault(ctx context.Context, live *unstructured.Unstructured, n *node) bool {
	if slices.ContainsFunc(n.holders, func(h holding) bool { return h.applied() }) {
		return false
	}
	stored := merge(nil, live, "")
	var values []*node
	for _, leaf := range n.leaves() {
		values = append(values, stored.at(leaf.steps()))
	}
	reply, err := w.try(ctx, live, stored, values)
	if err != nil {
		return false
	}
	again := merge(nil, reply, "").at(n.steps())
	return again != nil && equal(again.live, n.live)
}

// try asks by a dry run what the server makes of an object without some of its fields.
func (w Writer) try(ctx context.Context, live *unstructured.Unstructured, content *node, without []*node) (*unstructured.Unstructured, error) {
	patch, guard := mergePatch(live.Object, content.render(without).(map[string]any)), w.guardOf(live)
	metadata, _ := patch["metadata"].(map[string]any)
	maps.Copy(guard, metadata)
	patch["metadata"] = guard
	return w.patch(ctx, live, types.MergePatchType, patch, client.DryRunAll)
}

// visitSuspects calls visit for each foreign node that a refusal of the field at path may be about, and says whether it is that very field. They are
// the field, its parts, its siblings and the other items of its list. An index stands for every item, since the server's order may differ from ours.
func (n *node) visitSuspects(path []string, visit func(suspect *node, named bool)) {
	// A label in the way is somebody's lock, and a key of data may be their only copy.
	if n.parent == nil && (len(path) == 0 || slices.Contains([]string{"metadata", "data", "binaryData"}, path[0])) {
		return
	}
	if n.isItem && n.foreign && len(path) <= 1 {
		visit(n, false) // without one of its fields it would be another item
		return
	}
	for _, child := range n.children {
		named := len(path) > 0 && (child.isItem || child.step == "f:"+path[0])
		if child.foreign && len(path) <= 1 {
			visit(child, named && !child.isItem)
		} else if named {
			child.visitSuspects(path[1:], visit)
		}
	}
}

// isUnowned reports whether n is nobody's, in something of ours. At the top and right below spec that does not count: there
// a refusal has everything for its siblings, such as the replicas that an autoscaler is about to take over.
func (n *node) isUnowned() bool {
	return len(n.holders) == 0 && !n.parent.foreign && len(n.steps()) > 2
}

// hasDisplacedOurs reports whether n stands where a sibling of ours has gone, or was set by whoever changed one.
func (n *node) hasDisplacedOurs() bool {
	return len(n.holders) > 0 && !slices.ContainsFunc(n.holders, func(h holding) bool { return h.onSubresource() }) &&
		slices.ContainsFunc(n.parent.children, func(ours *node) bool {
			changed := len(ours.children) == 0 && !equal(ours.value, ours.live) && ours.managers() == n.managers()
			return !ours.foreign && (ours.live == nil && !isZero(ours.value) || changed)
		})
}
