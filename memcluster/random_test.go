package memcluster_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

var (
	seeds    = flag.Int("seeds", 4, "how many random sequences to compare")
	requests = flag.Int("requests", 300, "the length of each random sequence")
)

// TestRandomRequestsGetTheSameAnswers also compares every event that the requests cause.
// It leaves out owner references, because a real collector acts at a moment of its own.
func TestRandomRequestsGetTheSameAnswers(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			conform(t, func(a *api) {
				g := &generator{api: a, Rand: rand.New(rand.NewPCG(uint64(seed), 0)), seen: map[string][]answer{}}
				watched := []resource{configMaps, secrets, leases, gadgets, plainWidgets}
				var from []string
				for _, r := range watched {
					from = append(from, a.create(r, `{metadata: {name: first}}`).is(201).version())
				}
				var streams []stream
				for i, r := range watched {
					streams = append(streams, a.watch(r, "resourceVersion=%s&labelSelector=%s", from[i], g.pick("", "a!%3Dtwo")))
				}
				codes := map[int]int{}
				for range *requests {
					codes[g.request(append(watched, gadgets, betaGadgets)).code]++
				}
				a.Logf("answers by status code: %v", codes)
				if accepted := codes[200] + codes[201]; accepted < *requests/3 || codes[409] == 0 || codes[422] == 0 {
					a.Errorf("the sequence is too one-sided to show anything: %v", codes)
				}
				for i, r := range watched {
					a.create(r, `{metadata: {name: last}}`).is(201)
					for name := ""; name != "last"; {
						name = streams[i].any().field("object.metadata.name")
					}
				}
			})
		})
	}
}

// generator draws the same numbers whatever the answers are, so both clusters get the same requests.
type generator struct {
	*api
	*rand.Rand
	seen map[string][]answer // every state of each object, by kind and name
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// some joins a random subset of fields.
func (g *generator) some(percent int, fields ...string) string {
	var chosen []string
	for _, field := range fields {
		if g.IntN(100) < percent && field != "" {
			chosen = append(chosen, field)
		}
	}
	return strings.Join(chosen, ", ")
}

func (g *generator) word() string { return g.pick("one", "two") }

// known returns the latest state of an object, or now and then an earlier one.
func (g *generator) known(id string) (uid, version string) {
	back, states := max(0, g.IntN(12)-8), g.seen[id]
	if len(states) == 0 {
		return "unknown", "1"
	}
	state := states[max(0, len(states)-1-back)]
	return state.uid(), state.version()
}

// body returns an object to send to the main resource or to its status.
//
// A write with content that the server discards still renews its manager's time, which reorders
// managedFields only if a second has passed. So that the clock cannot decide whether
// there is a new version, such a body also carries a real change.
func (g *generator) body(r resource, id, manager string, toStatus bool, versionPercent int) string {
	uid, version := g.known(id)
	labels := g.some(35, "labels: {"+g.some(60, "a: "+g.word(), "b: "+g.word())+"}", "finalizers: ["+g.some(60, "a.dev/one", "a.dev/two")+"]", g.some(10, "generation: 7"))
	var content, status string
	switch r.kind {
	case "ConfigMap":
		content = g.some(80, "data: {"+g.some(60, "a: "+g.word(), "b: "+g.word())+"}")
	case "Secret":
		content = g.some(50, "data: {a: b25l}", "stringData: {"+g.pick("a", "b")+": "+g.word()+"}")
	case "Lease":
		content = g.some(80, "spec: {"+g.some(60, "holderIdentity: "+g.word(), "leaseTransitions: "+g.pick("0", "1"))+"}")
	case "PlainWidget":
		content = g.some(60, "spec: {"+g.some(50, "value: "+g.word(), "size: 1")+"}", "status: {details: {"+g.word()+": x}}")
	case "Gadget":
		content = g.some(70, "spec: {"+g.some(30, "color: "+g.pick("red", "blue", "red", "blue", "pink"), "replicas: "+g.pick("1", "2", "3"), "limit: 2", "note: "+g.pick("text", "null"),
			"tags: ["+g.some(50, "a", "b")+"]", "args: ["+g.some(50, "a", "b")+"]", "extra: {"+g.word()+": {deep: "+g.word()+"}}",
			"ports: ["+g.some(50, "{name: a, target: "+g.pick("1", "web")+"}", "{name: b, protocol: UDP}")+"]", g.some(30, "serial: "+g.word()))+"}")
		status = g.some(50, "phase: "+g.pick("Pending", "Running"), "replicas: "+g.pick("1", "2"))
	}
	if tidy := g.IntN(2) == 0; tidy && toStatus {
		labels, content = "", ""
	} else if tidy {
		status = ""
	}
	change := fmt.Sprintf("{%s: v%d}", manager, g.Uint32())
	switch {
	case toStatus && labels+content != "":
		status = g.some(100, status, "notes: "+change)
	case !toStatus && (status != "" || discarded.MatchString(labels+content)):
		labels = g.some(100, labels, "annotations: "+change)
	}
	if status != "" {
		status = "status: {" + status + "}"
	}
	meta := g.some(100, labels, g.some(15, fmt.Sprintf("uid: %q", uid)), g.some(versionPercent, fmt.Sprintf("resourceVersion: %q", version)))
	return "{" + g.some(100, "metadata: {"+meta+"}", content, status, g.some(3, "stray: 1")) + "}"
}

var discarded = regexp.MustCompile(`\{\}|\[\]|stringData|generation`)

func (g *generator) request(resources []resource) answer {
	r, name := resources[g.IntN(len(resources))], g.pick("a", "b")
	id, target := r.kind+"/"+name, name
	if g.IntN(4) == 0 && r.kind == "Gadget" {
		target += "/status"
	}
	manager, dryRun := g.word(), g.IntN(12) == 0
	body := func(versionPercent int) string { return g.body(r, id, manager, target != name, versionPercent) }
	options := manager
	if dryRun {
		options += "&dryRun=All"
	}
	query := "?fieldManager=" + options

	var got answer
	switch roll := g.IntN(100); {
	case roll < 10:
		got = g.do("POST", r.at(query), "application/json", g.manifest(r, name, "%s", body(0)))
	case roll < 22:
		got = g.update(r, target+query, "%s", body(85))
	case roll < 52:
		got = g.apply(r, target, options+g.pick("", "&force=true"), "%s", body(10))
	case roll < 64:
		got = g.merge(r, target+query, "%s", body(10))
	case roll < 69:
		got = g.patch(r, target+query, strategicPatch, "%s", body(10))
	case roll < 75:
		got = g.merge(r, target+query, `{metadata: {%s: null}}`, g.pick("finalizers", "finalizers", "labels"))
	case roll < 81:
		got = g.patch(r, target+query, jsonPatch, `[%s]`, g.some(50, `{op: test, path: /metadata/finalizers/0, value: a.dev/one}`,
			`{op: remove, path: /metadata/finalizers/0}`, `{op: add, path: /metadata/labels, value: {a: two}}`))
	case roll < 90:
		uid, version := g.known(id)
		options := g.some(20, "dryRun: [All]", "propagationPolicy: Background", "preconditions: {"+g.some(60, fmt.Sprintf("uid: %q", uid), fmt.Sprintf("resourceVersion: %q", version))+"}")
		got, dryRun = g.deleteWith(r, name, "{%s}", options), strings.Contains(options, "dryRun")
	case roll < 91:
		got = g.delete(r, "?labelSelector=a")
	case roll < 96:
		got = g.get(r, target)
	default:
		got = g.get(r, "?labelSelector="+g.pick("", "a", "b%3Done"))
	}
	if got.uid() != "" && !dryRun {
		g.seen[id] = append(g.seen[id], got)
	}
	return got
}
