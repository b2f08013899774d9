package ctrlkit_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// So it is while the operator's own conversion webhook waits for its Pod to be ready.
func TestAManagerOutlastsListsThatFailAtFirst(t *testing.T) {
	for name, newManager := range map[string]func(*rest.Config, manager.Options) (manager.Manager, error){"plain": manager.New, "kit": ctrlkit.NewManager} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				outage := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "widgets" }, Refuse: 500, Times: -1})
				mgr, err := newManager(r.server, r.managerOptions())
				r.must(err)
				r.must(ctrlkit.Register(mgr, funcs{}, usual()))
				_, ended := r.runManager(mgr)
				select {
				case err := <-ended:
					r.t.Fatalf("Start: %v", err)
				case <-time.After(10 * time.Second):
				}
				outage.Remove()
				time.Sleep(time.Minute)
				r.ready(r.widget("a"))
			})
		})
	}
}

func TestAFirstListThatHangsDoesNotStopAllPasses(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		struck := r.hangOnce(func(req *http.Request) bool {
			return strings.HasSuffix(req.URL.Path, "/widgets") && strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadata") && !strings.Contains(req.URL.RawQuery, "probe")
		})
		mgr := r.newManager(nil)
		r.must(ctrlkit.Register(mgr, recorded(r, funcs{}), usual()))
		r.runManager(mgr)
		r.widget("a")
		if time.Sleep(3 * time.Hour); len(r.callsOf("a")) == 0 {
			r.t.Errorf("no pass in 3 hours; a list hung: %v", struck.Load())
		}
	})
}

type slowBody struct {
	io.ReadCloser
	first func()
}

func (b slowBody) Read(p []byte) (int, error) { b.first(); return b.ReadCloser.Read(p) }

func TestAnObjectThatDoesNotDecodeIsNotTakenForDeletedDuringARelist(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var slow atomic.Bool
		r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && slow.Load() && strings.HasSuffix(req.URL.Path, "/widgets") {
				resp.Body = slowBody{resp.Body, sync.OnceFunc(func() { time.Sleep(2 * time.Second) })}
			}
			return resp, err
		})
		mgr := r.newManager(nil)
		r.must(ctrlkit.Register(mgr, funcs{}, config{}))
		r.runManager(mgr)
		w := r.widget("a")
		r.patch(w, `{"spec":{"interval":"1d"}}`)
		time.Sleep(5 * time.Second)
		slow.Store(true)
		defer time.Sleep(5 * time.Second) // for the slow reply to end
		r.ExpireWatches("widgets")
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if err := mgr.GetClient().Get(r.t.Context(), client.ObjectKeyFromObject(w), &widget{}); apierrors.IsNotFound(err) {
				r.t.Fatalf("Get: %v", err)
			}
		}
	})
}
