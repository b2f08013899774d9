package children

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/apply"
)

func (r *run) create(ctx context.Context, w want) outcome {
	live, created, err := r.writer.Create(ctx, w.body)
	switch {
	case err != nil:
		o := r.refused(ctx, "create", w.key, err)
		// Then Delete needs no access that the failed create has not proved.
		o.untouched = apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
		return o
	case !created:
		o := r.atListedVersion(ctx, w, live)
		o.surprise = true
		return o
	}
	r.log(ctx, "Created a child", w.key)
	return r.written(ctx, w, live)
}

func (r *run) update(ctx context.Context, w want, live *unstructured.Unstructured) outcome {
	live, err := r.writer.Update(ctx, w.body, live)
	if err != nil {
		return r.refused(ctx, "update", w.key, err)
	}
	r.log(ctx, "Updated a child", w.key)
	// An apply cannot remove a mark that another manager shares.
	o := r.repair(ctx, w.key, live, w.retained)
	if o.err != nil || o.surprise {
		return o
	}
	return r.written(ctx, w, o.live)
}

// repair puts the marks right and leaves the rest of the child alone.
func (r *run) repair(ctx context.Context, key childKey, live *unstructured.Unstructured, retained bool) outcome {
	if patch := r.repairs(live, key, retained); patch != nil {
		var err error
		if live, err = r.writer.PatchMetadata(ctx, live, patch); err != nil {
			return r.refused(ctx, "mark", key, err)
		}
		r.log(ctx, "Marked a child", key)
	}
	return outcome{live: live}
}

func (r *run) recreate(ctx context.Context, w want, live *unstructured.Unstructured) outcome {
	switch differs, err := r.differs(ctx, w, live); {
	case err != nil:
		return r.refused(ctx, "update", w.key, err)
	case !differs:
		return r.update(ctx, w, live)
	}
	if err := r.writer.CheckCreate(ctx, w.body); err != nil {
		return outcome{err: fmt.Errorf("%s is kept, as the server would refuse its replacement: %w", w.key, err), untouched: true}
	}
	if o := r.delete(ctx, w.key, live); o.err != nil || o.live != nil {
		return o
	}
	o := r.create(ctx, w)
	o.untouched = false
	return o
}

// differs asks the server whether the child itself has to change. Being taken
// over, moving to another version or losing a label is no reason to run a Job again.
func (r *run) differs(ctx context.Context, w want, live *unstructured.Unstructured) (bool, error) {
	preview, err := r.writer.Preview(ctx, w.body, live)
	if err != nil {
		if !apply.Raced(err) && (apierrors.IsInvalid(err) || strings.Contains(err.Error(), "denied the request")) {
			return true, nil
		}
		return false, err
	}
	if live.GetAPIVersion() != preview.GetAPIVersion() {
		if live, err = r.writer.Get(ctx, w.body); live == nil {
			return true, err
		}
	}
	digest := annotation(live, apply.DigestAnnotation)
	edited := digest != "" && digest != annotation(w.body, apply.DigestAnnotation) && apply.AppliedBy(live, r.writer.Manager)
	return !reflect.DeepEqual(substance(live, edited), substance(preview, edited)), nil
}

// substance returns obj without its status and metadata, but for the labels and
// annotations that are not the kit's if those are asked for.
func substance(obj *unstructured.Unstructured, withLabels bool) map[string]any {
	content := maps.Clone(obj.Object)
	delete(content, "status")
	delete(content, "metadata")
	for _, field := range []string{"labels", "annotations"} {
		for name, value := range metadataMap(obj, field) {
			if withLabels && !strings.HasPrefix(name, "ctrlkit.dev/") {
				content["metadata."+field+"."+name] = value
			}
		}
	}
	return content
}

func (r *run) written(ctx context.Context, w want, reply *unstructured.Unstructured) outcome {
	o := r.atListedVersion(ctx, w, reply)
	if o.live != nil && o.live.GetResourceVersion() == reply.GetResourceVersion() && !apply.Matches(w.body, o.live, r.writer.Manager) {
		o.settled = new(apply.Sum(w.body.Object))
	}
	return o
}

func (r *run) atListedVersion(ctx context.Context, w want, reply *unstructured.Unstructured) outcome {
	if reply.GroupVersionKind() == w.kind.gvk {
		return outcome{live: reply}
	}
	o := r.read(ctx, w.key)
	o.untouched = false
	o.surprise = o.live == nil || o.live.GetResourceVersion() != reply.GetResourceVersion()
	return o
}

// refused turns a failed write into an error, or a lost race into a fresh read.
func (r *run) refused(ctx context.Context, verb string, key childKey, err error) outcome {
	if apply.Raced(err) {
		o := r.read(ctx, key)
		o.surprise, o.untouched = true, false
		return o
	}
	if verb == "update" && apierrors.IsInvalid(err) && r.kinds[key.kind].Update == InPlace && looksImmutable(err) {
		return outcome{err: fmt.Errorf("update %s: %w: undo the change, delete the child, or set Kind.Update to Recreate", key, err)}
	}
	return outcome{err: fmt.Errorf("%s %s: %w", verb, key, err)}
}

// looksImmutable only chooses advice: the server has no code for it.
func looksImmutable(err error) bool {
	text := err.Error()
	return strings.Contains(text, "immutable") || strings.Contains(text, "may not change") || strings.Contains(text, "updates to")
}

func (r *run) log(ctx context.Context, message string, key childKey) {
	logr.FromContextOrDiscard(ctx).V(1).Info(message, "set", r.set, "child", key.String())
}
