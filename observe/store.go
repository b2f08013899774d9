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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

const (
	fieldManager  = client.FieldOwner("ctrlkit.dev/observe")
	reasonChanged = "ObservedConfigChanged"
	eventAction   = "Observe"
)

var errRaced = errors.New("the object has changed")

// store brings config into req.Object and, where that cannot wait for the end of
// the pass, to the server. With statusFirst, the status is saved ahead of a spec.
func store[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, stored, config tree, statusFirst bool) error {
	trial := req.Object.DeepCopyObject().(T)
	if err := f.write(trial, config); err != nil {
		return err
	}
	want := f.read(trial)
	if paths := dropped(config, want); len(paths) > 0 {
		return fmt.Errorf("%T would drop %s from %s: add that to the type, or make the field a runtime.RawExtension", trial, enumerate(paths), f)
	}
	// A garbled value reads as empty here, but not to later steps.
	if _, garbled := f.decode(req.Object); !garbled && reflect.DeepEqual(want, stored) {
		return nil
	}
	last := memoryOf(req, f)
	if reflect.DeepEqual(last.want, want) && reflect.DeepEqual(last.kept, stored) && (last.err == nil || time.Since(last.at) < holdOff) {
		return last.err
	}

	var kept tree
	var err error
	if f.inStatus() {
		kept, err = storeInStatus(ctx, req, f, stored, want)
	} else {
		kept, err = storeInSpec(ctx, req, f, stored, want, statusFirst)
	}
	if err != nil {
		return err
	}
	if *last = (alteration{}); !reflect.DeepEqual(want, kept) {
		*last = alteration{want: want, kept: kept, at: time.Now()}
	}
	if paths := unstored(want, kept); len(paths) > 0 {
		last.err = fmt.Errorf("the server drops %s from %s: give that field x-kubernetes-preserve-unknown-fields in the CustomResourceDefinition", enumerate(paths), f)
	}
	// A default that the server fills in again is no change.
	if change := diff(stored, kept).String(); change != "" && req.Recorder != nil {
		// About the version before the change: a recorder folds two events about one
		// version into the first.
		req.Recorder.Eventf(trial, nil, corev1.EventTypeNormal, reasonChanged, eventAction, "%s: %s", f, change)
	}
	return last.err
}

// storeInStatus returns the configuration that the object then has.
func storeInStatus[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, stored, want tree) (tree, error) {
	if err := f.write(req.Object, want); err != nil {
		return nil, err
	}
	// A new value at a known path rides on the pass's own status write. Only a write
	// can tell whether the schema keeps a new path, or fills in a removed one.
	// Nor does a value ride after a failed pass, whose status the server may have
	// refused because of it.
	if change := diff(stored, want); !inController(req) || req.Attempt == 0 && len(unstored(want, stored))+len(change.removed) == 0 {
		return want, nil
	}
	if err := req.SaveStatus(ctx); err != nil {
		// Left in place, a value that the server refuses would cost the whole status.
		return nil, errors.Join(racedOr(f, err), f.write(req.Object, stored))
	}
	live := &unstructured.Unstructured{}
	kind, err := req.Client.GroupVersionKindFor(req.Object)
	if live.SetGroupVersionKind(kind); err == nil {
		err = req.Reader.Get(ctx, client.ObjectKeyFromObject(req.Object), live)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s back: %w", f, err)
	}
	err = f.write(req.Object, f.read(live))
	return f.read(req.Object), err
}

// storeInSpec leaves the server's reply in req.Object, so that later steps act on it.
func storeInSpec[T client.Object](ctx context.Context, req *ctrlkit.Request[T], f field, stored, want tree, statusFirst bool) (tree, error) {
	if req.Client == nil {
		return want, f.write(req.Object, want)
	}
	if statusFirst && inController(req) {
		if err := req.SaveStatus(ctx); err != nil {
			return nil, racedOr(f, err)
		}
	}
	unsaved, err := status.Of(req.Object)
	if err != nil {
		return nil, err
	}
	// With the version, the reply has no other change that this pass has not seen.
	patch := tree{"metadata": tree{"resourceVersion": req.Object.GetResourceVersion()}}
	parentOf(patch, f)[f[len(f)-1]] = status.Tree(want).MergePatch(stored)
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	reply := req.Object.DeepCopyObject().(T)
	if err := req.Client.Patch(ctx, reply, client.RawPatch(types.MergePatchType, data), fieldManager); err != nil {
		return nil, racedOr(f, err)
	}
	reflect.ValueOf(req.Object).Elem().Set(reflect.ValueOf(reply).Elem())
	return f.read(reply), status.Set(req.Object, unsaved)
}

func racedOr(f field, err error) error {
	if apierrors.IsConflict(err) {
		return errRaced
	}
	return fmt.Errorf("write %s: %w", f, errkit.Redact(err))
}

// holdOff is how long a configuration that the server dropped is not sent again.
// It is sent in the end, since nothing tells of a corrected CRD.
const holdOff = 10 * time.Second

// alteration is a configuration that the server did not store as it was sent.
// Sending it again would change nothing.
type alteration struct {
	want, kept tree
	at         time.Time
	// err is nil if nothing was lost, as when the schema has defaults.
	err error
}

type memoryKey string

func memoryOf(req link.Request, f field) *alteration {
	if !inController(req) {
		return &alteration{}
	}
	held, _ := link.PassOf(req).Memory().LoadOrStore(memoryKey(f.String()), &alteration{})
	return held.(*alteration)
}
