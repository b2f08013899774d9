package children_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestTwoSetsMayUseOneNameInTwoClusters(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	here, there := named("here", configMap("a")), named("there", configMap("a"))
	there.Cluster = placed("").Cluster
	r.Must(far.Client().Create(t.Context(), namespace(r.Namespace)))
	r.run(r.inOrder(here, there))
	r.ready(r.parentOn(far, "p", ""))
}

func TestWhatWasGivenUpInAClusterIsNoProofThatTheChildrenAreThere(t *testing.T) {
	r, first, second := newRig(t), spokeInMemory(t), spokeInMemory(t)
	r.run(placed("main"))
	p := r.ready(r.parentOn(first, "p", "default/a"))
	r.annotate(p, serverKey, second.server())
	r.giveUp(p, first.server())
	r.ready(p)
	r.annotate(p, serverKey, first.server())
	r.blocked(p, "has children in the cluster "+second.server())
}

func TestAClusterThatRefusesAccessHoldsUpTheDeletionOfABundle(t *testing.T) {
	r, far, s := newRig(t), spokeInMemory(t), placed("main")
	s.Kinds = nil
	r.run(s)
	p := r.ready(r.parentOn(far, "p", "default/a"))
	far.Inject(kittest.Fault{Times: -1, Refuse: http.StatusForbidden, Match: func(q kittest.Request) bool { return q.Resource == "configmaps" }})
	r.annotate(p, tokenKey, "rotated")
	r.blocked(p)
	r.delete(p)
	r.giveUp(p)
	r.Gone(p)
}

func TestAClusterWhoseStorageHangsKeepsNoWorker(t *testing.T) {
	r, sick, well := newRig(t), spokeInMemory(t), spokeInMemory(t)
	var hangs atomic.Bool
	serve := sick.handler
	sick.become(refusing)
	sick.handler = http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		if !hangs.Load() || !strings.Contains(q.URL.Path, "configmaps") {
			serve.ServeHTTP(w, q)
			return
		}
		_, _ = io.Copy(io.Discard, q.Body) // or the server would not notice that the client has gone
		<-q.Context().Done()
	})
	sick.become(serving)
	r.run(placed("main"), func(cfg *config) { cfg.Workers = 2 })
	parents := []*widget{r.ready(r.parentOn(sick, "p0", "default/p0")), r.ready(r.parentOn(sick, "p1", "default/p1"))}
	hangs.Store(true)
	for i, p := range parents {
		r.setValue(p, fmt.Sprint("default/p", i, "=new"))
	}
	r.blocked(parents[0], "does not answer")
	r.ready(r.parentOn(well, "other", "default/a"))
	hangs.Store(false)
	r.ready(parents[0])
}
