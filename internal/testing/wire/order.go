package wire

import (
	"encoding/json"
	"hash/crc32"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// leastStagger is how long Stagger takes at least.
const leastStagger = 20 * time.Microsecond

// AwaitEvents lets the events of the writes so far arrive on a Repeatable tap, where each is a nanosecond
// late for every commit before it. One call is over before a staggered pass or write can follow from them.
func AwaitEvents() { time.Sleep(leastStagger - time.Microsecond) }

// Stagger delays its caller by under half a fake millisecond, by name. Writes or
// passes that are due at one instant then come in the same order in every run.
func Stagger(name string) {
	const slots, slot = 4096, 100 * time.Nanosecond
	time.Sleep(leastStagger + time.Duration(crc32.ChecksumIEEE([]byte(name))%slots)*slot)
}

// Staggered returns a copy of cfg whose writes take their turns as those on a Staggered tap do.
func Staggered(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return staggered{next} })
	return cfg
}

type staggered struct{ next http.RoundTripper }

func (s staggered) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodGet {
		Stagger(req.URL.Path)
	}
	return s.next.RoundTrip(req)
}

// HoldAll holds every resource that is watched now. catchUp delivers only the
// last event of each object, and begins with the resource that changed last, so
// that the states in between are never seen. It calls pause after each resource.
func (t *Tap) HoldAll() (catchUp func(pause func())) {
	releases := map[string]func(){}
	t.mu.Lock()
	for s := range t.streams {
		releases[s.resource] = nil
	}
	t.mu.Unlock()
	for resource := range releases {
		releases[resource] = t.Hold(resource)
	}
	return func(pause func()) {
		newest := t.condense()
		resources := slices.Sorted(maps.Keys(releases))
		slices.SortStableFunc(resources, func(a, b string) int { return newest[b] - newest[a] })
		for _, resource := range resources {
			releases[resource]()
			if newest[resource] > 0 {
				pause()
			}
		}
	}
}

// condense drops the waiting events that a later one supersedes, and returns each resource's newest version.
func (t *Tap) condense() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	newest := map[string]int{}
	for s := range t.streams {
		last, added := map[types.UID]int{}, map[types.UID]bool{}
		for i, line := range s.events {
			var event struct {
				Type   watch.EventType
				Object metav1.PartialObjectMetadata
			}
			if json.Unmarshal(line, &event) != nil || event.Object.UID == "" {
				continue
			}
			uid := event.Object.UID
			if earlier, ok := last[uid]; ok {
				s.events[earlier] = nil
			}
			last[uid], added[uid] = i, added[uid] || event.Type == watch.Added
			if added[uid] && event.Type == watch.Deleted {
				s.events[i] = nil
			}
			version, _ := strconv.Atoi(event.Object.ResourceVersion) // the in-memory cluster's are numbers
			newest[s.resource] = max(newest[s.resource], version)
		}
		s.events = slices.DeleteFunc(s.events, func(line []byte) bool { return line == nil })
	}
	return newest
}
