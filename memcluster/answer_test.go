package memcluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

type answer struct {
	api      *api
	request  string
	code     int
	data     []byte
	warnings int
}

// lookup follows a dotted path. In a list it goes on in every item.
func lookup(value any, path string) any {
	name, rest, _ := strings.Cut(path, ".")
	switch v := value.(type) {
	case map[string]any:
		if path != "" {
			return lookup(v[name], rest)
		}
	case []any:
		each := make([]any, len(v))
		for i := range v {
			each[i] = lookup(v[i], path)
		}
		return each
	default:
		if path != "" {
			return nil
		}
	}
	return value
}

// field prints the value at a path, or nothing if there is none.
func (got answer) field(path string) string {
	if value := lookup(decoded(string(got.data)), path); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}

func (got answer) uid() string     { return got.field("metadata.uid") }
func (got answer) version() string { return got.field("metadata.resourceVersion") }

func (got answer) is(code int) answer {
	got.api.Helper()
	if got.code != code {
		got.api.Fatalf("%s\ngot %d, want %d: %.2000s", got.request, got.code, code, got.data)
	}
	return got
}

func (got answer) has(path, want string) answer {
	got.api.Helper()
	if value := got.field(path); value != want {
		got.api.Errorf("%s\n%s is %q, want %q: %.2000s", got.request, path, value, want, got.data)
	}
	return got
}

func (got answer) says(text string) answer {
	got.api.Helper()
	if message := got.field("message"); !strings.Contains(message, text) {
		got.api.Errorf("%s\nthe message %q lacks %q", got.request, message, text)
	}
	return got
}

// stream is an open watch.
type stream struct {
	api     *api
	request string
	events  *json.Decoder
}

func (a *api) watch(r resource, query string, args ...any) stream {
	a.Helper()
	ctx, cancel := context.WithTimeout(a.Context(), 2*time.Minute)
	path := r.at("?watch=true&" + fmt.Sprintf(query, args...))
	resp := a.send(ctx, "GET", path, "", "")
	a.Cleanup(func() {
		cancel()
		resp.Body.Close()
	})
	if resp.StatusCode != http.StatusOK {
		a.Fatalf("GET %s: %s", path, resp.Status)
	}
	return stream{a, "WATCH " + path, json.NewDecoder(resp.Body)}
}

// next expects an event of a type for a name.
func (s stream) next(eventType, name string) answer {
	s.api.Helper()
	return s.any().has("type", eventType).has("object.metadata.name", name)
}

func (s stream) any() answer {
	s.api.Helper()
	var data json.RawMessage
	expect.NoError(s.api, s.events.Decode(&data))
	got := answer{api: s.api, request: s.request, code: http.StatusOK, data: data}
	s.api.record(got)
	return got
}

// ends expects the stream to end, after any number of events.
func (s stream) ends() {
	s.api.Helper()
	var err error
	for err == nil {
		err = s.events.Decode(new(json.RawMessage))
	}
	if err != io.EOF {
		s.api.Fatalf("%s ended with %v", s.request, err)
	}
}
