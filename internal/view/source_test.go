package view

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// listener knows every reader unless it is told otherwise, and notes whom it should wake.
type listener struct {
	knows    func(types.UID) bool
	woken    []types.UID
	vanished atomic.Int32
}

func (l *listener) Knows(reader types.UID) bool { return l.knows == nil || l.knows(reader) }
func (l *listener) TrackedChanged(reader types.UID, _ Ref, _ Event) {
	l.woken = append(l.woken, reader)
}
func (l *listener) ChildChanged(reader types.UID, _ Ref, _ Event) { l.woken = append(l.woken, reader) }
func (l *listener) KindVanished(types.UID)                        { l.vanished.Add(1) }

func open(t *testing.T, v *View, reader types.UID, kind string, query Query) {
	t.Helper()
	_, err := v.Select(string(reader), corev1.SchemeGroupVersion.WithKind(kind), func() Query { return query }).Open(t.Context(), reader, "")
	expect.NoError(t, err)
}

func TestOnlyAViewOfMetadataAsksForAStreamingList(t *testing.T) {
	v, tap := newView(t, &listener{})
	for metadataOnly, want := range map[bool]int{false: 0, true: 1} {
		asked := tap.Inject(wire.Fault{Times: -1, Match: func(r wire.Request) bool { return r.Query().Has("sendInitialEvents") }})
		open(t, v, types.UID(fmt.Sprint(metadataOnly)), "ConfigMap", Query{MetadataOnly: metadataOnly})
		if got := asked.Fired(); got != want {
			t.Errorf("MetadataOnly=%t asked for %d streaming lists, want %d", metadataOnly, got, want)
		}
	}
}

func newView(t *testing.T, l Listener) (*View, *wire.Tap) {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	tap := &wire.Tap{}
	config := tap.Wrap(cluster.Config())
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	kinds, err := discovery.New(config, httpClient)
	expect.NoError(t, err)
	v, err := New(t.Context(), Options{Config: config, HTTPClient: httpClient, Kinds: kinds, Listener: l})
	expect.NoError(t, err)
	t.Cleanup(v.Close)
	return v, tap
}

func TestOnlyAParentIsToldOnceEachTimeThatItsChildrensKindVanishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &listener{}
		v, tap := newView(t, l)
		open(t, v, "user", "ConfigMap", Query{})
		open(t, v, "parent", "ConfigMap", Query{ParentOf: byLabel})
		open(t, v, "bystander", "Secret", Query{ParentOf: byLabel})
		for _, outage := range []struct {
			name string
			code int
			want int32
		}{
			{"a refusal for want of rights", http.StatusForbidden, 0},
			{"the kind's removal", http.StatusNotFound, 1},
			{"its second removal", http.StatusNotFound, 1},
		} {
			time.Sleep(5 * time.Minute)
			refusal := tap.Inject(wire.Fault{Refuse: outage.code, Times: -1, Match: func(r wire.Request) bool { return r.Resource == "configmaps" }})
			tap.Expire("configmaps")
			time.Sleep(5 * time.Minute)
			refusal.Remove()
			if got := l.vanished.Swap(0); got != outage.want || refusal.Fired() < 2 {
				t.Errorf("%s: %d reports after %d refusals, want %d", outage.name, got, refusal.Fired(), outage.want)
			}
		}
	})
}

func TestNoTimerKeepsAClosedViewInMemory(t *testing.T) {
	v, _ := newView(t, &listener{})
	open(t, v, "reader", "ConfigMap", Query{MetadataOnly: true})
	v.Forget("reader")
	v.Close()
	for _, selection := range v.selections {
		for _, src := range selection.sources {
			if src.idle.Stop() {
				t.Error("the timer of an idle source was still set")
			}
		}
	}
	if len(v.selections) == 0 {
		t.Error("nothing was watched")
	}
}
