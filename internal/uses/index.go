package uses

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file knows who in the controller's cache names and claims what.

// user is an object of the controller that names or claims others.
type user struct {
	uid    types.UID
	key    client.ObjectKey
	owners []types.UID
	needs  []need
	claims map[ledger.Ref]ledger.State
	// dropped is that of its ledger, and waits is set if nothing else keeps its finalizer.
	dropped sets.Set[ledger.Ref]
	waits   bool
	// hasCurrentName is set if it has the current finalizer, and not just a former one.
	hasCurrentName bool
}

// need is one object that Keys returns, with the condition that it must meet.
type need struct {
	ref       ledger.Ref
	condition string
}

// target is what the keeper knows of one object that is named, claimed or being judged.
type target struct {
	namers, claimers sets.Set[types.UID]
	// pins counts the passes that need this entry to stay.
	pins int
	// writing lets one caller at a time change the hold.
	writing chan struct{}
	// sure is set while no removal that was sent earlier can still land (step 10).
	sure bool
	judgement
}

func newUser(obj client.Object) *user {
	u := &user{uid: obj.GetUID(), key: client.ObjectKeyFromObject(obj), claims: map[ledger.Ref]ledger.State{}}
	for _, owner := range object.Owners(obj) {
		u.owners = append(u.owners, owner.UID)
	}
	return u
}

// keeps reports whether the user's claim calls for the hold. Held by what it owns, or by its
// owner, an object could never be deleted.
func (u *user) keeps(used *summary) bool {
	return u.uid != used.UID && !slices.Contains(u.owners, used.UID) && !ownedBy(used, u.uid)
}

// justifies reports whether the user is an established one by both its ledger and the code.
func (u *user) justifies(ref ledger.Ref) bool {
	return u.claims[ref] != "" && u.claims[ref] != ledger.Pending && slices.ContainsFunc(u.needs, func(n need) bool { return n.ref == ref })
}

func ownedBy(obj metav1.Object, owner types.UID) bool {
	return slices.ContainsFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner })
}

// needsOf asks the author what obj names.
func (k *Keeper) needsOf(ctx context.Context, obj client.Object) (needs []need, err error) {
	defer errkit.Recover(ctx, &err)
	for _, use := range k.opts.Uses {
		if use.Keys == nil {
			continue
		}
		kind := use.Kind.GroupKind().String()
		for _, key := range use.Keys(obj) {
			if !k.kinds[kind].namespaced {
				key.Namespace = ""
			} else if key.Namespace == "" {
				key.Namespace = obj.GetNamespace()
			}
			needs = append(needs, need{ref: ledger.Ref{Kind: kind, Namespace: key.Namespace, Name: key.Name}, condition: use.Condition})
		}
	}
	return needs, nil
}

// Carried returns the claims of an object that has the finalizer and no ledger: it uses what Keys returns.
func (k *Keeper) Carried(ctx context.Context, obj client.Object) (claims []ledger.Claim, err error) {
	needs, err := k.needsOf(ctx, obj)
	claimed := sets.New[ledger.Ref]()
	for _, n := range needs {
		if k.Counts(n.ref) && !claimed.Has(n.ref) {
			claimed.Insert(n.ref)
			claims = append(claims, ledger.Claim{Ref: n.ref, State: ledger.Carried})
		}
	}
	return claims, err
}

// mayUse reports whether the claims of obj count. Those of a live object do even if its finalizer was
// stripped, which is about to be put back.
func mayUse(obj client.Object, finalizers []string) bool {
	return object.HasFinalizer(obj, finalizers...) || !object.Terminating(obj)
}

// userOf reads obj. last is what was known of it, or nil. unknown is set if it may use anything.
func (k *Keeper) userOf(obj client.Object, last *user) (u *user, unknown bool) {
	u = newUser(obj)
	u.hasCurrentName = object.HasFinalizer(obj, k.opts.Finalizers[0])
	var keysErr error
	u.needs, keysErr = k.needsOf(context.Background(), obj) // a panic is reported by the object's pass
	l, hasLedger, readErr := k.book.Read(obj)
	established := object.HasFinalizer(obj, k.opts.Finalizers...)
	switch {
	case !mayUse(obj, k.opts.Finalizers):
	case hasLedger:
		for _, claim := range l.Uses {
			u.claims[claim.Ref] = claim.State
		}
		if len(l.Dropped) > 0 {
			u.dropped, u.waits = sets.New(l.Dropped...), l.Unstarted && (l.Teardown != "" || object.Terminating(obj))
		}
	case established || readErr != nil:
		for _, n := range u.needs {
			u.claims[n.ref] = ledger.Carried
		}
		fallthrough
	default:
		if last != nil { // its ledger was erased, and a pass will put it back or disown it
			maps.Copy(u.claims, last.claims)
		}
	}
	maps.DeleteFunc(u.claims, func(ref ledger.Ref, _ ledger.State) bool { return !k.Counts(ref) })
	return u, established && !hasLedger && keysErr != nil
}

// Observe hands the informer's copy of an object to its record, and reports whether it names other
// objects than before. It is one step with the index, which thus never lags the records (step 13).
func (k *Keeper) Observe(obj client.Object, rewound bool) (namesOthers bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.opts.Records.Observe(obj, rewound)
	return k.sync(obj.GetUID())
}

// NoteBroken says that an object is about to lose its record because it does not decode.
func (k *Keeper) NoteBroken() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sawBroken = true
}

// Forget takes note that an object has lost its record.
func (k *Keeper) Forget(uid types.UID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sync(uid)
}

// sync brings the index up to date with a record. The caller has the lock, as for the rest of this file.
func (k *Keeper) sync(uid types.UID) (namesOthers bool) {
	old, fresh, unknown := k.users[uid], &user{}, false
	if record := k.opts.Records.Get(uid); record != nil && !record.Released() {
		obj, _ := record.Newest()
		fresh, unknown = k.userOf(obj, old)
	}
	if old == nil {
		old = &user{}
	}
	if k.visited.Has(uid) && fresh.claims != nil {
		// Whatever is done to the object meanwhile, a function that is running keeps its holds.
		for ref, state := range old.claims {
			if fresh.claims[ref] == "" {
				fresh.claims[ref] = state
			}
		}
	}
	maps.DeleteFunc(fresh.dropped, func(ref ledger.Ref, _ sets.Empty) bool { return fresh.claims[ref] != "" || !k.Counts(ref) })
	if k.unknown.Delete(uid); unknown {
		k.unknown.Insert(uid)
	}
	k.replace(uid, old, fresh)
	return !slices.Equal(old.needs, fresh.needs)
}

func (k *Keeper) replace(uid types.UID, old, fresh *user) {
	if delete(k.users, uid); k.byKey[old.key] == old {
		delete(k.byKey, old.key)
	}
	if len(fresh.needs)+len(fresh.claims)+len(fresh.dropped) > 0 {
		k.users[uid], k.byKey[fresh.key] = fresh, fresh
	}
	for _, n := range old.needs {
		k.target(n.ref).namers.Delete(uid)
	}
	for _, n := range fresh.needs {
		k.target(n.ref).namers.Insert(uid)
	}
	for ref, state := range fresh.claims {
		t := k.target(ref)
		t.claimers.Insert(uid)
		// A user that is paused or leaving passes no gate, which would see to its hold.
		if isNew := old.claims[ref] == ""; isNew && state != ledger.Pending && len(t.claimers) == 1 || !isNew && (!slices.Equal(old.owners, fresh.owners) || old.hasCurrentName != fresh.hasCurrentName) {
			k.judgeAfter(ref, 0)
		}
	}
	k.replaceDropped(uid, old, fresh)
	for ref := range old.claims {
		if fresh.claims[ref] == "" {
			k.target(ref).claimers.Delete(uid)
			k.judgeAfter(ref, 0)
			k.dropIfUnused(ref)
		}
	}
	for _, n := range old.needs {
		k.dropIfUnused(n.ref)
	}
	if len(k.users) == 0 && len(old.needs)+len(old.claims) > 0 {
		k.users, k.byKey = map[types.UID]*user{}, map[client.ObjectKey]*user{} // a map does not shrink
	}
}

// target returns the entry of ref, which it makes if need be.
func (k *Keeper) target(ref ledger.Ref) *target {
	t := k.targets[ref]
	if t == nil {
		t = &target{namers: sets.New[types.UID](), claimers: sets.New[types.UID](), writing: make(chan struct{}, 1)}
		k.targets[ref] = t
	}
	return t
}

func (k *Keeper) dropIfUnused(ref ledger.Ref) {
	if t := k.targets[ref]; t != nil && len(t.namers)+len(t.claimers)+t.pins == 0 && t.isIdle() {
		if delete(k.targets, ref); len(k.targets) == 0 {
			k.targets = map[ledger.Ref]*target{}
		}
		k.opts.View.Forget(readerFor(ref))
	}
}

// usersInCache returns those that call for the hold, but no more than most.
func (k *Keeper) usersInCache(t *target, used *summary, most int) (users []*user) {
	for uid := range t.claimers {
		if u := k.users[uid]; u.keeps(used) {
			if users = append(users, u); len(users) == most {
				break
			}
		}
	}
	return users
}

// seesEveryUser reports whether the index holds every claim that any process can act on (step 13).
func (k *Keeper) seesEveryUser() bool {
	for _, broken := range k.opts.Informers.Broken() {
		k.sawBroken = k.sawBroken || broken.Type == k.opts.Kind.Type
	}
	return !k.sawBroken && len(k.unknown) == 0 && k.cachesAll() && k.opts.Records.CaughtUp()
}
