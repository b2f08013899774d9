package status

import (
	"math/rand/v2"
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

func TestTheShortcutIsTakenOnlyWhereASaveWouldChangeNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	one := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	w := &Writer{client: &Client{Kind: object.Kind{Type: reflect.TypeFor[*testapi.Widget]()}}}
	obj, taken := &testapi.Widget{}, 0
	for range 5000 {
		r := Report{Controller: "us", Reconciling: random.IntN(4) == 0, Stalled: random.IntN(4) == 0, Pause: one("", "", "", "", "controller us has paused this object"), Condition: metav1.Condition{
			Type: one("Ready", "Ready", "Other"), Status: metav1.ConditionStatus(one("True", "False")), Reason: one("A", "A", "B"), Message: one("", "", "m"),
			ObservedGeneration: 1 + random.Int64N(2),
		}}
		if random.IntN(10) == 0 {
			obj.Status.ObservedGeneration++
		}
		if random.IntN(10) == 0 && len(obj.Status.Conditions) > 0 {
			obj.Status.Conditions = append(obj.Status.Conditions, obj.Status.Conditions[0])
		}
		before, _ := Of(obj)
		after, err := w.compose(before, r, 0)
		if err != nil {
			t.Fatal(err)
		}
		if r.isShownBy(obj) {
			taken++
			if changes := Diff(before, after); len(changes) > 0 {
				t.Fatalf("%+v changes %v in %+v", r, changes, obj.Status)
			}
		}
		if err := Set(obj, after); err != nil {
			t.Fatal(err)
		}
	}
	if taken < 50 {
		t.Errorf("the shortcut was taken only %d times", taken)
	}
}
