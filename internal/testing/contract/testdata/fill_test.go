package contract

import (
	"fmt"
	"net"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// TestFillWithControls is compiled into the second release's copy of this package. It leaves twelve users
// with a Secret each, of which three are paused, and one with an intent that is open.
func TestFillWithControls(t *testing.T) {
	namespace := os.Getenv("TURN_NAMESPACE")
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("TURN_KUBECONFIG"))
	must(t, err)
	dialer := connrotation.NewDialer((&net.Dialer{}).DialContext)
	config.Dial = dialer.DialContext
	t.Cleanup(dialer.CloseAll)
	c := kittest.Connect(t, config, kittest.Options{Scheme: testapi.Scheme()})
	startControls(t, c, namespace, nil, func() {})
	add := func(name, condition string) *widget {
		w := &widget{ObjectMeta: named(namespace, name)}
		must(t, c.Client().Create(t.Context(), &corev1.Secret{ObjectMeta: named(namespace, "for-"+name)}))
		must(t, c.Client().Create(t.Context(), w))
		return kittest.WaitFor(t, c, w, func(w *widget) bool { return len(w.Finalizers) > 0 && has(condition)(w) })
	}
	add("unseen", "Creating")
	for i := range 12 {
		if w := add(fmt.Sprint("w", i), "Ready"); i < 3 {
			setValue(t, c, w, "paused")
			kittest.WaitFor(t, c, w, has("Paused"))
		}
	}
}
