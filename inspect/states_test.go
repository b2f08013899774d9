package inspect_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

var seeds = flag.Int("seeds", 3, "how many random stories to run")

func TestInRandomStoriesThePageTheGaugesAndTheClusterAgree(t *testing.T) {
	seen := sets.New[string]()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &randomStory{operator: inMemory(t, inspect.Options{}), random: rand.New(rand.NewPCG(uint64(seed), 0)), seen: seen}
				s.restart()
				for step := 0; step < 40 && !t.Failed(); step++ {
					s.step()
					s.rest()
					s.compare(nil)
				}
			})
		})
	}
	for state := range telemetry.States {
		if !seen.Has(state.String()) {
			t.Errorf("no object was ever %s", state)
		}
	}
}

type randomStory struct {
	*operator
	random *rand.Rand
	seen   sets.Set[string]
}

func (s *randomStory) restart(edits ...func(*config)) {
	s.stop()
	cfg := usual()
	cfg.Workers = 1
	for _, edit := range edits {
		edit(&cfg)
	}
	start(s.operator, both(obey), cfg)
}

func (s *randomStory) objects() map[string]*unstructured.Unstructured {
	var all unstructured.UnstructuredList
	all.SetGroupVersionKind(s.named("").GetObjectKind().GroupVersionKind())
	s.Must(s.Client().List(s.T.Context(), &all))
	byName := map[string]*unstructured.Unstructured{}
	for i, obj := range all.Items {
		byName[obj.GetName()] = &all.Items[i]
	}
	return byName
}

func (s *randomStory) step() {
	name := fmt.Sprint("w", s.random.IntN(6))
	value := []string{"ok", "ok", "fail", "wait", "pause", "spin", "fight"}[s.random.IntN(7)]
	switch obj, choice := s.objects()[name], s.random.IntN(16); {
	case obj == nil:
		s.widget(name, value, []string{foreign}[:choice%2]...)
	case choice < 5:
		s.patch(name, `{"spec":{"value":%q,"interval":null}}`, value)
	case choice < 6:
		s.patch(name, `{"spec":{"interval":"1d"}}`)
	case choice < 9:
		s.remove(name)
	case choice < 11:
		s.patch(name, `{"metadata":{"finalizers":null}}`)
	case choice < 13:
		s.restart()
	case choice < 14:
		s.stall()
	case choice < 15:
		outage := s.Inject(kittest.Fault{Match: func(r kittest.Request) bool { return r.Verb == "list" || r.Verb == "watch" }, Refuse: 503, Times: -1})
		s.ExpireWatches("widgets")
		s.rest()
		// No fight is seen meanwhile.
		s.compare(func(state string) string {
			return map[string]string{"healthy": "unknown", "contested": "unknown"}[state]
		})
		outage.Remove()
		s.rest()
	default:
		lease := testenv.Create(s.Rig, &coordinationv1.Lease{ObjectMeta: s.Meta("lead"), Spec: coordinationv1.LeaseSpec{HolderIdentity: new("other"), LeaseDurationSeconds: new(int32(3600))}})
		s.restart(func(cfg *config) {
			cfg.Manager = func(o *manager.Options) {
				o.LeaderElection, o.LeaderElectionID, o.LeaderElectionNamespace = true, lease.Name, lease.Namespace
			}
		})
		s.rest()
		s.compare(func(state string) string { return map[bool]string{true: "standby"}[state != "undecodable"] })
		s.restart()
		s.Must(s.Client().Delete(s.T.Context(), lease))
	}
}

// stall takes the only worker for a while.
func (s *randomStory) stall() {
	s.widget("hung", "hang")
	time.Sleep(time.Second)
	s.widget("late", "ok")
	for _, state := range []string{"running", "overdue"} {
		time.Sleep(40 * time.Second)
		if rows := s.shown(); rows["hung"].State != state || rows["late"].State != "queued" {
			s.T.Errorf("in a stall, the page has %v", rows)
		}
	}
	s.stop()
	for _, name := range []string{"hung", "late"} {
		s.patch(name, `{"metadata":{"finalizers":null}}`)
		s.remove(name)
	}
	s.restart()
}

// rest waits for a minute, in which those who fight go on doing so.
func (s *randomStory) rest() {
	var fought []string
	for name, obj := range s.objects() {
		if value, _, _ := unstructured.NestedString(obj.Object, "spec", "value"); value == "fight" && obj.GetDeletionTimestamp() == nil {
			fought = append(fought, name)
		}
	}
	for range 60 {
		for _, name := range fought {
			s.overwrite(name)
		}
		time.Sleep(time.Second)
	}
	synctest.Wait()
}

// shown returns the rows of the objects that exist, after checking that the gauges say the same.
func (s *randomStory) shown() map[string]row {
	synctest.Wait()
	rows, want := map[string]row{}, map[string]float64{}
	for _, r := range decode[list](s.page, "").Objects {
		if s.seen.Insert(r.State); r.State == "departed" {
			continue
		}
		rows[r.Name] = r
		want[r.State]++
		if age := time.Since(r.Since).Seconds(); age > 0 && slices.Contains([]string{"undecodable", "overdue", "failing", "contested", "pending", "queued", "running"}, r.State) {
			want["oldest"] = max(want["oldest"], age)
		}
	}
	families, err := metrics.Registry.Gather()
	s.Must(err)
	got := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.Metric {
			switch value := metric.GetGauge().GetValue(); {
			case value == 0:
			case family.GetName() == "ctrlkit_objects":
				got[metric.Label[1].GetValue()] = value
			case family.GetName() == "ctrlkit_oldest_unready_seconds":
				got["oldest"] = value
			}
		}
	}
	if !maps.Equal(got, want) {
		s.T.Errorf("the gauges have %v and the page %v", got, want)
	}
	return rows
}

// compare checks the page against the cluster. instead may name the state that stands in for another.
func (s *randomStory) compare(instead func(state string) string) {
	rows, objects := s.shown(), s.objects()
	if len(rows) != len(objects) {
		s.T.Errorf("the page has %v and the cluster %v", rows, slices.Sorted(maps.Keys(objects)))
	}
	for name, obj := range objects {
		r, want := rows[name], stateOf(obj)
		if instead != nil && instead(want) != "" {
			want = instead(want)
		}
		if r.State != want || (r.Terminating != nil) != (obj.GetDeletionTimestamp() != nil) || r.Terminating != nil && len(r.Terminating.Finalizers) != len(obj.GetFinalizers()) {
			s.T.Errorf("%s is %s (%+v) on the page, and %s in the cluster: %v", name, r.State, r.Terminating, want, obj.Object)
		}
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		for _, c := range conditions {
			c := c.(map[string]any)
			since, _ := c["lastTransitionTime"].(string)
			if deleted := obj.GetDeletionTimestamp(); deleted != nil {
				since = min(since, deleted.UTC().Format(time.RFC3339))
			}
			if c["type"] == "Ready" && slices.Contains([]string{"failing", "pending", "healthy"}, want) && since != r.Since.UTC().Format(time.RFC3339) {
				s.T.Errorf("%s is %s since %s on the page, and has %v", name, want, r.Since, c)
			}
		}
	}
}

func stateOf(obj *unstructured.Unstructured) string {
	spec, _ := obj.Object["spec"].(map[string]any)
	switch {
	case spec["interval"] != nil:
		return "undecodable"
	case obj.GetDeletionTimestamp() != nil && !slices.Contains(obj.GetFinalizers(), ours):
		return "released"
	case obj.GetDeletionTimestamp() != nil && spec["value"] == "spin":
		return "pending"
	}
	return map[any]string{"ok": "healthy", "fail": "failing", "wait": "pending", "pause": "paused", "spin": "busy", "fight": "contested"}[spec["value"]]
}

// BenchmarkList fails if an object is missing from the list, which a small history must not cause.
func BenchmarkList(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		o := inMemory(b, inspect.Options{})
		for i := range count {
			o.widget(fmt.Sprint("widget-", i), map[bool]string{true: "wait"}[i%50 == 0])
		}
		start(o, ctrlkit.Funcs[*widget]{OnCreateOrUpdate: obey}, config{})
		for decode[list](o.page, "state=queued").Matches > 0 {
			time.Sleep(time.Second)
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				o.get("")
			}
			if listed := decode[list](o.page, "").Matches; listed != count {
				b.Errorf("%d objects are listed", listed)
			}
		})
		o.stop()
	}
}
