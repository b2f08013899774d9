package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestAnUnsavedIDOutlastsPassing403s(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var creates atomic.Int32
		r.Inject(kittest.Fault{Match: isStatus, Refuse: 403, Times: 2})
		start(r, createsOnce(&creates, func() {}), usual())
		if w := r.ready(r.widget("a")); w.Status.ExternalID != "id-1" {
			r.T.Errorf("%d creates, and the ID is %q", creates.Load(), w.Status.ExternalID)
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
			r.T.Errorf("%d creates, and the ID is %q", creates.Load(), w.Status.ExternalID)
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
		if w := testenv.Get(r, bystander); w.Status.ObservedGeneration != w.Generation {
			r.T.Errorf("generation %d, observed %d", w.Generation, w.Status.ObservedGeneration)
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
			r.T.Errorf("the stored ID is %q", id)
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
			r.T.Errorf("SaveStatus returned %v, and left the value %q and the note %q", err, got.Value, got.Note)
		}
	})
}

func TestAReasonThatTheCRDRefusesGivesWay(t *testing.T) {
	r := newSharedRig(t, func(s *jsonSchema) {
		s.Items.Schema.Properties["reason"] = jsonSchema{Type: "string", Pattern: "^Reconciled$"}
	})
	r.run(ctrlkit.Config[*shared]{Condition: "Ready"}, func(context.Context, *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
		return ctrlkit.Done().WithReason("Available"), nil
	})
	r.wantContains(r.awaitStatus("Reconciled"), `"status":"True"`, `],"observedGeneration":1`)
}

// createsOnce makes something outside the cluster unless the status has its ID.
func createsOnce(creates *atomic.Int32, during func()) funcs {
	return funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		if req.Object.Status.ExternalID == "" {
			req.Object.Status.ExternalID = fmt.Sprint("id-", creates.Add(1))
			during()
		}
		return nil
	})}
}

func TestAnUnsavedIDOutlastsPassing404s(t *testing.T) {
	for _, times := range []int{3, 7} {
		t.Run(fmt.Sprint(times), func(t *testing.T) {
			r, cfg := newRig(t), usual()
			cfg.Backoff.Max = 50 * time.Millisecond
			var creates atomic.Int32
			start(r, createsOnce(&creates, func() {
				if creates.Load() == 1 {
					r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "a" }, Refuse: 404, Times: times})
				}
			}), cfg)
			if w := r.ready(r.widget("a")); w.Status.ExternalID != "id-1" || creates.Load() != 1 {
				t.Errorf("%d creates, and the ID is %q", creates.Load(), w.Status.ExternalID)
			}
		})
	}
}

func TestAnUnsavedIDOutlastsASpecThatDoesNotDecode(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Backoff.Min = time.Hour
	var creates atomic.Int32
	outage := r.Inject(kittest.Fault{Match: isStatus, Refuse: 500, Times: -1})
	c := start(r, createsOnce(&creates, func() {}), cfg)
	w := r.widget("a")
	r.waitPasses("a", 1)
	r.patch(w, `{"spec":{"interval":"1d"}}`)
	r.warning("a", "DecodeFailed")
	r.settle()
	outage.Remove()
	r.patch(w, `{"spec":{"interval":"24h"}}`)
	if w = r.ready(w); w.Status.ExternalID != "id-1" {
		t.Errorf("the ID is %q", w.Status.ExternalID)
	}
	r.remove(w)
	r.Eventually("it is forgotten", func() bool { return !slices.Contains(c.Remembered(), w.UID) })
}

func TestAStatusThatAWebhookDeniesIsNotReplayed(t *testing.T) {
	for _, condition := range []string{"Ready", ""} {
		t.Run("Condition="+condition, func(t *testing.T) {
			r := newRig(t)
			testenv.Webhook(t, r.Cluster, r.Namespace, "widgets/status", func(_ admission.Request, obj *unstructured.Unstructured) error {
				if note, _, _ := unstructured.NestedString(obj.Object, "status", "note"); note != "" {
					return errors.New("notes are not allowed")
				}
				return nil
			})
			start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
				if req.Object.Status.Value = req.Object.Spec.Value; req.Object.Spec.Value == "bad" {
					req.Object.Status.Note = "refused"
				}
				return nil
			})}, config{Condition: condition})
			w := r.widget("a")
			r.setValue(w, "bad")
			r.warning("a", "Failed")
			if condition != "" {
				r.wantContains(readiness(r.reaches(w, "Failed")).Message, "denied the request")
			}
			r.setValue(w, "good")
			r.waitFor(w, func(w *widget) bool { return w.Status.Value == "good" && readiness(w).Status != "False" })
		})
	}
}

func TestAStatusThatIsTooLargeForEtcdIsReportedAndNotReplayed(t *testing.T) {
	for name, size := range map[string]int{"for etcd": 1_700 << 10, "for its client": 2_300 << 10} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
				if req.Object.Spec.Value == "large" {
					req.Object.Status.Note = strings.Repeat("x", size)
				}
				return nil
			})}, usual())
			w := r.ready(r.widget("a"))
			r.setValue(w, "large")
			r.wantContains(readiness(r.reaches(w, "Failed")).Message, "save status", "large")
			r.setValue(w, "small")
			r.ready(w)
		})
	}
}

func TestAChangeThatAlwaysGetsA500IsReportedAndKept(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var creates atomic.Int32
		crashes := r.Inject(kittest.Fault{Refuse: 500, Times: -1, Match: func(q kittest.Request) bool {
			return isStatus(q) && strings.Contains(wire.Behind(q).Body, "id-")
		}})
		start(r, createsOnce(&creates, func() {}), usual())
		w := r.reaches(r.widget("a"), "Failed")
		crashes.Remove()
		if w = r.ready(w); w.Status.ExternalID != "id-1" {
			r.T.Errorf("%d creates, and the ID is %q", creates.Load(), w.Status.ExternalID)
		}
	})
}

func TestWhatTheSchemaRefusesOfOneObjectCostsNoOtherAnything(t *testing.T) {
	for name, strict := range map[string]func(*jsonSchema){
		"maxItems": func(s *jsonSchema) { s.MaxItems = new(int64(2)) },
		"CEL": func(s *jsonSchema) {
			s.MaxItems, s.XValidations = new(int64(8)), apiextensionsv1.ValidationRules{{Rule: "size(self) <= 2"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSharedRig(t, strict)
			r.setStatus(`{"conditions":[` + conditionJSON("Peer", "True", "") + `]}`)
			var creates atomic.Int32
			r.run(ctrlkit.Config[*shared]{Condition: "Ready"}, pendingWithID(&creates))
			r.awaitStatus("generation 1")
			other := r.object()
			other.SetName("other")
			testenv.Create(r, other)
			r.waitPasses("other", 1)
			r.wantContains(fmt.Sprint(testenv.Get(r, other).Object["status"]), "type:Reconciling")
		})
	}
}
