// Package uses keeps what an object needs alive for as long as it needs it. A user is an object whose
// ledger claims the used one, and the hold is one finalizer on that, however many users share it.
//
// The gate is what a user passes before CreateOrUpdate, and the keeper takes a hold off once no claim is
// left. The numbered steps in the comments are those of "Holds" in hack/models/README.md.
package uses

import (
	"context"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/limiter"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Use is one entry of Config.Uses.
type Use struct {
	Kind schema.GroupVersionKind
	// HasConditions is set if objects of the kind can have any.
	HasConditions bool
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
	Limiter  *limiter.Limiter
	// Contested reports that the limiter has begun to slow the writes to a used object.
	Contested func(ctx context.Context, about client.Object, report limiter.Report)
	// Wake asks for a pass of an object that names one which has changed.
	Wake func(user types.UID, changed view.Ref, event view.Event)
	// Judged asks for a pass of an object when there is news of a hold that it has dropped.
	Judged func(user types.UID)
}

// Keeper looks after the holds of one controller.
type Keeper struct {
	opts Options
	book ledger.Book
	// holds are the names of our hold, the current one first.
	holds []string
	// kinds holds the used kinds by the Kind of a ledger.Ref.
	kinds map[string]*usedKind
	// namespaces is set by Watch. Without any, all are watched if that is allowed.
	namespaces []string
	census     census

	mu sync.Mutex
	// users holds each object of the controller that names or claims anything.
	users   map[types.UID]*user
	byKey   map[client.ObjectKey]*user
	targets map[ledger.Ref]*target
	// visited holds the objects that are in a pass.
	visited sets.Set[types.UID]
	// unknown holds the users that have no ledger, and whose Keys panics.
	unknown sets.Set[types.UID]
	// sawBroken is set for good once an object has not decoded, as the index then lacks its claims.
	sawBroken bool
	schedule
}

// usedKind sums up the entries of Config.Uses for one kind.
type usedKind struct {
	gvk           schema.GroupVersionKind
	conditions    []string
	hasConditions bool
	// isClaimed is set if any entry has Keys. Otherwise no claim on the kind counts.
	isClaimed bool
	// namespaced is set by Resolve, and seenEverywhere by Watch.
	namespaced, seenEverywhere bool
}

// New returns a keeper. It sends no request.
func New(opts Options) *Keeper {
	k := &Keeper{
		opts: opts, book: ledger.NewBook(opts.Kind.GVK.GroupKind(), opts.Finalizers), holds: HoldNames(opts.Kind.GVK.GroupKind(), opts.Finalizers),
		kinds: map[string]*usedKind{}, users: map[types.UID]*user{}, byKey: map[client.ObjectKey]*user{}, targets: map[ledger.Ref]*target{},
		visited: sets.New[types.UID](), unknown: sets.New[types.UID](),
		schedule: schedule{backlog: map[ledger.Ref]*summary{}, lanes: map[string]*lane{}},
	}
	for _, use := range opts.Uses {
		name := use.Kind.GroupKind().String()
		if k.kinds[name] == nil {
			k.kinds[name] = &usedKind{gvk: use.Kind}
		}
		kind := k.kinds[name]
		kind.isClaimed = kind.isClaimed || use.Keys != nil
		kind.hasConditions = kind.hasConditions || use.HasConditions || use.Condition != ""
		if use.Condition != "" {
			kind.conditions = append(kind.conditions, use.Condition)
		}
	}
	return k
}

// Counts reports whether the code can still call for a claim on ref. k may be nil.
func (k *Keeper) Counts(ref ledger.Ref) bool {
	if k == nil || k.kinds[ref.Kind] == nil {
		return false
	}
	kind := k.kinds[ref.Kind]
	return kind.isClaimed && kind.namespaced == (ref.Namespace != "") && ref.IsValid()
}

func (k *Keeper) viewRef(ref ledger.Ref) view.Ref {
	return view.Ref{Kind: k.kinds[ref.Kind].gvk, Key: ref.Key()}
}
