package ensure

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/go-logr/logr"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// reach is where a set may have objects. A set has no parent, so each of its objects carries a copy. That lets a
// later release prune a kind or a namespace that it no longer has, and tells two installations of one program apart.
type reach struct {
	Kinds      []string `json:"kinds,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	// Homes are the namespaces of the Pods that keep the object. A program outside a cluster has none.
	Homes []string `json:"homes,omitempty"`
}

// namespaceFile is where a Pod finds the namespace that it runs in.
const namespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

func ownHome() []string {
	name, _ := os.ReadFile(namespaceFile) // only a Pod has it
	return strings.Fields(string(name))
}

// isAlsoOthers reports whether another installation keeps the object, alone or with this one.
func (r *round) isAlsoOthers(recorded reach) bool { return !isSubset(recorded.Homes, r.present.Homes) }

func sortedUnion(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func isSubset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(one string) bool { return !slices.Contains(all, one) })
}

func (r reach) with(more reach) reach {
	return reach{sortedUnion(r.Kinds, more.Kinds), sortedUnion(r.Namespaces, more.Namespaces), sortedUnion(r.Homes, more.Homes)}
}

func (r reach) String() string {
	data, _ := json.Marshal(r) // it holds only strings
	return string(data)
}

// reachOf returns what is recorded on an object, which includes its own namespace.
func reachOf(live *unstructured.Unstructured) (recorded reach) {
	_ = json.Unmarshal([]byte(live.GetAnnotations()[reachAnnotation]), &recorded) // garbage records nothing
	if live.GetNamespace() != "" {
		recorded.Namespaces = sortedUnion(recorded.Namespaces, []string{live.GetNamespace()})
	}
	return recorded
}

func (r *round) reachOfMembers() (present reach) {
	for _, m := range r.members() {
		if isRecorded(identityOf(m.body).kind) {
			present.Kinds = append(present.Kinds, ledger.KindName(m.body.GroupVersionKind()))
		}
		if m.body.GetNamespace() != "" && !r.isClusterScoped(m.body) {
			present.Namespaces = append(present.Namespaces, m.body.GetNamespace())
		}
	}
	return reach{Homes: r.home}.with(present)
}

// isClusterScoped also knows the kinds whose CRD the set has yet to apply.
func (r *round) isClusterScoped(body *unstructured.Unstructured) bool {
	for _, m := range r.stages[0] {
		if apply.KindDefinedBy(m.body) == identityOf(body).kind {
			scope, _, _ := unstructured.NestedString(m.body.Object, "spec", "scope")
			return scope == "Cluster"
		}
	}
	namespaced, err := r.client.IsObjectNamespaced(body)
	return err == nil && !namespaced
}

// withReach adds the record to a sealed body. It is no part of the digest, and one that live has stays until all is pruned.
func (r *round) withReach(body, live *unstructured.Unstructured) *unstructured.Unstructured {
	recorded := r.present.String()
	if live != nil && setOf(live) == r.label && live.GetAnnotations()[reachAnnotation] != "" {
		recorded = live.GetAnnotations()[reachAnnotation]
	}
	body = body.DeepCopy()
	body.SetAnnotations(labels.Merge(body.GetAnnotations(), labels.Set{reachAnnotation: recorded}))
	return body
}

func (r *round) isKeptUpToDate(live *unstructured.Unstructured) bool {
	answer, _ := autoUpdate(live)
	return answer && setOf(live) == r.label && live.GetDeletionTimestamp() == nil
}

// noteKept learns what a listed object records. One at cluster scope, such as a CRD, may be another
// installation's too, so its namespaces count only where the set has none.
func (r *round) noteKept(live *unstructured.Unstructured) {
	if !r.isKeptUpToDate(live) {
		return
	}
	r.kept = append(r.kept, live)
	recorded := reachOf(live)
	r.known.Kinds = sortedUnion(r.known.Kinds, recorded.Kinds)
	if live.GetNamespace() != "" || len(r.present.Namespaces) == 0 {
		r.known.Namespaces = sortedUnion(r.known.Namespaces, recorded.Namespaces)
	}
}

// isOfThisInstallation reports whether an object with the set's marks was made by this installation of the program.
func (r *round) isOfThisInstallation(live *unstructured.Unstructured) bool {
	if homes := reachOf(live).Homes; len(homes) > 0 && !slices.Contains(homes, strings.Join(r.present.Homes, "")) {
		return false
	}
	recorded := reachOf(live).Namespaces
	within := live.GetNamespace() == "" || slices.Contains(r.known.Namespaces, live.GetNamespace())
	return isSubset(recorded, r.known.Namespaces) || within && len(r.present.Namespaces) > 0 && isSubset(r.present.Namespaces, recorded)
}

// leaveToOthers takes this installation out of the record on an object that it has dropped. The last to drop it deletes it.
func (r *round) leaveToOthers(ctx context.Context, live *unstructured.Unstructured) error {
	recorded := reachOf(live)
	recorded.Homes = slices.DeleteFunc(recorded.Homes, func(home string) bool { return slices.Contains(r.present.Homes, home) })
	logr.FromContextOrDiscard(ctx).Info("Leaving an object that has left the set to the other installations", "object", identityOf(live).String(), "in", recorded.Homes)
	_, err := r.writer.PatchMetadata(ctx, live, map[string]any{"annotations": map[string]any{reachAnnotation: recorded.String()}})
	return err
}

// record brings the record on the set's objects up to date.
func (r *round) record(ctx context.Context, now reach) {
	writer := r.writer
	writer.Guard = apply.ByUID
	for _, live := range r.kept {
		text, shared := now.String(), r.isAlsoOthers(reachOf(live))
		if shared {
			text = now.with(reachOf(live)).String() // it only grows, or the installations would take turns at it
		}
		if live.GetAnnotations()[reachAnnotation] != text && (shared || r.isOfThisInstallation(live)) {
			r.attempt(ctx, live, func(ctx context.Context) error {
				_, err := writer.PatchMetadata(ctx, live, map[string]any{"annotations": map[string]any{reachAnnotation: text}})
				if apply.Raced(err) {
					return nil // it has gone, and the next round creates it
				}
				return err
			})
		}
	}
}
