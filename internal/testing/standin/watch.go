package standin

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// news is a change to one object, or else a whole list.
type news struct {
	changed client.Object
	gone    bool

	kind    kind
	version string
	all     []client.Object
}

type inbox struct {
	mu     sync.Mutex
	news   []news
	filled chan struct{}
}

func (in *inbox) add(n news) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.news = append(in.news, n); len(in.news) == 1 {
		in.filled <- struct{}{}
	}
}

func (in *inbox) take() []news {
	in.mu.Lock()
	defer in.mu.Unlock()
	select {
	case <-in.filled:
	default:
	}
	taken := in.news
	in.news = nil
	return taken
}

// follow lists and watches a kind until the context ends. A new list makes up for any error.
func (w *world) follow(ctx context.Context, k kind) {
	for w.listAndWatch(ctx, k); pause(ctx, time.Second); {
		w.listAndWatch(ctx, k)
	}
}

func (w *world) listAndWatch(ctx context.Context, k kind) {
	list := described[k].list.DeepCopyObject().(client.ObjectList)
	if err := w.client.List(ctx, list); err != nil {
		return
	}
	whole := news{kind: k, version: list.GetResourceVersion()}
	_ = meta.EachListItem(list, func(obj runtime.Object) error { // only what is no list fails
		whole.all = append(whole.all, obj.(client.Object))
		return nil
	})
	w.inbox.add(whole)
	events, err := w.client.Watch(ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: whole.version}})
	if err != nil {
		return
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		obj, ok := event.Object.(client.Object)
		if !ok {
			return
		}
		w.inbox.add(news{changed: obj, gone: event.Type == watch.Deleted})
	}
}

func (w *world) learn(n news) {
	switch {
	case n.changed == nil:
		w.relist(n)
	case !n.gone:
		w.put(n.changed)
	case w.isNews(refTo(n.changed), n.changed.GetResourceVersion()):
		w.drop(refTo(n.changed))
	}
}

func (w *world) relist(n news) {
	w.listed[n.kind] = true
	present := map[ref]bool{}
	for _, obj := range n.all {
		present[refTo(obj)] = true
		w.put(obj)
	}
	for at := range w.objects {
		if at.kind == n.kind && !present[at] && w.isNews(at, n.version) {
			w.drop(at)
		}
	}
}
