package uses

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/view"
)

// No server can be made to deliver one event and keep back the next, so this calls the keeper itself.
func TestADoubtOutlastsTheEventOfTheDoubtedVersion(t *testing.T) {
	k, ref := New(Options{Finalizers: []string{"example.com/ours"}}), view.Ref{Key: client.ObjectKey{Name: "s"}}
	heldAt := func(version string) *summary {
		return &summary{ObjectMeta: metav1.ObjectMeta{Name: "s", UID: "uid", ResourceVersion: version, Finalizers: k.holds}}
	}
	k.doubt(ref, heldAt("2"))
	k.onEvent(ref.Kind, view.Event{Old: heldAt("1"), New: heldAt("2")})
	if !k.isDoubted(ref, heldAt("2")) {
		t.Error("the hold counts as being on, although its removal may have landed")
	}
	k.onEvent(ref.Kind, view.Event{Old: heldAt("2"), New: heldAt("3")})
	if len(k.targets) > 0 {
		t.Error("the doubt has outlasted a later version")
	}
}
