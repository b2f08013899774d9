// Package uses keeps what an object needs alive for as long as it needs it. It has the
// gate that a user passes before CreateOrUpdate, and the keeper that takes the hold off a
// used object once no user is left.
//
// A user is an object that has the controller's finalizer and names the used object. The
// hold is one finalizer on the used object, however many users share it.
package uses

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

const holdPrefix = "in-use.ctrlkit.dev/"

// HoldName returns the finalizer that users of a kind put on what they use. It is stored
// in clusters and can never change.
func HoldName(user schema.GroupKind, finalizer string) string {
	kind := strings.ToLower(user.Kind)
	return fmt.Sprintf("%s%s-%.5x", holdPrefix, kind[:min(len(kind), 52)], sha256.Sum256([]byte(user.Group+"/"+finalizer)))
}

// HoldsOn returns the holds of any controller that obj has.
func HoldsOn(obj client.Object) (holds []string) {
	for _, finalizer := range obj.GetFinalizers() {
		if strings.HasPrefix(finalizer, holdPrefix) {
			holds = append(holds, finalizer)
		}
	}
	return holds
}

// Use is one entry of Config.Uses.
type Use struct {
	Kind schema.GroupVersionKind
	// Keys is the author's, and may be nil.
	Keys      func(client.Object) []client.ObjectKey
	Condition string
}

// Options connect a keeper to its controller.
type Options struct {
	Uses []Use
	// Kind is that of the users, and Finalizers are theirs, the current one first.
	Kind       object.Kind
	Finalizers []string

	Records   *object.Store
	Informers *decode.Informers
	View      *view.View
	Writer    client.Writer
	// Reader reads from the server.
	Reader   client.Reader
	Recorder events.EventRecorder
	Log      logr.Logger
	// Wake asks for a pass of an object that names one which has changed.
	Wake func(user types.UID, changed view.Ref, event view.Event)
}

// Keeper looks after the holds of one controller.
type Keeper struct {
	opts Options
	// holds are the names of our hold, the current one first.
	holds []string
	// namespaced and namespaces are set by Start. Without the latter, all are watched if that is allowed.
	namespaced map[schema.GroupVersionKind]bool
	namespaces []string

	mu sync.Mutex
	// namers holds each object of the controller that names anything, or whose Keys panics.
	namers map[types.UID]*namer
	// unknown holds the users whose Keys panics.
	unknown sets.Set[types.UID]
	targets map[view.Ref]*target
	// due holds the objects whose holds are to be judged, and when.
	due  map[view.Ref]time.Time
	poke chan struct{}
	// sawBroken is set while the index may lack an object that has stopped or resumed decoding.
	sawBroken bool
}

// namer is an object that names others. It is a user once it has the finalizer.
type namer struct {
	key    client.ObjectKey
	needs  []need
	owners []types.UID
	isUser bool
}

// need is one object that is named, with the condition that it must meet.
type need struct {
	ref       view.Ref
	condition string
}

// target is what the keeper knows of one object that is named, pinned or being written.
type target struct {
	namers, users sets.Set[types.UID]
	// pins counts the passes, and the keeper's own work, that need this target to stay.
	pins int
	// arrivals counts the pins and users so far, so that a judgement can tell that it is out of date.
	arrivals int
	// judgeAgain is set if a pass has added the hold or kept it on.
	judgeAgain bool
	// writing lets one caller at a time change the hold.
	writing chan struct{}
	// doubted is the version at which a removal of the hold may have landed. No pass counts
	// on that hold, and the keeper does not count on its being off.
	doubted string
}

// New returns a keeper. It sends no request.
func New(opts Options) *Keeper {
	k := &Keeper{
		opts: opts, namespaced: map[schema.GroupVersionKind]bool{},
		namers: map[types.UID]*namer{}, unknown: sets.New[types.UID](), targets: map[view.Ref]*target{},
		due: map[view.Ref]time.Time{}, poke: make(chan struct{}, 1),
	}
	for _, finalizer := range opts.Finalizers {
		k.holds = append(k.holds, HoldName(opts.Kind.GVK.GroupKind(), finalizer))
	}
	return k
}

// needsOf asks the author what obj names.
func (k *Keeper) needsOf(ctx context.Context, obj client.Object) (needs []need, err error) {
	defer errkit.Recover(ctx, &err)
	for _, use := range k.opts.Uses {
		if use.Keys == nil {
			continue
		}
		for _, key := range use.Keys(obj) {
			if !k.namespaced[use.Kind] {
				key.Namespace = ""
			} else if key.Namespace == "" {
				key.Namespace = obj.GetNamespace()
			}
			needs = append(needs, need{ref: view.Ref{Kind: use.Kind, Key: key}, condition: use.Condition})
		}
	}
	return needs, nil
}

func (k *Keeper) namerOf(obj client.Object) (*namer, error) {
	// A panic is reported by the object's pass.
	needs, err := k.needsOf(context.Background(), obj)
	n := &namer{key: client.ObjectKeyFromObject(obj), needs: needs, isUser: object.HasFinalizer(obj, k.opts.Finalizers...)}
	for _, owner := range object.Owners(obj) {
		n.owners = append(n.owners, owner.UID)
	}
	return n, err
}

// keeps reports whether a user's naming of an object calls for the hold. Held by what it
// owns, or by its owner, an object could never be deleted in the foreground.
func (n *namer) keeps(uid types.UID, used *summary) bool {
	return uid != used.UID && !slices.Contains(n.owners, used.UID) && !ownedBy(used, uid)
}

func ownedBy(obj metav1.Object, owner types.UID) bool {
	return slices.ContainsFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner })
}

// Sync brings the index up to date with the record of one of the controller's objects,
// and reports whether that has changed what it names.
func (k *Keeper) Sync(uid types.UID) (changed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var fresh *namer
	var err error
	if record := k.opts.Records.Get(uid); record != nil && !record.Released() {
		obj, _ := record.Newest()
		fresh, err = k.namerOf(obj)
	}
	old := k.namers[uid]
	wasUnknown := k.unknown.Has(uid)
	k.unknown.Delete(uid)
	if err != nil && fresh.isUser {
		k.unknown.Insert(uid)
	}
	if fresh != nil && len(fresh.needs) == 0 {
		fresh = nil
	}
	k.replace(uid, old, fresh)
	return err != nil || wasUnknown || (old == nil) != (fresh == nil) || old != nil && !slices.Equal(old.needs, fresh.needs)
}

// NoteBroken says that one of the controller's objects has left the cache undecoded.
func (k *Keeper) NoteBroken() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sawBroken = true
}

func (k *Keeper) replace(uid types.UID, old, fresh *namer) {
	delete(k.namers, uid)
	named := sets.New[view.Ref]()
	if fresh != nil {
		k.namers[uid] = fresh
		for _, n := range fresh.needs {
			named.Insert(n.ref)
			t := k.target(n.ref)
			t.namers.Insert(uid)
			if fresh.isUser && !t.users.Has(uid) {
				t.users.Insert(uid)
				t.arrivals++
				if len(t.users) == 1 {
					k.schedule(n.ref, 0) // a user that is paused or leaving passes no gate
				}
			}
		}
	}
	if old == nil {
		return
	}
	for _, n := range old.needs {
		t := k.targets[n.ref]
		if t == nil {
			continue // it was named twice
		}
		stays := named.Has(n.ref)
		if t.users.Has(uid) && (!stays || !fresh.isUser) {
			t.users.Delete(uid)
			k.schedule(n.ref, 0)
		} else if stays && !slices.Equal(old.owners, fresh.owners) {
			k.schedule(n.ref, 0)
		}
		if !stays {
			t.namers.Delete(uid)
			k.dropIfUnused(n.ref)
		}
	}
}

// target returns the entry of ref, which it makes if need be. The caller has the lock.
func (k *Keeper) target(ref view.Ref) *target {
	t := k.targets[ref]
	if t == nil {
		t = &target{namers: sets.New[types.UID](), users: sets.New[types.UID](), writing: make(chan struct{}, 1)}
		k.targets[ref] = t
	}
	return t
}

func (k *Keeper) dropIfUnused(ref view.Ref) {
	if t := k.targets[ref]; t != nil && len(t.namers) == 0 && t.pins == 0 && t.doubted == "" {
		delete(k.targets, ref)
	}
}

// schedule has the hold on ref judged after a delay at the latest. The caller has the lock.
func (k *Keeper) schedule(ref view.Ref, after time.Duration) {
	at := time.Now().Add(after)
	if earlier, ok := k.due[ref]; !ok || at.Before(earlier) {
		k.due[ref] = at
	}
	select {
	case k.poke <- struct{}{}:
	default:
	}
}
