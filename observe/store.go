package observe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

const (
	fieldManager  = client.FieldOwner("ctrlkit.dev/observe")
	reasonChanged = "ObservedConfigChanged"
	eventAction   = "Observe"
)

var errRaced = errors.New("the object has changed")

// store brings config to the server and into req.Object, whole or not at all.
func store[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, stored, config tree) error {
	trial := req.Object.DeepCopyObject().(T)
	if err := f.write(trial, config); err != nil {
		return err
	}
	want := f.read(trial)
	if paths := dropped(config, want); len(paths) > 0 {
		return fmt.Errorf("%T would drop %s from %s: add that to the type, or make the field a runtime.RawExtension", trial, enumerate(paths), f)
	}
	// A garbled value reads as empty here, but not to later steps.
	_, garbled := f.decode(req.Object)
	if !garbled && reflect.DeepEqual(want, stored) {
		return nil
	}
	kept, err := preview(ctx, req, f, trial, stored)
	if err != nil || !garbled && reflect.DeepEqual(kept, stored) {
		return err
	}
	if f.inStatus() {
		err = storeInStatus(ctx, req, f, stored, kept)
	} else {
		err = storeInSpec(ctx, req, f, stored, kept)
	}
	if change := diff(stored, kept).String(); err == nil && change != "" && req.Recorder != nil {
		// About the version before the change: a recorder folds two events about one
		// version into the first.
		req.Recorder.Eventf(trial, nil, corev1.EventTypeNormal, reasonChanged, eventAction, "%s: %s", f, change)
	}
	return err
}

// holdOff is how long a configuration of which the server drops a part is not tried again.
// It is tried in the end, since nothing tells of a corrected CRD.
const holdOff = 10 * time.Second

// alteration is a configuration that the server would not store as it is.
type alteration struct {
	want, kept tree
	// err is nil if nothing would be lost, as when the schema has defaults.
	err error
	at  time.Time
}

// preview returns what the server would keep of the configuration in trial. Where a path comes or goes,
// only a dry run can tell: a real write would leave a part stored, which later passes would take for the whole.
func preview[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, trial T, stored tree) (kept tree, err error) {
	want, pass := f.read(trial), link.PassOf(req)
	if pass == nil || len(unstored(want, stored))+len(unstored(stored, want)) == 0 {
		return want, nil
	}
	last := object.Recall[memory](pass.Record()).alterations[f.String()]
	if reflect.DeepEqual(last.want, want) && (last.err == nil && reflect.DeepEqual(last.kept, stored) || last.err != nil && time.Since(last.at) < holdOff) {
		return last.kept, last.err
	}
	var reply client.Object
	if f.inStatus() {
		reply, err = pass.Status().Preview(ctx, trial)
	} else {
		reply, err = patchSpec(ctx, req, f, stored, want, client.DryRunAll)
	}
	if err != nil {
		return nil, racedOr(f, err)
	}
	kept = f.read(reply)
	if paths := unstored(want, kept); len(paths) > 0 {
		err = fmt.Errorf("the server drops %s from %s: give that field x-kubernetes-preserve-unknown-fields in the CustomResourceDefinition", enumerate(paths), f)
	}
	if !reflect.DeepEqual(want, kept) {
		last = alteration{want: want, kept: kept, err: err, at: time.Now()}
		object.Remember(pass.Record(), func(m *memory) { m.alterations = object.With(m.alterations, f.String(), last) })
	}
	return kept, err
}

// storeInStatus saves at once. Otherwise a crash could make later steps go back from what they
// have already acted on to an older configuration.
func storeInStatus[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, stored, config tree) error {
	if err := f.write(req.Object, config); err != nil || link.PassOf(req) == nil || reflect.DeepEqual(stored, config) {
		return err
	}
	if err := req.SaveStatus(ctx); err != nil {
		// Left in place, a value that the server refuses would cost the whole status.
		return errors.Join(racedOr(f, err), f.write(req.Object, stored))
	}
	return nil
}

// storeInSpec leaves the server's reply in req.Object, so that later steps act on it.
func storeInSpec[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, stored, config tree) error {
	if req.Client == nil {
		return f.write(req.Object, config)
	}
	unsaved, err := status.Of(req.Object)
	if err != nil {
		return err
	}
	reply, err := patchSpec(ctx, req, f, stored, config)
	if err != nil {
		return racedOr(f, err)
	}
	object.Assign(req.Object, reply)
	return status.Set(req.Object, unsaved)
}

func patchSpec[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, stored, config tree, opts ...client.PatchOption) (T, error) {
	// With the version, the reply has no other change that this pass has not seen.
	patch := tree{"metadata": tree{"resourceVersion": req.Object.GetResourceVersion()}}
	parentOf(patch, f)[f[len(f)-1]] = status.Tree(config).MergePatch(stored)
	data, _ := json.Marshal(patch) // all of it came from JSON
	reply := req.Object.DeepCopyObject().(T)
	return reply, req.Client.Patch(ctx, reply, client.RawPatch(types.MergePatchType, data), append(opts, fieldManager)...)
}

func racedOr(f field, err error) error {
	if apierrors.IsConflict(err) {
		return errRaced
	}
	return fmt.Errorf("write %s: %w", f, errkit.Redact(err))
}
