package uses

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// census lists the users from the server. Those who ask while one list runs share the next.
type census struct {
	mu sync.Mutex
	// next is the round that has not begun, and listing is set while a goroutine works on rounds.
	next    *round
	listing bool
	// missingSince is when the users' kind was first found to be served at no version. That goroutine has it to itself.
	missingSince time.Time
}

// round is one list.
type round struct {
	// users has an entry for each object that is asked about.
	users map[ledger.Ref][]*user
	// doubts holds, by namespace, why an object there may use anything.
	doubts map[string]error
	err    error
	done   chan struct{}
}

// uninstallPatience is how long a kind must be served at no version before its objects count as gone.
// An API server that has just started does not know the CRDs yet.
const uninstallPatience = 20 * time.Second

// usersOnServer returns the users that keep the hold on ref, from a list that begins after the call.
func (k *Keeper) usersOnServer(ctx context.Context, ref ledger.Ref, used *summary) ([]*user, error) {
	if !k.kinds[ref.Kind].isClaimed {
		return nil, nil
	}
	c := &k.census
	c.mu.Lock()
	if c.next == nil {
		c.next = &round{users: map[ledger.Ref][]*user{}, doubts: map[string]error{}, done: make(chan struct{})}
	}
	r := c.next
	if r.users[ref] = nil; !c.listing {
		c.listing = true
		k.running.Go(func() { k.takeCensuses(ctx) })
	}
	c.mu.Unlock()
	<-r.done
	if r.err != nil {
		return nil, r.err
	}
	users := slices.DeleteFunc(slices.Clone(r.users[ref]), func(u *user) bool { return !u.keeps(used) })
	for namespace, doubt := range r.doubts {
		// One broken object of another installation must not keep every hold of this one.
		if len(users) == 0 && (len(k.namespaces) == 0 || namespace == "" || ref.Namespace == "" || ref.Namespace == namespace || slices.Contains(k.namespaces, namespace)) {
			return nil, doubt
		}
	}
	return users, nil
}

func (k *Keeper) takeCensuses(ctx context.Context) {
	for c := &k.census; ; {
		c.mu.Lock()
		r := c.next
		c.next, c.listing = nil, r != nil
		c.mu.Unlock()
		if r == nil {
			return
		}
		err := view.Everywhere(func() []string { return k.visibleNamespaces(r) }, func(namespace string) error { return k.listUsers(ctx, namespace, r) })
		r.err = k.unlessUninstalled(ctx, err)
		close(r.done)
	}
}

// unlessUninstalled returns the error of a list, or nil if it has failed because no user can exist.
func (k *Keeper) unlessUninstalled(ctx context.Context, err error) error {
	since := k.census.missingSince
	k.census.missingSince = time.Time{}
	if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
		return err
	}
	if versions, askErr := k.opts.View.Kinds.ServedAt(ctx, k.opts.Kind.GVK.GroupKind()); askErr != nil || len(versions) > 0 {
		return errors.Join(err, askErr)
	}
	if since.IsZero() {
		since = time.Now()
	}
	// A stop has no time to wait, and nobody may come after it.
	if k.census.missingSince = since; time.Since(since) < uninstallPatience && !k.isStopping() {
		return err
	}
	return nil
}

// visibleNamespaces are those in which a controller that may not list all can have users.
func (k *Keeper) visibleNamespaces(r *round) []string {
	if len(k.namespaces) > 0 {
		return k.namespaces
	}
	namespaces := sets.New[string]()
	for _, obj := range k.opts.Records.Objects() {
		namespaces.Insert(obj.GetNamespace())
	}
	for ref := range r.users {
		namespaces.Insert(ref.Namespace)
	}
	return namespaces.UnsortedList()
}

// listUsers adds the users that the server has in a namespace. Their metadata tells, unless one has no ledger.
func (k *Keeper) listUsers(ctx context.Context, namespace string, r *round) error {
	unledgered := sets.New[client.ObjectKey]()
	for page, err := range view.MetadataPages(ctx, k.opts.Reader, k.opts.Kind.GVK, client.InNamespace(namespace)) {
		if err != nil {
			return err
		}
		for i := range page.Items {
			if !k.addByLedger(&page.Items[i], r) {
				unledgered.Insert(client.ObjectKeyFromObject(&page.Items[i]))
			}
		}
	}
	gvk := k.opts.Kind.GVK
	for next := ""; len(unledgered) > 0; {
		page := &unstructured.UnstructuredList{}
		page.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := k.opts.Reader.List(limited, page, client.InNamespace(namespace), client.Limit(500), client.Continue(next))
		cancel()
		if err != nil {
			return fmt.Errorf("list %s: %w", gvk.Kind, err)
		}
		for i := range page.Items {
			if raw := &page.Items[i]; unledgered.Has(client.ObjectKeyFromObject(raw)) && !k.addByLedger(raw, r) {
				k.addByKeys(raw, r)
			}
		}
		if next = page.GetContinue(); next == "" {
			break
		}
	}
	return nil
}

// addByLedger reports whether the metadata of obj tells what it uses.
func (k *Keeper) addByLedger(obj client.Object, r *round) (tells bool) {
	l, found, err := k.book.Read(obj)
	if mayUse(obj, k.opts.Finalizers) {
		r.add(obj, l.Uses)
	}
	return found || !mayUse(obj, k.opts.Finalizers) || err == nil && !object.HasFinalizer(obj, k.opts.Finalizers...)
}

func (k *Keeper) addByKeys(raw *unstructured.Unstructured, r *round) {
	var claims []ledger.Claim
	obj, err := k.opts.Kind.Decode(raw.Object)
	if err != nil {
		err = errors.New("it does not decode")
	} else {
		claims, err = k.Carried(context.Background(), obj)
	}
	if r.add(raw, claims); err != nil {
		r.doubts[raw.GetNamespace()] = fmt.Errorf("%s %s: %w", raw.GetKind(), object.Name(client.ObjectKeyFromObject(raw)), err)
	}
}

func (r *round) add(obj client.Object, claims []ledger.Claim) {
	for _, claim := range claims {
		if users, asked := r.users[claim.Ref]; asked {
			r.users[claim.Ref] = append(users, newUser(obj))
		}
	}
}
