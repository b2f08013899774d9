package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/remote"
)

// This file finds the cluster of a set's children. All else in the package works on a site, and does not care which.

// site is the way to one cluster.
type site struct {
	source source
	client client.Writer
	reader client.Reader
}

func homeOf[T client.Object](req *ctrlkit.Request[T], parent child.Parent) site {
	reader := cmp.Or[client.Reader](req.Reader, req.Client)
	if pass := link.PassOf(req); pass != nil {
		return site{viewSource{pass.View(), parent}, req.Client, reader}
	}
	return site{serverSource{req.Client.RESTMapper(), reader, parent}, req.Client, reader}
}

// locate does the work in the cluster that Cluster names, provided that no children are left in another.
func (s Set[T]) locate(ctx context.Context, req *ctrlkit.Request[T], f family, deleting bool, do work) (ctrlkit.Action, error) {
	pass := link.PassOf(req)
	var l ledger.Ledger
	if pass != nil {
		l = pass.Ledger()
	}
	entry, isRecorded := l.Sets[s.Name]
	switch {
	case s.Cluster == nil && entry.Server == "", deleting && isRecorded && entry.Server == "":
		return s.callIn(ctx, req, f, nil, deleting, do)
	case deleting && pass != nil && (!isRecorded && !pass.IsLeaving() || isRecorded && l.Deletion == metav1.DeletePropagationOrphan):
		return ctrlkit.Done(), nil
	}
	config, server, err := s.clusterOf(ctx, req)
	action, isElsewhere := ctrlkit.Done(), err != nil
	if err == nil && isRecorded && entry.Server != server {
		err = s.move(ctx, req, f, config, entry.Server, server)
		isElsewhere = err != nil
	}
	if err == nil {
		action, err = s.callIn(ctx, req, f, config, deleting, do)
	}
	unreachable, isUnreachable := errors.AsType[*remote.Unreachable](err)
	if isElsewhere && isRecorded {
		server = entry.Server
	}
	switch leaving := deleting || f.Last; {
	case err == nil, pass == nil:
		return action, err
	case deleting && !isRecorded:
		return ctrlkit.Done(), nil // no child was made without its record, so this look was only for a ledger that has been lost
	case !isElsewhere && !isUnreachable && !apierrors.IsForbidden(err):
		return action, err // the annotation may be left from an outage, and must not excuse other failures
	case leaving && child.HasGivenUp(req.Object, server), f.Last && isElsewhere && !isRecorded && s.hasGivenUpAny(req, l):
		pass.Warn(ctx, "ChildrenGivenUp", f.LeftBehind(s.Name, server))
		return ctrlkit.Done(), nil
	case leaving && server != "", errors.Is(err, errMoved):
		err = f.OrGiveUp(err, server)
	}
	if isUnreachable {
		return ctrlkit.Done(), &ctrlkit.Failure{Err: err, Reason: "ClusterUnreachable", Transient: unreachable.MayPass}
	}
	return action, err
}

func (Set[T]) hasGivenUpAny(req *ctrlkit.Request[T], l ledger.Ledger) bool {
	for _, set := range l.Sets {
		if child.HasGivenUp(req.Object, set.Server) {
			return true
		}
	}
	return false
}

func (s Set[T]) clusterOf(ctx context.Context, req *ctrlkit.Request[T]) (config *rest.Config, server string, err error) {
	if s.Cluster != nil {
		config, err = s.Cluster(ctx, req)
	}
	if err == nil && config != nil {
		server, err = remote.ServerOf(config)
	}
	if err != nil {
		return nil, "", fmt.Errorf("find the cluster of set %q: %w", s.Name, err)
	}
	return config, server, nil
}

var errMoved = errors.New("name the first again, and desire nothing there before you move on, unless it is retained children that are left")

// move changes the server in the set's entry. That takes children at the new one, which then is the same
// cluster under another address; or none at the old, which only the parent's own cluster can still be asked.
func (s Set[T]) move(ctx context.Context, req *ctrlkit.Request[T], f family, config *rest.Config, from, to string) error {
	pass := link.PassOf(req)
	hasChildren := func(config *rest.Config) (found bool, err error) {
		_, err = s.callIn(ctx, req, f, config, true, func(_ context.Context, r *run) (ctrlkit.Action, error) {
			for key := range r.inventory.live {
				found = found || r.inventory.isMadeForSet(key)
			}
			return ctrlkit.Done(), nil
		})
		return found, err
	}
	isLeft, err := true, error(nil)
	if from == "" {
		isLeft, err = hasChildren(nil)
	}
	// What was once given up there would pass for the children of the cluster that the set has now.
	if isLeft && err == nil && !slices.Contains(pass.Ledger().Sets[s.Name].GivenUp, child.ClusterName(to)) {
		var isSame bool
		isSame, err = hasChildren(config)
		isLeft = !isSame
	}
	switch {
	case isLeft && child.HasGivenUp(req.Object, from):
		pass.Warn(ctx, "ChildrenGivenUp", f.LeftBehind(s.Name, from))
	case err != nil:
		return err
	case isLeft:
		return fmt.Errorf("set %q has children in the cluster %s, and now names the cluster %s, where they are not: %w", s.Name, child.ClusterName(from), child.ClusterName(to), errMoved)
	}
	return pass.EditLedger(ctx, req.Object, func(l *ledger.Ledger, _ bool) error {
		entry := l.Sets[s.Name]
		entry.Server, entry.GivenUp = to, slices.DeleteFunc(slices.Clone(entry.GivenUp), func(server string) bool { return server == child.ClusterName(to) })
		if isLeft {
			entry.GivenUp = append(entry.GivenUp, child.ClusterName(from))
		}
		l.PutSet(s.Name, entry)
		return nil
	})
}

// callIn does the work in the cluster of config, or with nil in the parent's.
func (s Set[T]) callIn(ctx context.Context, req *ctrlkit.Request[T], f family, config *rest.Config, deleting bool, do work) (action ctrlkit.Action, err error) {
	pass := link.PassOf(req)
	if config == nil {
		if pass != nil && s.Cluster != nil {
			pass.Clusters().Release(f.UID, s.Name)
		}
		return s.callAt(ctx, req, f, homeOf(req, f.Parent), deleting, do)
	}
	f.Server, _ = remote.ServerOf(config) // clusterOf has checked it
	if pass == nil {
		direct, err := client.New(config, client.Options{Scheme: req.Client.Scheme()})
		if err != nil {
			return ctrlkit.Done(), err
		}
		return s.callAt(ctx, req, f, site{serverSource{direct.RESTMapper(), direct, f.Parent}, direct, direct}, deleting, do)
	}
	connection, err := pass.Clusters().Lease(f.UID, s.Name, config)
	if err != nil {
		return ctrlkit.Done(), err
	}
	ctx, access, err := connection.Open(ctx, pass.View())
	if err != nil {
		return ctrlkit.Done(), err
	}
	defer func() {
		if lost := access.End(); lost != nil {
			action, err = ctrlkit.Done(), lost
		}
		if _, isRecorded := pass.Ledger().Sets[s.Name]; deleting && err == nil && !isRecorded && !pass.IsLeaving() {
			pass.Clusters().Release(f.UID, s.Name)
		}
	}()
	return s.callAt(ctx, req, f, site{viewSource{access.Visit, f.Parent}, access.Client, access.Visit.Server}, deleting, do)
}
