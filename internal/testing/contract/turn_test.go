package contract

import (
	"net"
	"os"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// This file is also compiled into the first release's copy of this package, which has the
// same operator. So it may use only what that release had.

// takeUp starts the operator on what another has left, and fails if that costs a write.
func takeUp(t *testing.T, c *kittest.Cluster, namespace string) (stop func()) {
	ended := make(passEnds, 100)
	stop = startOperator(t, c, namespace, sdktrace.NewTracerProvider(sdktrace.WithSyncer(ended)))
	ended.wait(t, len(widgetNames))
	counted, err := client.New(c.Config(), client.Options{Scheme: testapi.Scheme()})
	must(t, err)
	if changes, err := defaults(namespace).Ensure(t.Context(), counted); err != nil || len(changes) > 0 || len(c.Writes()) > 0 {
		t.Fatalf("error: %v; changes: %v; writes: %v", err, changes, c.Writes())
	}
	return stop
}

func deleteWidgets(t *testing.T, c *kittest.Cluster, namespace string) {
	for _, name := range widgetNames {
		w := &widget{ObjectMeta: named(namespace, name)}
		must(t, c.Client().Delete(t.Context(), w))
		kittest.WaitGone(t, c, w)
	}
}

// TestOneTurn is the first release's part in TestTheFirstReleaseAndThisOneHandOverWithNoWrite.
func TestOneTurn(t *testing.T) {
	turn, namespace := os.Getenv("TURN"), os.Getenv("TURN_NAMESPACE")
	if namespace == "" {
		t.Skip("only the handover runs this")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("TURN_KUBECONFIG"))
	must(t, err)
	// The server outlives this process, whose check for goroutines would find the idle connections.
	dialer := connrotation.NewDialer((&net.Dialer{}).DialContext)
	config.Dial = dialer.DialContext
	t.Cleanup(dialer.CloseAll)
	c := kittest.Connect(t, config, kittest.Options{Scheme: testapi.Scheme()})
	if turn == "fill" {
		populate(t, c, namespace, nil)
		return
	}
	takeUp(t, c, namespace)
	if turn == "empty" {
		deleteWidgets(t, c, namespace)
	}
}
