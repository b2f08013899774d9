package tolerant

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// placeholderMark never leaves the process.
const placeholderMark = "ctrlkit.dev/undecodable"

// IsPlaceholder reports whether obj, from a delete event, is only the metadata of
// an object that does not decode.
func IsPlaceholder(obj metav1.Object) bool {
	_, marked := obj.GetAnnotations()[placeholderMark]
	return marked
}

type sieveKey struct{}

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	s, marked := req.Context().Value(sieveKey{}).(*sieve)
	// Only built-in kinds come as protobuf, and those always decode.
	if err != nil || !marked || resp.StatusCode != http.StatusOK || !strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeJSON) {
		return resp, err
	}
	body := &filteredBody{Closer: resp.Body, decoder: json.NewDecoder(resp.Body), next: s.list}
	if req.URL.Query().Get("watch") == "true" {
		body.next = s.event
	}
	resp.Body, resp.ContentLength = body, -1
	return resp, nil
}

// filteredBody rewrites a stream of JSON values one at a time.
type filteredBody struct {
	io.Closer
	decoder *json.Decoder
	next    func(*json.Decoder) ([]byte, error)
	ready   bytes.Reader
}

func (b *filteredBody) Read(p []byte) (int, error) {
	for b.ready.Len() == 0 {
		data, err := b.next(b.decoder)
		if err != nil {
			return 0, err
		}
		b.ready.Reset(data)
	}
	return b.ready.Read(p)
}

func (s *sieve) list(decoder *json.Decoder) ([]byte, error) {
	var list struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Metadata   json.RawMessage   `json:"metadata"`
		Items      []json.RawMessage `json:"items"`
	}
	if err := decoder.Decode(&list); err != nil {
		return nil, err
	}
	list.Items = slices.DeleteFunc(list.Items, func(item json.RawMessage) bool { return s.holdBack(item, false) != nil })
	return json.Marshal(list)
}

// event turns the change that breaks an object into its departure from the cache,
// which never causes a Delete.
func (s *sieve) event(decoder *json.Decoder) ([]byte, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := decoder.Decode(&event); err != nil {
		return nil, err
	}
	if event.Type != watch.Bookmark && event.Type != watch.Error {
		if meta := s.holdBack(event.Object, event.Type == watch.Deleted); meta != nil {
			if event.Type == watch.Added {
				return nil, nil
			}
			placeholder := meta.DeepCopy()
			metav1.SetMetaDataAnnotation(&placeholder.ObjectMeta, placeholderMark, "")
			return json.Marshal(map[string]any{"type": watch.Deleted, "object": placeholder})
		}
	}
	return slices.Concat([]byte(`{"type":"`+event.Type+`","object":`), event.Object, []byte("}\n")), nil
}
