package children

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// executor carries out the moves of a plan. It has no state, so that many can run at once.
type executor struct {
	family *family
	writer apply.Writer
}

func (e executor) guarded(guard apply.Guard) executor {
	e.writer.Guard = guard
	return e
}

// make makes one move that writes.
func (e executor) make(ctx context.Context, m move, w want, live *unstructured.Unstructured) outcome {
	if live != nil {
		ctx = telemetry.WithChangedFields(ctx, func() []string { return object.Texts(apply.Differences(w.body, live)) })
	}
	// The fields of a child from another set become ours first, or they would look like another manager's.
	if m.changesChild() && e.family.formerManager(live) != "" {
		o := e.repair(ctx, w.kind, w.key, live, w.retained)
		if o.err != nil || o.surprise {
			return o
		}
		live = o.live
	}
	switch m {
	case create:
		return e.create(ctx, w)
	case repairMarks:
		return e.repair(ctx, w.kind, w.key, live, w.retained)
	case replaceIfDifferent:
		return e.replaceIfDifferent(ctx, w, live)
	case replace:
		return e.replace(ctx, w, live)
	default:
		return e.update(ctx, w, live)
	}
}

func (e executor) create(ctx context.Context, w want) outcome {
	live, created, err := e.writer.Create(ctx, e.family.toSend(w))
	switch {
	case err != nil:
		o := e.refused(ctx, "create", w.kind, w.key, err)
		// Then Delete needs no access that the failed create has not proved.
		o.untouched = o.untouched || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
		return o
	case !created:
		o := e.atListedVersion(ctx, w, live)
		o.surprise = true
		return o
	}
	e.log(ctx, "Created a child", w.key)
	return e.written(ctx, w, live)
}

func (e executor) update(ctx context.Context, w want, live *unstructured.Unstructured) outcome {
	before, err := e.releaseVersion(ctx, live)
	if err != nil {
		return e.refused(ctx, "mark", w.kind, w.key, err)
	}
	live, err = e.writer.Update(ctx, e.family.toSend(w), before)
	if w.kind.Update == RecreateIfImmutable && !w.retained && apply.NeedsReplacing(err) {
		return outcome{live: before, refusedInPlace: true}
	}
	if err != nil {
		return e.refused(ctx, "update", w.kind, w.key, err)
	}
	e.log(ctx, "Updated a child", w.key)
	// An apply cannot remove a mark that another manager shares.
	o := e.repair(ctx, w.kind, w.key, live, w.retained)
	if o.err != nil || o.surprise {
		return o
	}
	return e.written(ctx, w, o.live)
}

// repair puts the marks right and leaves the rest of the child alone.
func (e executor) repair(ctx context.Context, k *kind, key childKey, live *unstructured.Unstructured, retained bool) outcome {
	if patch := e.family.repairs(live, key, retained); patch != nil {
		e.keepVersion(patch, key, live)
		var err error
		if live, err = e.writer.PatchMetadata(ctx, live, patch); err != nil {
			return e.refused(ctx, "mark", k, key, err)
		}
		e.log(ctx, "Marked a child", key)
	}
	return outcome{live: live}
}

// disown does to a child what the collector does under orphan deletion.
func (e executor) disown(ctx context.Context, k *kind, key childKey, live *unstructured.Unstructured) outcome {
	reply, err := e.guarded(apply.ByUID).writer.PatchMetadata(ctx, live, map[string]any{"ownerReferences": e.family.OtherOwners(live)})
	if err != nil {
		return e.refused(ctx, "orphan", k, key, err)
	}
	return outcome{live: reply}
}

func (e executor) replaceIfDifferent(ctx context.Context, w want, live *unstructured.Unstructured) outcome {
	differs, err := e.differs(ctx, w, live)
	// With the same digest, the difference may be a webhook's work, which a new child would get too.
	if differs && err == nil && child.Annotation(live, apply.DigestAnnotation) == child.Annotation(w.body, apply.DigestAnnotation) {
		if adapted, _ := e.writer.AsAdmitted(ctx, w.body, live); adapted != nil {
			admitted := w
			admitted.body = adapted
			differs, err = e.differs(ctx, admitted, live)
			if !differs && err == nil {
				o := e.update(ctx, admitted, live)
				o.settled = new(apply.Sum(w.body.Object))
				return o
			}
		}
	}
	switch {
	case err != nil:
		return e.refused(ctx, "update", w.kind, w.key, err)
	case !differs:
		return e.update(ctx, w, live)
	}
	return e.replace(ctx, w, live)
}

func (e executor) replace(ctx context.Context, w want, live *unstructured.Unstructured) outcome {
	if holds := uses.HoldsOn(live); len(holds) > 0 {
		return outcome{err: fmt.Errorf("%s is kept, as it could not go while %s holds it: give the new one another name", w.key, holds[0]), untouched: true}
	}
	if err := e.writer.CheckCreate(ctx, w.body); err != nil {
		return outcome{err: fmt.Errorf("%s is kept, as the server would refuse its replacement: %w", w.key, err), untouched: true}
	}
	if o := e.delete(ctx, w.kind, w.key, live, w.kind.Propagation); o.err != nil || o.live != nil {
		return o
	}
	o := e.create(ctx, w)
	o.untouched = false
	return o
}

// differs asks the server whether the child itself has to change. Being taken
// over, moving to another version or losing a label is no reason to run a Job again.
func (e executor) differs(ctx context.Context, w want, live *unstructured.Unstructured) (bool, error) {
	digest := child.Annotation(live, apply.DigestAnnotation)
	edited := digest != "" && digest != child.Annotation(w.body, apply.DigestAnnotation) && apply.AppliedBy(live, e.writer.Manager)
	preview, err := e.writer.Preview(ctx, w.body, live)
	if apply.NeedsReplacing(err) || edited && !apply.Raced(err) && errkit.RefusesContent(err) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	if live.GetAPIVersion() != preview.GetAPIVersion() {
		if live, err = e.writer.Get(ctx, w.body); live == nil {
			return true, err
		}
	}
	return !reflect.DeepEqual(substance(live, edited), substance(preview, edited)), nil
}

// substance returns obj without its status and metadata, but for the labels and
// annotations that are not the kit's if those are asked for.
func substance(obj *unstructured.Unstructured, withLabels bool) map[string]any {
	content := maps.Clone(obj.Object)
	delete(content, "status")
	delete(content, "metadata")
	for _, field := range []string{"labels", "annotations"} {
		for name, value := range child.MetadataMap(obj, field) {
			if withLabels && !strings.HasPrefix(name, "ctrlkit.dev/") {
				content["metadata."+field+"."+name] = value
			}
		}
	}
	return content
}

func (e executor) written(ctx context.Context, w want, reply *unstructured.Unstructured) outcome {
	o := e.atListedVersion(ctx, w, reply)
	if o.live != nil && o.live.GetResourceVersion() == reply.GetResourceVersion() && !apply.Matches(w.body, o.live, e.writer.Manager) {
		o.settled = new(apply.Sum(w.body.Object))
	}
	return o
}

func (e executor) atListedVersion(ctx context.Context, w want, reply *unstructured.Unstructured) outcome {
	if reply.GroupVersionKind() == w.kind.gvk {
		return outcome{live: reply}
	}
	o := read(ctx, e.writer, w.kind, w.key)
	o.untouched = false
	o.surprise = o.live == nil || o.live.GetResourceVersion() != reply.GetResourceVersion()
	return o
}

func (e executor) delete(ctx context.Context, k *kind, key childKey, live *unstructured.Unstructured, propagation metav1.DeletionPropagation) outcome {
	if err := e.writer.Delete(ctx, live, propagation); client.IgnoreNotFound(err) != nil {
		return e.refused(ctx, "delete", k, key, err)
	}
	e.log(ctx, "Deleted a child", key)
	if goesAtOnce(key, live) && e.writer.Guard == apply.ByVersion && (propagation == "" || propagation == metav1.DeletePropagationBackground) {
		return outcome{}
	}
	o := read(ctx, e.writer, k, key)
	o.untouched = false
	o.surprise = o.live != nil && o.live.GetUID() != live.GetUID()
	return o
}

// propagationFor has a workload's Pods go before it does, if an earlier step is about to clean up what they use. It takes
// a real controller's mark on the status as proof that a collector runs too: under plain envtest the workload would never go.
func (e executor) propagationFor(key childKey, live *unstructured.Unstructured) metav1.DeletionPropagation {
	if e.family.Follows && apply.IsWorkload(key.kind) && slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "kube-controller-manager" || entry.Manager == "k3s"
	}) {
		return metav1.DeletePropagationForeground
	}
	return ""
}

// goesAtOnce reports whether deleting that very version is known to remove it.
// Pods and Namespaces linger, and so may whatever an extension serves.
func goesAtOnce(key childKey, live *unstructured.Unstructured) bool {
	builtIn := slices.Contains([]string{"", "apps", "autoscaling", "batch", "networking.k8s.io", "policy", "rbac.authorization.k8s.io"}, key.kind.Group)
	return builtIn && len(live.GetFinalizers()) == 0 && key.kind != apply.Namespace && key.kind != podKind
}

// refused turns a failed write into an error, or a lost race into a fresh read.
func (e executor) refused(ctx context.Context, verb string, k *kind, key childKey, err error) outcome {
	if apply.Raced(err) {
		o := read(ctx, e.writer, k, key)
		o.surprise, o.untouched = true, false
		return o
	}
	if verb == "update" && k.Update == InPlace && errkit.LooksImmutable(err) {
		return outcome{err: fmt.Errorf("update %s: %w: undo the change%s", key, err, adviceFor(key))}
	}
	return outcome{err: fmt.Errorf("%s %s: %w", verb, key, err), untouched: errkit.WasNotSent(err)}
}

// adviceFor names the safe way to change an immutable field.
func adviceFor(key childKey) string {
	switch {
	case key.holdsData():
		return ", since replacing this child would destroy what it holds"
	case key.kind == statefulSetKind:
		return ", or set Kind.Update to RecreateIfImmutable with Propagation Orphan, which keeps its Pods"
	default:
		return ", delete the child, or set Kind.Update to RecreateIfImmutable"
	}
}

func (e executor) log(ctx context.Context, message string, key childKey) {
	logr.FromContextOrDiscard(ctx).V(1).Info(message, "set", e.family.set, "child", key.String())
}
