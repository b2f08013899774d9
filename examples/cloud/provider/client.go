package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/external"
)

// Client calls a cloud. Its errors tell the kit what they mean.
type Client struct {
	URL   string
	HTTP  *http.Client
	Token string
}

var errNotFound = errors.New("not found")

// Find returns the thing with that ID, or else one with any of the tags.
func (c Client) Find(ctx context.Context, kind, id string, tags ...string) (thing Thing, ok bool, err error) {
	thing, err = c.call(ctx, http.MethodGet, kind, url.Values{"id": {id}, "tag": tags})
	if errors.Is(err, errNotFound) {
		return thing, false, nil
	}
	return thing, err == nil, err
}

// Create begins to make a thing.
func (c Client) Create(ctx context.Context, kind, parent, tag string) (Thing, error) {
	return c.call(ctx, http.MethodPost, kind, url.Values{"parent": {parent}, "tag": {tag}})
}

// Delete removes a thing, which must be empty.
func (c Client) Delete(ctx context.Context, thing Thing) error {
	_, err := c.call(ctx, http.MethodDelete, thing.Kind, url.Values{"id": {thing.ID}})
	return err
}

func (c Client) call(ctx context.Context, method, kind string, query url.Values) (thing Thing, err error) {
	req, err := http.NewRequestWithContext(ctx, method, c.URL+"/"+kind+"?"+query.Encode(), nil)
	if err != nil {
		return thing, err
	}
	req.Header.Set("Authorization", "Bearer "+c.Token)
	resp, err := c.HTTP.Do(req)
	if err != nil {
		// Whether the request arrived is unknown.
		return thing, &ctrlkit.Failure{Err: err, Reason: "ProviderUnreachable", Transient: true}
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return thing, json.NewDecoder(resp.Body).Decode(&thing)
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 200)) // the status says enough without it
	err = fmt.Errorf("%s %s: %s", method, kind, strings.TrimSpace(string(text)))
	switch seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")); {
	case resp.StatusCode == http.StatusNotFound:
		return thing, errNotFound
	case resp.StatusCode == http.StatusTooManyRequests:
		err = &ctrlkit.Failure{Err: err, Reason: "Throttled", RetryAfter: time.Duration(seconds) * time.Second, Transient: true}
	case resp.StatusCode >= http.StatusInternalServerError:
		return thing, &ctrlkit.Failure{Err: err, Reason: "ProviderFailed", Transient: true}
	}
	if method == http.MethodPost {
		err = external.NotCreated(err) // it has said no
	}
	return thing, err
}
