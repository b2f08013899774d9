// Package provider is a small cloud, and a client for it. The cloud is as awkward as real
// ones are: it picks the IDs, creates slowly, takes no idempotency key for instances,
// shows those late in searches, and answers 429 when it pleases.
package provider

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
)

// The kinds of things.
const (
	Networks  = "networks"
	Subnets   = "subnets"
	Instances = "instances"
)

// Thing is a network, a subnet or an instance.
type Thing struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	// Parent is the ID of the thing that this one is in.
	Parent string `json:"parent,omitempty"`
	// Tag is the creator's, and can be searched for.
	Tag   string `json:"tag,omitempty"`
	Ready bool   `json:"ready"`

	created time.Time
}

// Cloud is the server. Set its fields before the first request.
type Cloud struct {
	// Token is the one credential that it accepts.
	Token string
	// CreateTime is how long a new thing is not ready, and SearchLag how long a new
	// instance is missing from searches.
	CreateTime, SearchLag time.Duration

	mu          sync.Mutex
	things      []Thing
	made, calls int
	bannedUntil time.Time
	locked      string
}

// Things returns all that exists, oldest first.
func (c *Cloud) Things() []Thing {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.things)
}

// Calls counts the requests so far.
func (c *Cloud) Calls() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls
}

// Ban answers every request with 429 for a while.
func (c *Cloud) Ban(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bannedUntil = time.Now().Add(d)
}

// Lock makes every delete of the thing with that ID fail, until another is locked.
func (c *Cloud) Lock(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.locked = id
}

// ServeHTTP serves POST /kind, GET /kind?tag= or ?id=, and DELETE /kind?id=.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
	kind, query := r.URL.Path[1:], r.URL.Query()
	switch rest := time.Until(c.bannedUntil); {
	case r.Header.Get("Authorization") != "Bearer "+c.Token:
		http.Error(w, "the token is not valid", http.StatusUnauthorized)
	case rest > 0:
		w.Header().Set("Retry-After", fmt.Sprint(math.Ceil(rest.Seconds())))
		http.Error(w, "too many requests", http.StatusTooManyRequests)
	case r.Method == http.MethodPost:
		c.create(w, Thing{Kind: kind, Parent: query.Get("parent"), Tag: query.Get("tag")})
	case r.Method == http.MethodDelete:
		c.delete(w, query.Get("id"))
	default:
		c.reply(w, slices.IndexFunc(c.things, func(t Thing) bool {
			searchable := t.Tag != "" && (kind != Instances || time.Since(t.created) >= c.SearchLag)
			return t.Kind == kind && (t.ID == query.Get("id") || searchable && slices.Contains(query["tag"], t.Tag))
		}))
	}
}

func (c *Cloud) create(w http.ResponseWriter, thing Thing) {
	if thing.Kind != Networks && !slices.ContainsFunc(c.things, func(t Thing) bool { return t.ID == thing.Parent }) {
		http.Error(w, "the parent does not exist", http.StatusBadRequest)
		return
	}
	// The tag is an idempotency key, except where one would matter most.
	i := slices.IndexFunc(c.things, func(t Thing) bool { return t.Kind == thing.Kind && t.Tag == thing.Tag })
	if i < 0 || thing.Kind == Instances || thing.Tag == "" {
		c.made++
		thing.ID, thing.created = fmt.Sprintf("%.3s-%04d", thing.Kind, c.made), time.Now()
		i, c.things = len(c.things), append(c.things, thing)
	}
	c.reply(w, i)
}

func (c *Cloud) delete(w http.ResponseWriter, id string) {
	switch {
	case id == c.locked:
		http.Error(w, id+" is protected against deletion", http.StatusConflict)
	case slices.ContainsFunc(c.things, func(t Thing) bool { return t.Parent == id }):
		http.Error(w, id+" is not empty", http.StatusConflict)
	default:
		c.things = slices.DeleteFunc(c.things, func(t Thing) bool { return t.ID == id })
		fmt.Fprint(w, "{}")
	}
}

func (c *Cloud) reply(w http.ResponseWriter, i int) {
	if i < 0 {
		http.Error(w, "not found", http.StatusNotFound)
		return
	}
	thing := c.things[i]
	thing.Ready = time.Since(thing.created) >= c.CreateTime
	_ = json.NewEncoder(w).Encode(thing) // a client that has gone needs no answer
}
