package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Fault is kittest.Fault, where the fields are documented. Here, Match is required.
type Fault struct {
	Match         func(Request) bool
	Times         int
	Refuse        int
	LoseReply     bool
	Before, After func()
}

// Injection is a fault that was added to a tap.
type Injection struct {
	tap   *Tap
	fault Fault
	done  chan struct{}
	once  sync.Once

	mu      sync.Mutex // also keeps calls of Match from overlapping
	fired   int
	removed bool
}

// Inject applies the fault to requests from now on.
func (t *Tap) Inject(f Fault) *Injection {
	if f.Times == 0 {
		f.Times = 1
	}
	in := &Injection{tap: t, fault: f, done: make(chan struct{})}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults = append(t.faults, in)
	return in
}

// Fired counts the requests that the fault has struck.
func (in *Injection) Fired() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.fired
}

// Done is closed when the first request that the fault struck has ended.
func (in *Injection) Done() <-chan struct{} { return in.done }

// Remove spares all later requests.
func (in *Injection) Remove() {
	in.mu.Lock()
	in.removed = true // for a request that has already taken the list
	in.mu.Unlock()
	in.tap.mu.Lock()
	defer in.tap.mu.Unlock()
	in.tap.faults = slices.DeleteFunc(in.tap.faults, func(other *Injection) bool { return other == in })
}

func (in *Injection) strikes(r Request) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.removed || in.fired == in.fault.Times || !in.fault.Match(r) {
		return false
	}
	in.fired++
	return true
}

// strike is the faults that apply to one request.
type strike []*Injection

func (t *Tap) claim(r Request) strike {
	t.mu.Lock()
	faults := slices.Clone(t.faults)
	t.mu.Unlock()
	return slices.DeleteFunc(faults, func(in *Injection) bool { return !in.strikes(r) })
}

func (s strike) before() {
	for _, in := range s {
		if in.fault.Before != nil {
			in.fault.Before()
		}
	}
}

func (s strike) after() {
	for _, in := range s {
		if in.fault.After != nil {
			in.fault.After()
		}
	}
}

func (s strike) refusal() int {
	for _, in := range s {
		if in.fault.Refuse != 0 {
			return in.fault.Refuse
		}
	}
	return 0
}

func (s strike) losesReply() bool {
	return slices.ContainsFunc(s, func(in *Injection) bool { return in.fault.LoseReply })
}

func (s strike) finish() {
	for _, in := range s {
		in.once.Do(func() { close(in.done) })
	}
}

// refuse answers as a server would. It sets no Retry-After, with which client-go would hide the fault.
func refuse(req *http.Request, r Request, code int) *http.Response {
	resource := schema.GroupResource{Group: r.Group, Resource: r.Resource}
	status := apierrors.NewGenericServerResponse(code, req.Method, resource, r.Name, "", 0, false).ErrStatus
	status.Message = fmt.Sprintf("kittest: %s was refused with %d %s", r.Target(), code, http.StatusText(code))
	return Answer(req, code, encodeStatus(status))
}

// Failure answers a request with an error of the API.
func Failure(req *http.Request, err *apierrors.StatusError) *http.Response {
	return Answer(req, int(err.ErrStatus.Code), encodeStatus(err.ErrStatus))
}

// Answer makes a response with a body in JSON.
func Answer(req *http.Request, code int, body []byte) *http.Response {
	return &http.Response{
		StatusCode: code, Status: fmt.Sprintf("%d %s", code, http.StatusText(code)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header:        http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: -1,
		Request:       req,
	}
}

func encodeStatus(status metav1.Status) []byte {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	encoded, _ := json.Marshal(status) // a Status holds nothing that can fail to encode
	return encoded
}
