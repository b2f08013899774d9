package ctrlkit_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestAnUnsavedIDOutlastsPassing403s(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var creates atomic.Int32
		r.Inject(kittest.Fault{Match: isStatus, Refuse: 403, Times: 2})
		start(r, createsOnce(&creates, func() {}), usual())
		if w := r.ready(r.widget("a")); w.Status.ExternalID != "id-1" {
			r.t.Errorf("%d creates, and the ID is %q", creates.Load(), w.Status.ExternalID)
		}
	})
}

func TestAnUnsavedIDOutlastsACleanStop(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var creates atomic.Int32
		cfg := usual()
		cfg.Backoff.Min = time.Minute
		outage := r.Inject(kittest.Fault{Match: isStatus, Refuse: 500, Times: -1})
		c := start(r, createsOnce(&creates, func() {}), cfg)
		w := r.widget("a")
		time.Sleep(5 * time.Second)
		outage.Remove()
		r.stop(c)
		start(r, createsOnce(&creates, func() {}), cfg)
		if w = r.ready(w); w.Status.ExternalID != "id-1" {
			r.t.Errorf("%d creates, and the ID is %q", creates.Load(), w.Status.ExternalID)
		}
	})
}

func TestOneRefusalDoesNotEndObservedGenerationForAll(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{}, usual())
		bystander := r.ready(r.widget("bystander"))
		r.Inject(kittest.Fault{Match: isStatus, Refuse: 400})
		r.widget("a")
		time.Sleep(time.Hour)
		r.setValue(bystander, "next")
		time.Sleep(time.Hour)
		if w := get(r, bystander); w.Status.ObservedGeneration != w.Generation {
			r.t.Errorf("generation %d, observed %d", w.Generation, w.Status.ObservedGeneration)
		}
	})
}

func TestAMessageThatTheCRDRefusesDoesNotCostTheAuthorsFields(t *testing.T) {
	r := newSharedRig(t, func(s *jsonSchema) {
		s.Items.Schema.Properties["message"] = jsonSchema{Type: "string", MaxLength: new(int64(1024))}
	})
	var creates atomic.Int32
	r.run(ctrlkit.Config[*shared]{Condition: "Ready"}, func(_ context.Context, req *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
		if req.Object.Status.ExternalID == "" {
			req.Object.Status.ExternalID = fmt.Sprint("id-", creates.Add(1))
		}
		return ctrlkit.Pending(strings.Repeat("x", 2000), time.Hour), nil
	})
	r.waitPasses("a", 3)
	if creates.Load() != 1 {
		t.Errorf("%d creates: %s", creates.Load(), r.awaitStatus(""))
	}
}

// As TestASaveKeepsWhatItsTypeOrItsCacheLeavesOut, less the unknown field that forces a read there.
func TestASaveKeepsAMessageThatTheCacheBlanks(t *testing.T) {
	r := newSharedRig(t, keyed)
	r.setStatus(`{"conditions":[` + conditionJSON("Peer", "True", "") + `]}`)
	r.run(ctrlkit.Config[*shared]{Condition: "Ready", Manager: cachesOfAStatus["no messages or notes"]}, countUp)
	r.wantContains(r.awaitStatus("id-1"), `"message":"m"`)
}

func TestAChangeToAListThatTheCacheTrimsIsSaved(t *testing.T) {
	r := newSharedRig(t, keyed)
	r.setStatus(`{"members":[{"host":"h","load":0},{"host":"peer","load":7}]}`)
	r.run(ctrlkit.Config[*shared]{Condition: "Ready", Manager: transformed(func(s *shared) {
		s.Status.Members = s.Status.Members[:1]
	})}, countUp)
	r.waitPasses("a", 1)
	time.Sleep(2 * time.Second)
	r.wantContains(r.awaitStatus("id-1"), `"load":1`, `"load":7`)
}

func TestReadyRecoversWhereTheCacheBlanksMessages(t *testing.T) {
	r := newSharedRig(t, atomicList)
	r.setStatus(`{"conditions":[` + conditionJSON("Ready", "False", "") + `]}`)
	r.run(ctrlkit.Config[*shared]{Condition: "Ready", Manager: transformed(func(s *shared) {
		meta.FindStatusCondition(s.Status.Conditions, "Ready").Message = ""
	})}, countUp)
	r.waitPasses("a", 1)
	time.Sleep(2 * time.Second)
	r.wantContains(r.awaitStatus("id-1"), `"status":"True"`)
}

func TestAnOutageAfterAnUnansweredSaveDoesNotCostTheNextChange(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		toObject := func(q kittest.Request) bool { return q.Resource == "widgets" && q.Name == "a" }
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			if req.Object.Status.ExternalID != "" {
				return nil
			}
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return toObject(q) && q.Verb == "patch" }, LoseReply: true})
			outage := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return toObject(q) && q.Verb == "get" }, Refuse: 500, Times: -1})
			release := r.HoldWatches("widgets")
			time.AfterFunc(10*time.Second, func() { outage.Remove(); release() })
			req.Object.Status.ExternalID = "disk"
			err := req.SaveStatus(ctx)
			req.Object.Status.ExternalID = "disk,vm"
			return err
		})}, usual())
		w := r.widget("a")
		if id := r.ready(w).Status.ExternalID; id != "disk,vm" {
			r.t.Errorf("the stored ID is %q", id)
		}
	})
}

func TestTheRetryOfASaveLeavesAloneWhatAPeerChangedMeanwhile(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		saved := make(chan error, 1)
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			if req.Object.Status.Note != "" {
				return nil
			}
			r.patchStatusAs("peer", "a", `{"value":"theirs"}`)
			time.Sleep(time.Second) // for the watch to tell
			r.Inject(kittest.Fault{Match: isStatus, Refuse: 500})
			req.Object.Status.Value, req.Object.Status.Note = "ours", "saved"
			saved <- req.SaveStatus(ctx)
			return nil
		})}, usual())
		w := r.widget("a")
		if err, got := receive(r, "the save", saved), r.ready(w).Status; !apierrors.IsConflict(err) || got.Value != "theirs" || got.Note != "saved" {
			r.t.Errorf("SaveStatus returned %v, and left the value %q and the note %q", err, got.Value, got.Note)
		}
	})
}
