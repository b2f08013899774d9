package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

const (
	lifeAnnotation = "soak.ctrlkit.dev/life"
	// earlyFinalizer is in the manifest, ahead of the operator's, and goes right
	// after the delete: the list shifts under the operator's own removal.
	earlyFinalizer = "other.example.com/early"
	// lateFinalizer is applied in a race with the operator's, and outstays it.
	lateFinalizer = "other.example.com/late"
)

// story is what happens to one object.
type story struct {
	number      int
	early, late bool
	// acts are the spec's values in turn. The first is the create, and the delete follows the last.
	acts []act
}

type act struct {
	await bool // wait for Ready, or else race the operator
	pause time.Duration
}

func newStory(seed uint64, number int) story {
	random := stream(seed, "life", number)
	s := story{number: number, early: random.IntN(4) == 0, late: random.IntN(4) == 0}
	for range 1 + random.IntN(3) {
		s.acts = append(s.acts, act{await: random.IntN(3) > 0, pause: upTo(random, 5*time.Millisecond<<random.IntN(7))})
	}
	return s
}

// workload plays the users and the other controllers. Its requests are not
// spoiled, but it has to outlast restarts of the API server.
type workload struct {
	client   client.Client
	ledger   *ledger
	patience time.Duration
	// withCredentials gives each object a Secret to use.
	withCredentials bool
}

// life is a story being played.
type life struct {
	*workload
	story
	name    string
	uid     types.UID
	held    []string // the foreign finalizers that must be on the object
	deleted bool     // whether the user has asked for that
}

var (
	errStuck = errors.New("an object is stuck")
	// errVanished ends a life whose object has gone.
	errVanished = errors.New("the object is gone")
)

// live takes one object from creation until it is gone.
func (w *workload) live(ctx context.Context, name string, s story) error {
	l := &life{workload: w, story: s, name: name}
	if err := l.play(ctx); err != nil && !errors.Is(err, errVanished) {
		return err
	}
	w.ledger.count(lived)
	return nil
}

func (l *life) play(ctx context.Context) error {
	if err := l.create(ctx); err != nil {
		return err
	}
	if l.withCredentials {
		if err := l.createCredentials(ctx); err != nil {
			return err
		}
	}
	if l.late {
		if err := l.applyLate(ctx, true); err != nil {
			return err
		}
	}
	for i, a := range l.acts {
		if err := l.perform(ctx, l.value(i), a); err != nil {
			return err
		}
	}
	if l.withCredentials {
		if err := l.deleteCredentials(ctx); err != nil {
			return err
		}
	}
	if err := l.delete(ctx); err != nil {
		return err
	}
	if l.early {
		if err := l.removeEarly(ctx); err != nil {
			return err
		}
	}
	if l.late {
		if err := l.until(ctx, "the operator's release", func(w *testapi.Widget) (bool, error) {
			return !slices.Contains(w.Finalizers, ownFinalizer), nil
		}); err != nil {
			return err
		}
		if err := l.applyLate(ctx, false); err != nil {
			return err
		}
	}
	return l.until(ctx, "the object to go", func(*testapi.Widget) (bool, error) { return false, nil })
}

func (l *life) value(act int) string { return fmt.Sprintf("%d.%d", l.number, act) }

func (l *life) create(ctx context.Context) error {
	mark := strconv.Itoa(l.number)
	if l.early {
		l.held = []string{earlyFinalizer}
	}
	return l.retry(ctx, l.name+" to be created", func(ctx context.Context) error {
		w := &testapi.Widget{
			ObjectMeta: metav1.ObjectMeta{Name: l.name, Annotations: map[string]string{lifeAnnotation: mark}, Finalizers: slices.Clone(l.held)},
			Spec:       testapi.WidgetSpec{Value: l.value(0)},
		}
		err := l.client.Create(ctx, w)
		if apierrors.IsAlreadyExists(err) { // from a try whose reply was lost, or back from the dead
			w = &testapi.Widget{}
			err = l.client.Get(ctx, client.ObjectKey{Name: l.name}, w)
		}
		if err != nil {
			return err
		}
		ours := w.Annotations[lifeAnnotation] == mark
		l.ledger.saw(l.name, w.UID, ours)
		if !ours {
			return errors.Join(errors.New("the name is taken"), l.client.Delete(ctx, w))
		}
		l.uid = w.UID
		return nil
	})
}

func (l *life) perform(ctx context.Context, value string, a act) error {
	err := l.until(ctx, "the value "+value, func(w *testapi.Widget) (bool, error) {
		if w.Spec.Value != value {
			err := l.patch(ctx, types.MergePatchType, map[string]any{"spec": map[string]any{"value": value}})
			return err == nil && !a.await, err
		}
		if !a.await {
			return true, nil
		}
		if w.Status.ObservedGeneration != w.Generation || !meta.IsStatusConditionTrue(w.Status.Conditions, "Ready") {
			return false, nil
		}
		if got := l.ledger.lookUp(w.Status.ExternalID); got != (resource{owner: l.uid, value: value}) {
			l.ledger.accuse(untrue, "%s (%s) is Ready for %s, but its resource %q is %+v", l.name, l.uid, value, w.Status.ExternalID, got)
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	return sleep(ctx, a.pause)
}

func (l *life) delete(ctx context.Context) error {
	return l.until(ctx, "the delete", func(w *testapi.Widget) (bool, error) {
		guard := client.Preconditions{UID: &l.uid}
		if len(w.Finalizers) == 0 {
			// Without this the server itself may accept a racing finalizer and still
			// delete the object, which no controller can prevent.
			guard.ResourceVersion = &w.ResourceVersion
		}
		l.deleted = true
		return true, l.client.Delete(ctx, w, guard)
	})
}

// applyLate adds or withdraws by server-side apply, which fails to withdraw an
// entry that the operator has come to co-own.
func (l *life) applyLate(ctx context.Context, present bool) error {
	metadata := map[string]any{"name": l.name, "uid": l.uid}
	if present {
		metadata["finalizers"] = []string{lateFinalizer}
	} else {
		l.letGo(lateFinalizer)
	}
	body := map[string]any{"apiVersion": testapi.GroupVersion.String(), "kind": "Widget", "metadata": metadata}
	err := l.until(ctx, "the apply of "+lateFinalizer, func(*testapi.Widget) (bool, error) {
		return true, l.patch(ctx, types.ApplyPatchType, body)
	})
	if present {
		l.held = append(l.held, lateFinalizer)
	}
	return err
}

func (l *life) removeEarly(ctx context.Context) error {
	return l.until(ctx, "the removal of "+earlyFinalizer, func(w *testapi.Widget) (bool, error) {
		l.letGo(earlyFinalizer)
		i := slices.Index(w.Finalizers, earlyFinalizer)
		if i < 0 {
			return true, nil
		}
		path := fmt.Sprintf("/metadata/finalizers/%d", i)
		return true, l.patch(ctx, types.JSONPatchType, []map[string]string{
			{"op": "test", "path": path, "value": earlyFinalizer}, {"op": "remove", "path": path},
		})
	})
}

func (l *life) letGo(finalizer string) {
	l.held = slices.DeleteFunc(l.held, func(f string) bool { return f == finalizer })
}

func (l *life) patch(ctx context.Context, patchType types.PatchType, body any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Name: l.name}}
	return l.client.Patch(ctx, w, client.RawPatch(patchType, data), client.FieldOwner("other"))
}

// until shows step the live object until it is done without an error, or the
// object has gone. Each read checks the foreign finalizers.
func (l *life) until(ctx context.Context, what string, step func(*testapi.Widget) (done bool, _ error)) error {
	return l.retry(ctx, fmt.Sprintf("%s (%s): %s", l.name, l.uid, what), func(ctx context.Context) error {
		w := &testapi.Widget{}
		if err := l.client.Get(ctx, client.ObjectKey{Name: l.name}, w); client.IgnoreNotFound(err) != nil {
			return err
		}
		gone := w.UID != l.uid
		for _, finalizer := range slices.Clone(l.held) {
			if gone || !slices.Contains(w.Finalizers, finalizer) {
				l.ledger.accuse(stripped, "%s (%s) lost %s", l.name, l.uid, finalizer)
				l.letGo(finalizer)
			}
		}
		if gone && !l.deleted {
			l.ledger.accuse(vanished, "%s (%s)", l.name, l.uid)
		}
		if gone {
			return errVanished
		}
		if done, err := step(w); done || err != nil {
			return err
		}
		return fmt.Errorf("it has generation %d, finalizers %v and status %+v", w.Generation, w.Finalizers, w.Status)
	})
}

// retry calls try until it succeeds. Running out of patience ends the run.
func (w *workload) retry(ctx context.Context, what string, try func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, w.patience)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := try(limited)
		if err == nil || errors.Is(err, errVanished) {
			return err
		}
		if sleep(limited, pause) == nil {
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		w.ledger.accuse(stuck, "%s: %v", what, err)
		return fmt.Errorf("%w: waited %s for %s", errStuck, w.patience, what)
	}
}

// sweep shows the ledger any object that came back after its name's last life.
func (w *workload) sweep(ctx context.Context) error {
	return w.retry(ctx, "the last list", func(ctx context.Context) error {
		var left testapi.WidgetList
		err := w.client.List(ctx, &left)
		for _, item := range left.Items {
			w.ledger.saw(item.Name, item.UID, false)
		}
		return err
	})
}
