package run

import (
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// A laggard is an API server whose cache of one resource is behind, and which does not stream lists.
type laggard struct {
	resource string
	version  string        // that its cache has reached
	asked    chan struct{} // closed once the operator has read that resource from it
	once     sync.Once
}

// restartStale crashes the operator, and gives its successor a laggard for a while.
func (r *run) restartStale(f *armed) error {
	events := r.history.of(f.Resource)
	var from, to int
	if to = r.phases[f.Step-1].events[f.Resource]; f.Step > 1 {
		from = r.phases[f.Step-2].events[f.Resource]
	}
	before := versions(events[from:to])
	changes := slices.Concat(before, versions(events[to:]))
	firstUnseen := len(before) - (f.Nth - 1)
	if firstUnseen < 0 || firstUnseen >= len(changes) {
		return ErrNeverFired
	}
	server := &laggard{resource: f.Resource, version: strconv.Itoa(changes[firstUnseen] - 1), asked: make(chan struct{})}
	release := r.cluster.Tap.Hold(f.Resource)
	r.laggard.Store(server)
	r.crash(false)
	r.upset(func() {
		defer release()
		select { // it may have to wait for its lease first
		case <-server.asked:
			r.note("the API server has %s of the past", f.Resource)
			r.fire(f)
			r.lag()()
		case <-time.After(exitLimit):
		case <-r.ctx.Done():
		}
		r.laggard.Store(nil)
		r.catchUpWatch(f.Resource)
	})
	return nil
}

// answer serves from the past each read that accepts any version. The others get the newest, as on a real server.
func (l *laggard) answer(r wire.Request, req *http.Request, send wire.Send) (*http.Response, error) {
	l.once.Do(func() { close(l.asked) })
	query := req.URL.Query()
	if r.Verb == "watch" && query.Get("sendInitialEvents") == "true" {
		forbidden := field.Forbidden(field.NewPath("sendInitialEvents"), "this server does not stream lists")
		return wire.Failure(req, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", field.ErrorList{forbidden})), nil
	}
	if r.Verb == "watch" || r.Subresource != "" || query.Get("resourceVersion") != "0" {
		return send(req)
	}
	query.Set("resourceVersion", l.version)
	query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
	query.Del("limit") // a cache answers whole
	if r.Verb == "list" {
		req.URL.RawQuery = query.Encode()
		return send(req)
	}
	// Only a list can ask for an exact version.
	query.Set("fieldSelector", "metadata.name="+r.Name)
	req.URL.Path, req.URL.RawPath, req.URL.RawQuery = path.Dir(req.URL.Path), "", query.Encode()
	req.Header.Set("Accept", "application/json")
	return onlyItem(r, req, send)
}

// onlyItem sends a list, and answers as a get would.
func onlyItem(r wire.Request, req *http.Request, send wire.Send) (*http.Response, error) {
	resp, err := send(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	defer resp.Body.Close()
	var list unstructured.UnstructuredList
	if err := json.NewDecoder(resp.Body).Decode(&list); err != nil {
		return nil, err
	}
	if len(list.Items) == 0 {
		return wire.Failure(req, apierrors.NewNotFound(schema.GroupResource{Group: r.Group, Resource: r.Resource}, r.Name)), nil
	}
	body, err := list.Items[0].MarshalJSON()
	return wire.Answer(req, http.StatusOK, body), err
}
