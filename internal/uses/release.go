package uses

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

const (
	// A hold that stays for users whom no event here tells of is judged again after
	// recheckLive, or after recheckLeaving if its object is waiting to go.
	recheckLive    = 10 * time.Minute
	recheckLeaving = 30 * time.Second
	// retryMin and retryMax bound the delay after a failure.
	retryMin, retryMax = 100 * time.Millisecond, 30 * time.Second
	requestTimeout     = time.Minute
)

// Run adds and removes holds until ctx ends. Only the leader runs it.
func (k *Keeper) Run(ctx context.Context) {
	failures := 0
	for {
		refs, next := k.takeDue()
		if len(refs) == 0 {
			select {
			case <-ctx.Done():
				return
			case <-k.poke:
			case <-next:
			}
			continue
		}
		failed, err := k.judge(ctx, refs)
		if ctx.Err() != nil {
			return
		}
		if len(failed) == 0 {
			failures = 0
			continue
		}
		delay := backoff.Range{Min: retryMin, Max: retryMax}.After(failures)
		k.opts.Log.Error(err, "Cannot add or remove a hold; trying again", "after", delay)
		k.later(delay, failed...)
		failures++
	}
}

func (k *Keeper) later(delay time.Duration, refs ...view.Ref) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, ref := range refs {
		k.schedule(ref, delay)
	}
}

// takeDue returns what is due, or else a channel that fires when something will be.
func (k *Keeper) takeDue() (refs []view.Ref, next <-chan time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, first := time.Now(), time.Time{}
	for ref, at := range k.due {
		if !at.After(now) {
			refs = append(refs, ref)
			delete(k.due, ref)
		} else if first.IsZero() || at.Before(first) {
			first = at
		}
	}
	if !first.IsZero() {
		next = time.After(first.Sub(now))
	}
	slices.SortFunc(refs, func(a, b view.Ref) int { return strings.Compare(a.String(), b.String()) })
	return refs, next
}

// candidate is a held object that has no user in the cache.
type candidate struct {
	ref  view.Ref
	used *summary
	// target is its entry, with the count of arrivals when it was judged.
	target   *target
	arrivals int
}

// judge gives each of refs the hold that its users call for. All removals share one list.
func (k *Keeper) judge(ctx context.Context, refs []view.Ref) (failed []view.Ref, err error) {
	note := func(ref view.Ref, failure error) {
		if errors.Is(failure, errChanged) {
			k.later(retryMin, ref)
		} else if failure != nil {
			failed, err = append(failed, ref), fmt.Errorf("%s: %w", ref.Name(), failure)
		}
	}
	var candidates []candidate
	for _, ref := range refs {
		t := k.pinForJudging(ref)
		defer k.unpinAfterJudging(ref, t)
		c, failure := k.judgeFromCache(ctx, ref, t)
		note(ref, failure)
		if c != nil {
			candidates = append(candidates, *c)
		}
	}
	if len(candidates) == 0 {
		return failed, err
	}
	elsewhere, listErr := k.usersBeyondTheCache(ctx, candidates)
	for _, c := range candidates {
		switch users := elsewhere[c.ref]; {
		case listErr != nil:
			k.explain(c.used, "it is unknown whether anything uses it: "+listErr.Error())
			note(c.ref, listErr)
		case len(users) > 0:
			k.explainUsers(c.ref, c.used, users)
			k.later(recheckLive, c.ref)
		default:
			note(c.ref, k.release(ctx, c))
		}
	}
	return failed, err
}

func (k *Keeper) pinForJudging(ref view.Ref) *target {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.target(ref)
	t.pins++
	return t
}

func (k *Keeper) unpinAfterJudging(ref view.Ref, t *target) {
	k.mu.Lock()
	defer k.mu.Unlock()
	t.pins--
	if t.judgeAgain && t.pins == 0 {
		t.judgeAgain = false
		k.schedule(ref, 0)
	}
	k.dropIfUnused(ref)
}

// judgeFromCache puts a missing hold back, and returns a candidate if one may have to go.
func (k *Keeper) judgeFromCache(ctx context.Context, ref view.Ref, t *target) (*candidate, error) {
	if ref.Key.Name == "" || ref.Key.Namespace == "" && k.namespaced[ref.Kind] {
		return nil, nil // the gate reports such a key
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	unlock, err := t.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	used, err := k.current(ctx, ref)
	if used == nil {
		return nil, err
	}
	k.mu.Lock()
	users, total := k.usersOf(t, used), len(t.users)
	mayBeOff := t.doubted == used.ResourceVersion || !object.HasFinalizer(used, k.holds[0])
	c, inAPass := &candidate{ref: ref, used: used, target: t, arrivals: t.arrivals}, t.pins > 1
	t.judgeAgain = t.judgeAgain || inAPass && len(users) == 0 && k.isHeld(used)
	k.mu.Unlock()

	switch {
	case len(users) > 0 && mayBeOff && !object.Terminating(used):
		return nil, k.setHeld(ctx, ref, used, true) // which also replaces a former name
	case len(users) > 0 && k.isHeld(used):
		k.explainSome(ref, used, users, total)
	case k.isHeld(used) && !inAPass:
		return c, nil
	}
	return nil, nil
}

// usersOf names a few of the users that call for the hold, so that its cost does not grow with their number.
func (k *Keeper) usersOf(t *target, used *summary) (names []string) {
	for uid := range t.users {
		if user := k.namers[uid]; user.keeps(uid, used) {
			names = append(names, object.Name(user.key))
		}
		if len(names) == 4*maxNamed {
			break
		}
	}
	return names
}

func (k *Keeper) explainUsers(ref view.Ref, used *summary, users []string) {
	k.explainSome(ref, used, users, len(users))
}

// explainSome says who holds an object that is waiting to go, now and from time to time.
func (k *Keeper) explainSome(ref view.Ref, used *summary, users []string, total int) {
	slices.Sort(users)
	if k.explain(used, "it is used by "+k.opts.Kind.GVK.Kind+" "+listSome(users, total, ", ")) {
		k.later(recheckLeaving, ref)
	}
}

func (k *Keeper) explain(used *summary, why string) (isWaiting bool) {
	if !object.Terminating(used) && !slices.Contains(slices.Collect(maps.Values(used.Annotations)), conditionInUse) {
		return false
	}
	k.opts.Log.Info("Holding an object that is being deleted", "kind", used.Kind, "object", object.Name(client.ObjectKeyFromObject(used)), "why", why)
	k.opts.Recorder.Eventf(used, nil, corev1.EventTypeWarning, conditionInUse, "Hold", "Held by the finalizer %s: %s", k.holds[0], why)
	return true
}

// release removes a hold, unless anyone has come since it was judged.
func (k *Keeper) release(ctx context.Context, c candidate) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	unlock, err := c.target.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	k.mu.Lock()
	undisturbed := c.target.arrivals == c.arrivals
	k.mu.Unlock()
	if !undisturbed {
		return errChanged
	}
	return k.setHeld(ctx, c.ref, c.used, false)
}

// usersBeyondTheCache names the users of the candidates that the cache does not show.
func (k *Keeper) usersBeyondTheCache(ctx context.Context, candidates []candidate) (map[view.Ref][]string, error) {
	k.mu.Lock()
	unknown, sawBroken := len(k.unknown), k.sawBroken
	k.sawBroken = false
	k.mu.Unlock()
	for _, broken := range k.opts.Informers.Broken() {
		if broken.Type == k.opts.Kind.Type && object.HasFinalizer(broken.Meta, k.opts.Finalizers...) {
			k.NoteBroken()
			return nil, broken.Err
		}
	}
	if unknown > 0 {
		return nil, errors.New("the Keys of Uses panic for an object")
	}
	scopes := k.opts.Informers.Scopes(k.opts.Kind)
	if !sawBroken && slices.Equal(scopes, []view.Scope{{}}) && k.opts.Records.CaughtUp() {
		return nil, nil
	}

	wanted := map[view.Ref]*summary{}
	for _, c := range candidates {
		wanted[c.ref] = c.used
	}
	users := map[view.Ref][]string{}
	err := view.Everywhere(func() []string { return k.visibleNamespaces(candidates) }, func(namespace string) error {
		return k.listUsers(ctx, namespace, wanted, users)
	})
	if err != nil && sawBroken {
		k.NoteBroken()
	}
	return users, err
}

// visibleNamespaces are those in which a controller that may not list all can have users.
func (k *Keeper) visibleNamespaces(candidates []candidate) []string {
	if len(k.namespaces) > 0 {
		return k.namespaces
	}
	namespaces := sets.New[string]()
	for _, obj := range k.opts.Records.Objects() {
		namespaces.Insert(obj.GetNamespace())
	}
	for _, c := range candidates {
		namespaces.Insert(c.ref.Key.Namespace)
	}
	return sets.List(namespaces.Delete(""))
}

// listUsers adds to users those of the wanted objects that the server has in a namespace.
func (k *Keeper) listUsers(ctx context.Context, namespace string, wanted map[view.Ref]*summary, users map[view.Ref][]string) error {
	gvk := k.opts.Kind.GVK
	for next := ""; ; {
		page := &unstructured.UnstructuredList{}
		page.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := k.opts.Reader.List(limited, page, client.InNamespace(namespace), client.Limit(500), client.Continue(next))
		cancel()
		if err != nil {
			return fmt.Errorf("list %s: %w", gvk.Kind, err)
		}
		for i := range page.Items {
			if err := k.addUser(&page.Items[i], wanted, users); err != nil && k.mayConcern(page.Items[i].GetNamespace(), wanted) {
				return fmt.Errorf("%s %s: %w", gvk.Kind, object.Name(client.ObjectKeyFromObject(&page.Items[i])), err)
			}
		}
		if next = page.GetContinue(); next == "" {
			return nil
		}
	}
}

// mayConcern reports whether an object that cannot be read counts as a possible user. One
// broken object of another installation must not keep every hold of this one.
func (k *Keeper) mayConcern(namespace string, wanted map[view.Ref]*summary) bool {
	for ref := range wanted {
		if ref.Key.Namespace == namespace || ref.Key.Namespace == "" {
			return true
		}
	}
	return len(k.namespaces) == 0 || namespace == "" || slices.Contains(k.namespaces, namespace)
}

func (k *Keeper) addUser(raw *unstructured.Unstructured, wanted map[view.Ref]*summary, users map[view.Ref][]string) error {
	if !object.HasFinalizer(raw, k.opts.Finalizers...) {
		return nil
	}
	obj, err := k.opts.Kind.Decode(raw.Object)
	if err != nil {
		return errors.New("it does not decode")
	}
	user, err := k.namerOf(obj)
	if err != nil {
		return err
	}
	for _, n := range user.needs {
		if used := wanted[n.ref]; used != nil && user.keeps(raw.GetUID(), used) {
			users[n.ref] = append(users[n.ref], object.Name(user.key))
		}
	}
	return nil
}
