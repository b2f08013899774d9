package uses

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/finalizer"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// maxNamed bounds the objects that one message names.
const maxNamed = 5

// Visit is one pass's dealings with what its object names. Until End, no hold on any of
// that is removed.
type Visit struct {
	keeper *Keeper
	uid    types.UID
	pinned map[view.Ref]*target
	// Versions holds the version of each object that the gate has looked at; "" if it is missing.
	Versions map[view.Ref]string
}

// Visit begins a pass's dealings.
func (k *Keeper) Visit(uid types.UID) *Visit {
	return &Visit{keeper: k, uid: uid, pinned: map[view.Ref]*target{}, Versions: map[view.Ref]string{}}
}

// Pin keeps the holds on what obj names, even if obj is changed or loses its finalizer meanwhile.
func (v *Visit) Pin(ctx context.Context, obj client.Object) error {
	_, err := v.pin(ctx, obj)
	return err
}

func (v *Visit) pin(ctx context.Context, obj client.Object) ([]need, error) {
	k := v.keeper
	needs, err := k.needsOf(ctx, obj)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, n := range needs {
		if v.pinned[n.ref] == nil {
			t := k.target(n.ref)
			t.pins++
			t.arrivals++
			v.pinned[n.ref] = t
		}
	}
	return needs, err
}

// Names lists what the object names, in order.
func (v *Visit) Names() (names []string) {
	for ref := range v.pinned {
		names = append(names, ref.Name())
	}
	slices.Sort(names)
	return names
}

// End ends the pass's dealings.
func (v *Visit) End() {
	k := v.keeper
	k.Sync(v.uid) // the cache may not show yet what the pass has done to the finalizer
	k.mu.Lock()
	defer k.mu.Unlock()
	for ref, t := range v.pinned {
		t.pins--
		if t.judgeAgain && t.pins == 0 {
			t.judgeAgain = false
			k.schedule(ref, 0)
		}
		k.dropIfUnused(ref)
	}
}

// Pass is the gate. It holds all that obj names, or else says what it waits for.
func (v *Visit) Pass(ctx context.Context, obj client.Object) (waitsFor string, err error) {
	k := v.keeper
	needs, err := v.pin(ctx, obj)
	if err != nil {
		return "", err
	}
	user, _ := k.namerOf(obj) // Keys has just been asked
	// First all are looked at, so that an object that has to wait holds nothing.
	var waits []string
	for _, n := range needs {
		wait, err := v.admit(ctx, obj, user, n, false)
		if err != nil {
			return "", err
		}
		if wait != "" && !slices.Contains(waits, wait) {
			waits = append(waits, wait)
		}
	}
	if len(waits) > 0 {
		return "waiting for " + listSome(waits, len(waits), "; "), nil
	}
	for _, n := range needs {
		if wait, err := v.admit(ctx, obj, user, n, true); err != nil {
			return "", err
		} else if wait != "" {
			return "waiting for " + wait, nil
		}
	}
	return "", nil
}

func listSome(names []string, total int, separator string) string {
	text := strings.Join(names[:min(len(names), maxNamed)], separator)
	if total > maxNamed {
		text += fmt.Sprintf("%sand %d more", separator, total-maxNamed)
	}
	return text
}

// admit judges one used object, and with hold set also makes sure that it is held.
func (v *Visit) admit(ctx context.Context, obj client.Object, user *namer, n need, hold bool) (waitsFor string, err error) {
	k, t, name := v.keeper, v.pinned[n.ref], n.ref.Name()
	switch key := n.ref.Key; {
	case key.Name == "" || len(rest.IsValidPathSegmentName(key.Name)) > 0:
		return "", reconcile.TerminalError(fmt.Errorf("the Keys of Uses name a %s by %q: leave an empty or invalid name out", n.ref.Kind.Kind, key.Name))
	case key.Namespace == "" && k.namespaced[n.ref.Kind]:
		return "", reconcile.TerminalError(fmt.Errorf("the Keys of Uses name %s with no namespace: give one, as this object has none", name))
	}
	if hold {
		unlock, err := t.lock(ctx)
		if err != nil {
			return "", err
		}
		defer unlock()
	}
	for range object.MaxRaces {
		used, err := k.current(ctx, n.ref)
		if err != nil {
			return "", fmt.Errorf("look for %s: %w", name, err)
		}
		v.Versions[n.ref] = ""
		if used == nil {
			return name + ", which does not exist", nil
		}
		v.Versions[n.ref] = used.ResourceVersion
		leaving := object.Terminating(used) || used.Annotations[n.condition] == conditionInUse
		switch {
		case used.UID == obj.GetUID() || ownedBy(used, obj.GetUID()):
			return "", reconcile.TerminalError(fmt.Errorf("it cannot use %s, which is itself or which it owns: neither could be deleted first", name))
		case leaving && user.isUser:
			return "", nil
		case leaving:
			return name + ", which is being deleted", nil
		case n.condition != "" && used.Annotations[n.condition] != conditionMet:
			return name + ", which is not " + n.condition, nil
		case !hold || k.isHeld(used) && !k.isDoubted(n.ref, used) || !user.keeps(obj.GetUID(), used):
			return "", nil
		}
		k.mu.Lock()
		t.judgeAgain = true // the finalizer may never follow
		k.mu.Unlock()
		if err := k.setHeld(ctx, n.ref, used, true); err != nil && !errors.Is(err, errChanged) {
			return "", fmt.Errorf("hold %s: %w", name, err)
		}
	}
	return "", fmt.Errorf("hold %s: it keeps changing", name)
}

func (t *target) lock(ctx context.Context) (unlock func(), err error) {
	select {
	case t.writing <- struct{}{}:
		return func() { <-t.writing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// errChanged says that a used object is no longer as it was judged.
var errChanged = errors.New("it has changed")

// setHeld adds or removes the hold at exactly the version that was judged. The caller has
// the target pinned and locked.
func (k *Keeper) setHeld(ctx context.Context, ref view.Ref, judged *summary, held bool) error {
	patch, err := k.holdPatch(ref, judged, held)
	if err != nil {
		return err
	}
	reply := k.blank(ref)
	err = k.opts.Writer.Patch(ctx, reply, client.RawPatch(types.MergePatchType, patch), finalizer.Manager(k.holds[0]), object.SkipConsistency)
	if err == nil {
		k.remember(ctx, ref, k.summarize(ref.Kind, reply))
		if object.HasFinalizer(reply, k.holds...) != held {
			return errors.New("the server accepted the write but undid it: look for a mutating webhook")
		}
		return nil
	}
	if errkit.IsRefusal(err) {
		return errkit.Redact(err)
	}
	// The write may have landed all the same, or be about to, and the cache may not tell for a while.
	ctx, cancel := object.ClosingContext(ctx)
	defer cancel()
	live := k.blank(ref)
	switch readErr := k.opts.Reader.Get(ctx, ref.Key, live); {
	case apierrors.IsNotFound(readErr):
		k.remember(ctx, ref, nil)
		return errChanged
	case readErr == nil && live.GetResourceVersion() != judged.ResourceVersion:
		k.remember(ctx, ref, k.summarize(ref.Kind, live))
		return errChanged
	case !held && !apierrors.IsTooManyRequests(err):
		k.doubt(ref, judged)
	}
	return err
}

func (k *Keeper) holdPatch(ref view.Ref, judged *summary, held bool) ([]byte, error) {
	finalizers := slices.DeleteFunc(slices.Clone(judged.Finalizers), func(f string) bool { return slices.Contains(k.holds, f) })
	annotations := map[string]*string{}
	if !held {
		for _, hold := range k.holds {
			annotations[hold] = nil
		}
	} else if finalizers = append(finalizers, k.holds[0]); k.isDoubted(ref, judged) {
		// A write that changes nothing would keep the version, at which the removal can still land.
		annotations[k.holds[0]] = &judged.ResourceVersion
	}
	metadata := map[string]any{"resourceVersion": judged.ResourceVersion, "finalizers": finalizers}
	if len(annotations) > 0 {
		metadata["annotations"] = annotations
	}
	return json.Marshal(map[string]any{"metadata": metadata})
}

// remember takes what the server has said of ref, which is nil if it has gone.
func (k *Keeper) remember(ctx context.Context, ref view.Ref, reply *summary) {
	window, _ := k.window(ctx, ref.Kind, ref.Key.Namespace) // one that has failed learns nothing
	if reply == nil || isGone(reply) {
		window.Learn(ref.Key, nil)
	} else {
		window.Learn(ref.Key, reply)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.target(ref).doubted = ""
}

// doubt lasts until the next write of the hold is answered, or the object changes.
func (k *Keeper) doubt(ref view.Ref, judged *summary) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.target(ref).doubted = judged.ResourceVersion
}

func (k *Keeper) isDoubted(ref view.Ref, used *summary) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.target(ref).doubted == used.ResourceVersion
}
