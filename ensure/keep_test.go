package ensure_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestKeepOutlivesErrorsAndDoesNotWaitItsIntervalToRetry(t *testing.T) {
	r := newRig(t)
	r.Inject(kittest.Fault{Refuse: http.StatusForbidden, Times: 2})
	var logged atomic.Int32
	ctx, cancel := context.WithCancel(logr.NewContext(t.Context(), funcr.New(func(_, line string) {
		if strings.Contains(line, "Could not ensure") {
			logged.Add(1)
		}
	}, funcr.Options{})))
	ended := make(chan error, 1)
	go func() {
		ended <- ensure.Set{Name: r.Namespace, Mandatory: objects(r.configMap("a", "1"))}.Keep(ctx, r.operator, time.Hour)
	}()
	kittest.WaitFor(t, r.Cluster, r.configMap("a", ""), nil)
	cancel()
	if err := <-ended; err != nil || logged.Load() != 2 {
		t.Errorf("Keep returned %v, having logged %d errors", err, logged.Load())
	}
}

func TestAManagersClientWorksInSetupAndStartsNoInformer(t *testing.T) {
	r := newRig(t)
	set := ensure.Set{Name: r.Namespace, Mandatory: objects(r.configMap("a", "1"))}
	controller, err := ctrlkit.Start(t.Context(), r.Config(), ctrlkit.Funcs[*testapi.Widget]{}, ctrlkit.Config[*testapi.Widget]{
		Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace},
		Setup: func(ctx context.Context, mgr manager.Manager) error {
			c := client.WithFieldValidation(mgr.GetClient(), "Strict") // a wrapper changes nothing
			if _, err := set.Ensure(ctx, c); err != nil {
				return err
			}
			return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return set.Keep(ctx, c, 50*time.Millisecond) }))
		},
	})
	r.Must(err)
	r.edit(r.configMap("a", ""), takeOver)
	kittest.WaitFor(t, r.Cluster, r.configMap("a", ""), func(c *corev1.ConfigMap) bool { return c.Data["value"] == "1" })
	r.Must(controller.Stop(t.Context()))
	for _, request := range r.Requests() {
		if request.Verb == "watch" && request.Resource == "configmaps" {
			t.Errorf("sent %v", request)
		}
	}
}

func TestAClientThatReadsFromAnUnstartedCacheFailsPromptly(t *testing.T) {
	r := newRig(t)
	unstarted, err := cache.New(r.Config(), cache.Options{})
	r.Must(err)
	r.operator, err = client.New(r.Config(), client.Options{Cache: &client.CacheOptions{Reader: unstarted, Unstructured: true}})
	r.Must(err)
	expect.Error(t, r.tryEnsure(ensure.Set{Mandatory: objects(r.configMap("a", "1"))}), "one from client.New")
}
