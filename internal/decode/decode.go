package decode

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kjson "sigs.k8s.io/json"

	"github.com/ctrlkit/ctrlkit/internal/view"
)

// decodeList reads a list one item at a time, and leaves out those that do not
// decode. client-go would fail the whole list at the first.
func (s *source) decodeList(body io.Reader) (*metainternal.List, error) {
	list, decoder := &metainternal.List{}, &listDecoder{}
	decoder.Decoder = kjson.NewDecoderCaseSensitivePreserveInts(io.TeeReader(body, &decoder.read))
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	for decoder.More() {
		key, err := decoder.Token()
		switch {
		case err != nil:
		case key == "items":
			list.Items, err = s.decodeItems(decoder)
		case key == "metadata":
			err = decoder.Decode(&list.ListMeta)
		default:
			err = decoder.Decode(&json.RawMessage{})
		}
		if err != nil {
			return nil, fmt.Errorf("read the list of %s: %w", s.kind.GVK.Kind, err)
		}
	}
	// A reply that was cut short must not pass for a shorter list.
	_, err := decoder.Token()
	return list, err
}

// listDecoder decodes each item straight from the stream, since every further scan of the text adds a tenth to a restart.
type listDecoder struct {
	kjson.Decoder
	// read holds the stream from offset on, for an item that does not decode.
	read   bytes.Buffer
	offset int64
}

// consumed returns the text since the last call.
func (d *listDecoder) consumed() []byte {
	from := d.offset
	d.offset = d.InputOffset()
	return bytes.TrimLeft(d.read.Next(int(d.offset-from)), ", \t\r\n")
}

func (s *source) decodeItems(decoder *listDecoder) (items []runtime.Object, err error) {
	if opening, err := decoder.Token(); err != nil || opening == nil {
		return nil, err
	}
	for decoder.consumed(); decoder.More(); {
		obj := s.kind.New()
		failure := decoder.Decode(obj)
		obj, whole, err := s.sort(obj, decoder.consumed(), failure, false)
		if err != nil {
			return nil, err
		}
		if whole {
			items = append(items, obj)
		}
	}
	_, err = decoder.Token()
	return items, err
}

// sort returns obj, which was decoded from data, or after a failure a placeholder that has its metadata.
func (s *source) sort(obj client.Object, data []byte, failure error, deleted bool) (_ client.Object, whole bool, err error) {
	if failure == nil {
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{}) // as client-go does
		if deleted {
			s.broken.remove(client.ObjectKeyFromObject(obj))
		} else {
			s.broken.mend(obj)
		}
		s.sharer.share(obj)
		return obj, true, nil
	}
	meta := &metav1.PartialObjectMetadata{}
	if utiljson.Unmarshal(data, meta) != nil {
		return nil, false, failure // it is no object at all
	}
	meta.SetGroupVersionKind(s.kind.GVK)
	if deleted {
		s.broken.remove(client.ObjectKeyFromObject(meta))
	} else {
		s.broken.add(newBroken(s.kind, meta, data, failure))
	}
	obj, err = placeholder(s.kind, meta)
	return obj, false, err
}

func (s *source) decodeWatch(ctx context.Context, body io.ReadCloser) watch.Interface {
	events := &eventDecoder{source: s, body: body, decoder: json.NewDecoder(body)}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(logr.FromContextOrDiscard(ctx), events, reporter)
}

type eventDecoder struct {
	source  *source
	body    io.Closer
	decoder *json.Decoder
	// event is reused, so that its buffer is too.
	event struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
}

// Decode turns the change that breaks an object into its departure from the cache,
// which never causes a Delete.
func (d *eventDecoder) Decode() (watch.EventType, runtime.Object, error) {
	for {
		if err := d.decoder.Decode(&d.event); err != nil {
			return "", nil, err
		}
		if d.event.Type == watch.Error {
			status := &metav1.Status{}
			return watch.Error, status, utiljson.Unmarshal(d.event.Object, status)
		}
		obj := d.source.kind.New()
		obj, whole, err := d.source.sort(obj, d.event.Object, utiljson.Unmarshal(d.event.Object, obj), d.event.Type == watch.Deleted || d.event.Type == watch.Bookmark)
		if err == nil && view.EndsList(watch.Event{Type: d.event.Type, Object: obj}) {
			d.source.broken.endList()
		}
		if err != nil || whole || d.event.Type == watch.Bookmark {
			return d.event.Type, obj, err
		}
		if d.event.Type != watch.Added {
			return watch.Deleted, obj, nil
		}
	}
}

func (d *eventDecoder) Close() { _ = d.body.Close() } // it was only read
