package uses

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// maxNamed bounds the objects that one message names.
const maxNamed = 5

// Visit is one pass's dealings with what its object uses. Until End, the object loses no claim in the index.
type Visit struct {
	keeper *Keeper
	uid    types.UID
	pinned map[ledger.Ref]*target
	// refused is the verdict of a step 2 that has failed. It stands for the rest of the pass.
	refused *Verdict
	// unheld holds what is named, but as an owner needs no claim.
	unheld map[ledger.Ref]bool
	// Versions holds the version of each object that the gate has looked at; "" if it is missing.
	Versions map[view.Ref]string
}

// Visit begins a pass's dealings.
func (k *Keeper) Visit(uid types.UID) *Visit {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.visited.Insert(uid)
	return &Visit{keeper: k, uid: uid, pinned: map[ledger.Ref]*target{}, unheld: map[ledger.Ref]bool{}, Versions: map[view.Ref]string{}}
}

// End ends them. disowned says that the object has no finalizer, and no erased ledger to be put back.
func (v *Visit) End(disowned bool) {
	k := v.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if u := k.users[v.uid]; disowned && u != nil && len(u.claims) > 0 {
		k.replace(v.uid, u, &user{})
	}
	k.visited.Delete(v.uid)
	k.sync(v.uid)
	for ref, t := range v.pinned {
		t.pins--
		k.dropIfUnused(ref)
	}
}

// Names lists what the object names, in order.
func (v *Visit) Names() (names []string) {
	v.keeper.mu.Lock()
	defer v.keeper.mu.Unlock()
	if u := v.keeper.users[v.uid]; u != nil {
		for _, n := range u.needs {
			names = append(names, n.ref.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Verdict is the answer of the gate. If Claims differ from the stored ones, the pass stores them
// and asks again. Otherwise it calls the function, unless there is a wait or an error.
type Verdict struct {
	Claims   []ledger.Claim
	WaitsFor string
	// Awaited has the objects that WaitsFor tells of.
	Awaited []ledger.Ref
	// Recheck is set where no event need end the wait.
	Recheck time.Duration
	Err     error
}

// Admits reports whether the function may run once Claims are stored.
func (v Verdict) Admits() bool {
	return v.WaitsFor == "" && v.Err == nil && !slices.ContainsFunc(v.Claims, func(c ledger.Claim) bool { return c.State == ledger.Pending })
}

// claims holds the state of each claim of one object.
type claims map[ledger.Ref]ledger.State

func (c claims) list() (list []ledger.Claim) {
	for ref, state := range c {
		list = append(list, ledger.Claim{Ref: ref, State: state})
	}
	return list
}

// withdraw ends the claims of an object that has to wait, but for those that it has had before.
func (c claims) withdraw(verdict Verdict) Verdict {
	maps.DeleteFunc(c, func(_ ledger.Ref, state ledger.State) bool { return state == ledger.Pending })
	verdict.Claims = c.list()
	return verdict
}

// Pass is the gate. stored are the claims of obj that a remover's list would find.
func (v *Visit) Pass(ctx context.Context, obj client.Object, stored []ledger.Claim) Verdict {
	has := claims{}
	for _, claim := range stored {
		has[claim.Ref] = claim.State
	}
	if v.refused != nil {
		return has.withdraw(*v.refused)
	}
	needs, err := v.pin(ctx, obj)
	if err != nil {
		return Verdict{Claims: stored, Err: err}
	}
	// First all are looked at, so that an object that has to wait holds nothing.
	unsure, verdict := v.look(ctx, obj, needs, has)
	if verdict.WaitsFor != "" || verdict.Err != nil {
		return has.withdraw(verdict)
	}
	wanted := claims{}
	for _, n := range unsure {
		wanted[n.ref] = ledger.Pending
	}
	maps.DeleteFunc(has, func(ref ledger.Ref, state ledger.State) bool { return state == ledger.Pending && wanted[ref] == "" })
	if maps.Copy(wanted, has); len(wanted) > len(has) {
		return Verdict{Claims: wanted.list()} // step 1
	}
	for _, n := range unsure {
		used, refused, err := v.keeper.secure(ctx, v.pinned[n.ref], n, has[n.ref])
		if err != nil {
			return Verdict{Claims: stored, Err: err}
		}
		if v.saw(n.ref, used); refused.why != "" {
			v.refused = &Verdict{WaitsFor: fmt.Sprintf("waiting for %s, which %s", n.ref, refused.why), Awaited: []ledger.Ref{n.ref}, Recheck: refused.recheck}
			return has.withdraw(*v.refused)
		}
		wanted[n.ref] = ledger.Held // step 3
	}
	return Verdict{Claims: wanted.list()}
}

func (v *Visit) pin(ctx context.Context, obj client.Object) ([]need, error) {
	k := v.keeper
	needs, err := k.needsOf(ctx, obj)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sync(v.uid) // step 11 needs the claims that this pass has stored in the index
	for _, n := range needs {
		if v.pinned[n.ref] == nil {
			v.pinned[n.ref] = k.target(n.ref)
			v.pinned[n.ref].pins++
		}
	}
	return needs, err
}

// look judges what obj names from the view, and returns what has yet to be secured.
func (v *Visit) look(ctx context.Context, obj client.Object, needs []need, has claims) (unsure []need, _ Verdict) {
	k, self := v.keeper, newUser(obj)
	var waits []string
	var awaited []ledger.Ref
	for _, n := range needs {
		used, err := v.find(ctx, obj, n.ref)
		if err != nil {
			return nil, Verdict{Err: err}
		}
		state := has[n.ref]
		refused := refuse(used, n.condition, state)
		v.unheld[n.ref] = used != nil && !self.keeps(used)
		switch {
		case v.unheld[n.ref] && used.leaving && object.HasFinalizer(obj, k.opts.Finalizers...):
		case refused.why != "":
			waits, awaited = append(waits, fmt.Sprintf("%s, which %s", n.ref, refused.why)), append(awaited, n.ref)
		case v.unheld[n.ref], state == ledger.Held && used.held:
		default:
			// Asked again once the claim is stored, so that of two who begin at once, one sees the other.
			if state == "" || state == ledger.Pending {
				if err := k.checkNoCycle(ledger.RefTo(k.opts.Kind.GVK.GroupKind(), obj), n.ref, used); err != nil {
					return nil, Verdict{Err: err}
				}
			}
			unsure = append(unsure, n)
		}
	}
	if slices.Sort(waits); len(waits) > 0 {
		waits = slices.Compact(waits)
		return nil, Verdict{WaitsFor: "waiting for " + listSome(waits, len(waits), "; "), Awaited: awaited}
	}
	return unsure, Verdict{}
}

// find returns what the view has of ref, or an error if obj can never use it.
func (v *Visit) find(ctx context.Context, obj client.Object, ref ledger.Ref) (*summary, error) {
	switch {
	case !ref.IsValid():
		return nil, reconcile.TerminalError(fmt.Errorf("the Keys of Uses name a %s by %q: leave an empty or invalid name out", ref.GroupKind().Kind, ref.Name))
	case !v.keeper.Counts(ref):
		return nil, reconcile.TerminalError(fmt.Errorf("the Keys of Uses name %s with no namespace: give one, as this object has none", ref))
	}
	used, err := v.keeper.current(ctx, ref)
	if err != nil {
		return nil, fmt.Errorf("look for %s: %w", ref, err)
	}
	if v.saw(ref, used); used != nil && (used.UID == obj.GetUID() || ownedBy(used, obj.GetUID())) {
		return nil, reconcile.TerminalError(fmt.Errorf("it cannot use %s, which is itself or which it owns: neither could be deleted first", ref))
	}
	return used, nil
}

func (v *Visit) saw(ref ledger.Ref, used *summary) {
	version := ""
	if used != nil {
		version = used.ResourceVersion
	}
	v.Versions[v.keeper.viewRef(ref)] = version
}

// Needed returns those of the claims that any of the copies of the object calls for.
func (v *Visit) Needed(ctx context.Context, stored []ledger.Claim, copies ...client.Object) ([]ledger.Claim, error) {
	named := map[ledger.Ref]bool{}
	for _, obj := range copies {
		needs, err := v.keeper.needsOf(ctx, obj)
		if err != nil {
			return nil, err
		}
		for _, n := range needs {
			named[n.ref] = !v.unheld[n.ref]
		}
	}
	return slices.DeleteFunc(slices.Clone(stored), func(c ledger.Claim) bool { return !named[c.Ref] }), nil
}

func listSome(names []string, total int, separator string) string {
	text := strings.Join(names[:min(len(names), maxNamed)], separator)
	if total > maxNamed {
		text += fmt.Sprintf("%sand %d more", separator, total-maxNamed)
	}
	return text
}
