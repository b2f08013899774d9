package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/remote"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// This file does for sets of children what no set can do itself: it records them in the write that adds the
// finalizer, and cleans up after those that the code no longer has.

// recordSets adds what is known of the sets at start. A set whose name is taken says so itself.
func (p *pass[T]) recordSets(l *ledger.Ledger) {
	for name, kinds := range p.engine.setting.Sets {
		if set := l.Sets[name].With(kinds...); !set.Equal(l.Sets[name]) && p.engine.book.CheckSetName(p.object, name) == nil {
			l.PutSet(name, set)
		}
	}
}

// searches is how often a search may fail before the object goes on: the API that fails may be none of its business.
const searches = 3

// findSets begins the entries of a leaving object that has lost its ledger, from its children's own marks. No Desired is
// asked any more, so nothing else could tell their kinds. A set that was not known at start may be another controller's.
func (p *pass[T]) findSets(ctx context.Context, l *ledger.Ledger) error {
	found, err := p.asParent("").Search(ctx, &p.others)
	if err != nil && p.turn.Attempt < searches {
		p.ledger = nil // or the next pass would take it for the last copy of a whole one
		return fmt.Errorf("look for the children of an object that has no ledger: %w", err)
	}
	for name := range p.engine.setting.Sets {
		if p.engine.book.CheckSetName(p.object, name) == nil {
			l.PutSet(name, found[name])
		}
		delete(found, name)
	}
	if p.recordSets(l); err != nil || len(found) > 0 || len(l.Sets) < len(p.engine.setting.Sets) {
		p.Warn(ctx, "ChildrenUnknown", "It has no ledger, so children of a former set, in another cluster or of an API that fails may be left; they have the label "+child.UIDLabel+"="+string(p.turn.UID))
	}
	return nil
}

// uncalledSets returns the recorded sets that have not been called in this pass, and that no other controller has.
func (p *pass[T]) uncalledSets() ledger.Ledger {
	l, called := p.Ledger(), object.Recall[child.Called](&p.scratch)
	maps.DeleteFunc(l.Sets, func(name string, _ ledger.Set) bool {
		return called[name] || p.engine.book.CheckSetName(p.object, name) != nil
	})
	return l
}

func serversOf(l ledger.Ledger) (servers []string) {
	for _, set := range l.Sets {
		servers = append(servers, set.Server)
	}
	slices.Sort(servers)
	return slices.Compact(servers)
}

var errNoConnection = errors.New("no set of this release connects to it: bring the set back until its teardown is done")

// withChildren calls use with the children of some sets in one cluster. A ledger is no ground for connecting to one, so
// that takes a connection which a set in the code has made for this object.
func (p *pass[T]) withChildren(ctx context.Context, l ledger.Ledger, server string, use func(context.Context, child.Cluster) error) (err error) {
	c := child.Cluster{Parent: p.asParent(server), Visit: &p.others}
	c.Writer = apply.Writer{Client: &telemetry.Client{Client: p.engine.mgr.GetClient()}, Manager: "ctrlkit.dev/children"}
	if server != "" {
		connection := p.engine.clusters.Leased(p.turn.UID, server)
		if connection == nil {
			return errNoConnection
		}
		var access remote.Access
		if ctx, access, err = connection.Open(ctx, &p.others); err != nil {
			return err
		}
		defer func() { err = cmp.Or(access.End(), err) }()
		c.Visit, c.Writer.Client = access.Visit, access.Client
	}
	c.Writer.Reader = c.Visit.Server
	if c.Children, c.Forbidden, err = c.Recorded(ctx, c.Visit, l.SetsAt(server)); err != nil {
		return err
	}
	return use(ctx, c)
}

func (p *pass[T]) asParent(server string) child.Parent {
	return child.Parent{Kind: p.engine.kind.GVK, Key: client.ObjectKeyFromObject(p.object), UID: p.turn.UID, RestoredFrom: p.Ledger().RestoredFrom, Server: server}
}

// forgetEmptySets follows a CreateOrUpdate that is done. It ends the entries of sets that have left the code and have no child.
func (p *pass[T]) forgetEmptySets(ctx context.Context) error {
	former, empty := p.uncalledSets(), map[string]ledger.Set{}
	maps.DeleteFunc(former.Sets, func(name string, _ ledger.Set) bool { return p.engine.setting.Sets[name] != nil })
	if len(former.Sets) == 0 || object.Recall[object.Arrived](p.record) {
		return nil
	}
	for _, server := range serversOf(former) {
		// After an error the entries stay, and the parent's deletion reports it.
		err := p.withChildren(ctx, former, server, func(_ context.Context, c child.Cluster) error {
			for name, set := range former.SetsAt(server) {
				if c.Forbidden == nil && !slices.ContainsFunc(c.Children, func(found child.Found) bool { return found.Set == name }) {
					empty[name] = set
				}
			}
			return nil
		})
		if errors.Is(err, errNoConnection) {
			p.Warn(ctx, "ChildrenUnknown", fmt.Sprintf("A set that has left the code has children in the cluster at %s, and %v", server, err))
		}
	}
	if len(empty) == 0 {
		return nil
	}
	return p.EditLedger(ctx, p.req.Object, func(l *ledger.Ledger, _ bool) error {
		maps.DeleteFunc(l.Sets, func(name string, set ledger.Set) bool { return set.Equal(empty[name]) })
		return nil
	})
}

// sweepFormerSets follows a Delete that is done. It removes the recorded children of the sets that have had no Delete.
func (p *pass[T]) sweepFormerSets(ctx context.Context) (Action, error) {
	former, keep := p.uncalledSets(), false
	if len(former.Sets) == 0 {
		return Done(), nil
	}
	err := p.withChildren(ctx, p.Ledger(), "", func(_ context.Context, c child.Cluster) error {
		keep = object.Terminating(p.object) && c.MayBeOrphaned(former.Deletion, c.Children)
		return nil
	})
	var waits []string
	for _, server := range serversOf(former) {
		if err != nil || server != "" && former.Deletion == metav1.DeletePropagationOrphan {
			continue
		}
		err = p.withChildren(ctx, former, server, func(ctx context.Context, c child.Cluster) error {
			going, kept, err := c.Sweep(ctx, keep)
			if waits = append(waits, going...); server != "" {
				err = errors.Join(err, c.Forbidden)
			} else if c.Forbidden != nil {
				p.Warn(ctx, "ChildrenUnknown", "Children of a former set may be left: "+c.Forbidden.Error())
			}
			if len(kept) > 0 && former.Deletion != metav1.DeletePropagationOrphan {
				p.Warn(ctx, "ChildrenKept", "Kept, as their set has left the code and no Retain says that they may go: "+child.Few(kept))
			}
			return err
		})
		if err == nil || server == "" {
			continue
		}
		sets := slices.Sorted(maps.Keys(former.SetsAt(server)))
		err = p.asParent(server).OrGiveUp(fmt.Errorf("set %q has left the code, and has children in the cluster at %s: %w", sets[0], server, err), server)
		if child.HasGivenUp(p.object, server) {
			p.Warn(ctx, "ChildrenGivenUp", p.asParent(server).LeftBehind(strings.Join(sets, ", "), server))
			err = nil
		}
	}
	if len(waits) > 0 {
		return Pending(child.Few(waits), sweepAgain), err
	}
	return Done(), err
}

// sweepAgain is for a child that bears the UID from before a restore, and so wakes nobody.
const sweepAgain = 5 * time.Second

// Warn implements link.Pass.
func (p *pass[T]) Warn(ctx context.Context, reason, message string) {
	var news bool
	object.Remember(p.record, func(said *warnings) {
		news, *said = !(*said)[message], object.With(*said, message, true)
	})
	if news {
		logr.FromContextOrDiscard(ctx).Info(message, "reason", reason)
		p.engine.recorder.Eventf(p.object, nil, corev1.EventTypeWarning, reason, p.path(), "%s", message)
	}
}

// warnings holds what Warn has said of an object.
type warnings map[string]bool
