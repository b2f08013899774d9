package ctrlkit

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlkit/ctrlkit/internal/informers"
)

// connect leads every event to the schedule for as long as ctx lasts. It waits
// for the caches until startUp ends.
func (e *engine[T]) connect(ctx, startUp context.Context) error {
	mapping, err := informers.Mapping(e.pool.Mapper, e.kind.GroupVersionKind)
	if err != nil {
		return err
	}
	e.namespaced = mapping.Scope.Name() == meta.RESTScopeNameNamespace
	if err := e.discoverStatus(startUp); err != nil {
		return err
	}
	err = e.listen(startUp, e.kind.new(), func(event informers.Event) {
		if event.New == nil {
			e.schedule.Forget(event.Old.GetUID())
		} else {
			e.schedule.Observe(event.New, event.Initial)
		}
	})
	if err != nil {
		return err
	}
	for i, watch := range e.cfg.Watches {
		if watch.source == nil {
			err = e.listen(startUp, watch.kind, func(event informers.Event) { watch.handle(ctx, event, e.mgr.GetCache(), e.schedule) })
		} else if err = watch.source.Start(ctx, e.schedule.Inlet(e.cfg.Backoff.Min)); err == nil {
			if syncing, ok := watch.source.(source.SyncingSource); ok {
				err = syncing.WaitForSync(startUp)
			}
		}
		if err != nil {
			return fmt.Errorf("start Watches[%d]: %w", i, err)
		}
	}
	return nil
}

func (e *engine[T]) listen(ctx context.Context, kind client.Object, handle func(informers.Event)) error {
	informer, err := e.mgr.GetCache().GetInformer(ctx, kind, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	registration, err := informer.AddEventHandler(informers.Handler(handle))
	if err != nil {
		return err
	}
	select {
	case <-registration.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the cache of %T did not sync: check list and watch access, and that every object decodes: %w", kind, ctx.Err())
	}
}

// discoverStatus finds out whether the kind has a status subresource, which
// would otherwise take a wasted write.
func (e *engine[T]) discoverStatus(ctx context.Context) error {
	mapping, err := informers.Mapping(e.pool.Mapper, e.kind.GroupVersionKind)
	if err != nil {
		return err
	}
	server, err := discovery.NewDiscoveryClientForConfigAndClient(e.mgr.GetConfig(), e.mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	served, err := server.ServerResourcesForGroupVersionWithContext(ctx, e.kind.GroupVersion().String())
	if err != nil {
		return fmt.Errorf("discover %s: %w", mapping.Resource.GroupResource(), err)
	}
	e.statusSubresource.Store(slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool {
		return r.Name == mapping.Resource.Resource+"/status"
	}))
	return nil
}

// catchUp compares the cache with the server before the first pass: a standby's
// may lack the last writes of the leader before it.
func (e *engine[T]) catchUp(ctx context.Context) {
	versions := map[types.UID]string{}
	var horizon string
	list := func(namespaces ...string) (err error) {
		for _, namespace := range namespaces {
			opts := []client.ListOption{client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: e.cfg.Selector}}
			horizon, err = eachMetadata(ctx, e.reader, e.kind.GroupVersionKind, opts, func(obj *metav1.PartialObjectMetadata) {
				versions[obj.UID] = obj.ResourceVersion
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	scope := []string{metav1.NamespaceAll}
	if e.namespaced && len(e.cfg.Namespaces) > 0 {
		scope = e.cfg.Namespaces
	}
	err := list(scope...)
	if apierrors.IsForbidden(err) { // under Register the manager's namespaces are unknown
		inUse := sets.New[string]()
		for _, obj := range e.schedule.Objects() {
			inUse.Insert(obj.GetNamespace())
		}
		err = list(inUse.UnsortedList()...)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		e.log.Info("Cannot compare the cache with the server; first passes will read their objects", "reason", err.Error())
	}
	e.schedule.CatchUp(versions, horizon)
}
