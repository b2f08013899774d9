package main

import (
	"context"
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
)

func TestMain(m *testing.M) {
	becomeOperatorIfAsked()
	log.SetLogger(logr.Discard())
	// The race detector otherwise holds each operator for a second as it exits.
	if err := os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestRequestCountsOnARealServer(t *testing.T) {
	if _, err := controlplane.Find(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	c, err := startCluster(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.plane.Stop(); err != nil {
			t.Error(err)
		}
	})
	if err := c.createUnrelated(t.Context(), 3); err != nil {
		t.Fatal(err)
	}
	const n = 8
	run := func(t *testing.T, s scenario, how style) sample {
		t.Helper()
		got, err := c.run(t.Context(), s, how)
		if err != nil {
			t.Fatal(err)
		}
		return got
	}
	plain, family := scenario{objects: n}, scenario{objects: n, children: 3, keepChildren: true}

	// usual races its own cache, so some of its counts only have a least value.
	type count struct {
		n      int
		orMore bool
	}
	exactly := func(create, restart, edit, remove int) [4]count {
		return [4]count{{n: create}, {n: restart}, {n: edit}, {n: remove}}
	}
	for _, tc := range []struct {
		name                string
		scenario            scenario
		how                 style
		writes              [4]count // per object, in each phase
		childDeletes, reads int
	}{
		{name: "plain", scenario: plain, how: usual, writes: [4]count{{2, true}, {n: 1}, {1, true}, {n: 1}}},
		{name: "plain", scenario: plain, how: tuned, writes: exactly(2, 0, 1, 1)},
		{name: "plain", scenario: plain, how: kit, writes: exactly(2, 0, 1, 1)},
		{name: "children", scenario: family, how: usual, writes: [4]count{{5, true}, {1, true}, {4, true}, {1, true}}},
		{name: "children", scenario: family, how: tuned, writes: exactly(5, 0, 4, 1)},
		// The set is hidden in a type of the operator's, so the write that adds the finalizer cannot record it.
		{name: "children", scenario: family, how: kit, writes: exactly(6, 0, 4, 1), childDeletes: 3 * n},
		{name: "declared", scenario: scenario{objects: n, children: 3, declared: true, keepChildren: true}, how: kit, writes: exactly(5, 0, 4, 1), childDeletes: 3 * n},
		{name: "track", scenario: scenario{objects: n, track: true}, how: tuned, writes: exactly(2, 0, 1, 1)},
		{name: "track", scenario: scenario{objects: n, track: true}, how: kit, writes: exactly(2, 0, 1, 1), reads: 3},
		{name: "shards", scenario: scenario{objects: n, shards: 2}, how: kit, writes: exactly(2, 0, 1, 1)},
	} {
		t.Run(tc.name+"/"+string(tc.how), func(t *testing.T) {
			got := run(t, tc.scenario, tc.how)
			var sum tally
			for i, phase := range got.phases() {
				if want := tc.writes[i]; phase.Writes < want.n*n || phase.Writes > want.n*n && !want.orMore {
					t.Errorf("phase %d: %d writes for %d objects, want %+v each", i, phase.Writes, n, want)
				}
				// Those of start-up, on a server that cannot stream a list. One for each pass would be more.
				if phase.Lists > 13 {
					t.Errorf("phase %d: %d lists and watches", i, phase.Lists)
				}
				sum.add(phase)
			}
			if sum.ChildDeletes != tc.childDeletes || sum.Reads != tc.reads || sum.Cached != n {
				t.Errorf("%d child deletes, %d live reads and %d cached, want %d, %d and %d", sum.ChildDeletes, sum.Reads, sum.Cached, tc.childDeletes, tc.reads, n)
			}
		})
	}

	t.Run("every steady edit is timed", func(t *testing.T) {
		waits := run(t, scenario{objects: n, edits: 20, rate: 100}, kit).waits
		if len(waits) != 20 || !slices.IsSorted(waits) || waits[0] <= 0 {
			t.Errorf("the waits are %v", waits)
		}
	})

	t.Run("objects that no operator has seen fail the checks", func(t *testing.T) {
		if err := c.createAll(t.Context(), plain, "first"); err != nil {
			t.Fatal(err)
		}
		for _, right := range []check{c.checkReady, c.checkGone} {
			if err := right(t.Context(), plain); err == nil || !strings.Contains(err.Error(), "widget-00000") {
				t.Errorf("the check returned %v, want it to name the first object", err)
			}
		}
	})
}

func TestARestartAgainstTheMockFindsEveryObjectSettled(t *testing.T) {
	for _, streamed := range []bool{false, true} {
		for _, how := range []style{bare, kit} {
			got, err := (&cluster{}).run(t.Context(), scenario{objects: 600, mocked: true, streamed: streamed}, how)
			if err != nil {
				t.Fatal(err)
			}
			if s := got.settled; s.Calls != 600 || s.Reads != 0 || s.PeakHeap == 0 || s.Processor == 0 || !s.FirstCall.After(s.Started) {
				t.Errorf("%s, streamed: %t: %+v", how, streamed, s)
			}
		}
	}
}

// made returns a sample of 10 objects.
func made(took time.Duration, writes int) sample {
	start := time.Unix(0, 0)
	return sample{create: tally{Writes: writes, FirstWrite: start, LastWrite: start.Add(took)}, restart: tally{Heap: 1e6}}
}

func madeResults(ofKit ...sample) results {
	return results{{
		scenario: scenario{name: "plain", styles: allStyles, objects: 10},
		samples: map[style][]sample{
			usual: slices.Repeat([]sample{made(3*time.Second, 70)}, len(ofKit)), tuned: slices.Repeat([]sample{made(time.Second, 40)}, len(ofKit)), kit: ofKit,
		},
	}}
}

func TestAMissedTargetIsReported(t *testing.T) {
	const nearTuned = "time at most 1.1× that of tuned"
	good, restarting := made(time.Second, 40), made(time.Second, 39)
	restarting.restart.Writes = 1
	for name, tc := range map[string]struct {
		ofKit  []sample
		missed []string
	}{
		"none":                       {ofKit: []sample{good}},
		"one slow round of three":    {[]sample{good, good, made(1200*time.Millisecond, 40)}, []string{nearTuned}},
		"one write too many, once":   {[]sample{good, good, made(time.Second, 41)}, []string{"4 writes per object, the floor"}},
		"slower than tuned":          {[]sample{made(1200*time.Millisecond, 40)}, []string{nearTuned}},
		"hardly faster than usual":   {[]sample{made(2500*time.Millisecond, 40)}, []string{"1.5× as fast as usual", nearTuned}},
		"a write during the restart": {[]sample{restarting}, []string{"restart and idle: no write, and no live read per object"}},
	} {
		var missed []string
		for _, v := range madeResults(tc.ofKit...).verdicts() {
			if !v.met {
				missed = append(missed, v.target)
			}
		}
		if !slices.Equal(missed, tc.missed) {
			t.Errorf("%s: missed %q, want %q", name, missed, tc.missed)
		}
	}
}

func TestOnlyTheMarkedPartOfThePageIsRewritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte("intro\n"+pageBegin+"stale\n"+pageEnd+"method\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	all := madeResults(made(2*time.Second, 40))
	if err := rewritePage(path, all.summary(), all.chart()); err != nil {
		t.Fatal(err)
	}
	page, _ := os.ReadFile(path)
	if before, after, err := readPage(path); before != "intro\n" || after != "method\n" || err != nil ||
		strings.Contains(string(page), "stale") || !strings.Contains(string(page), "| time (s) | 3.00 | 1.00 | 2.00 |") {
		t.Errorf("the page is now (%v):\n%s", err, page)
	}
	if report := all.markdown(); !strings.Contains(report, "| plain | time (s) | tuned | 2.00× |") {
		t.Errorf("the report does not say where the kit loses:\n%s", report)
	}
	chart, _ := os.ReadFile(filepath.Join(filepath.Dir(path), chartFile))
	var svg struct {
		Rects []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal(chart, &svg); err != nil || len(svg.Rects) != 1+3*3 {
		t.Errorf("the chart has %d rectangles (%v), want a background and 9 bars", len(svg.Rects), err)
	}
	if _, _, err := readPage(filepath.Join("..", defaultPage)); err != nil {
		t.Error(err)
	}
}

func TestBadFlagsFailBeforeAnythingStarts(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for want, o := range map[string]options{
		`no "huge"`:        {shrink: 1, cases: "plain,huge"},
		"must be positive": {shrink: 0},
		"needs the lines":  {shrink: 1, page: "main.go"},
	} {
		if err := bench(ended, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", o, err, want)
		}
	}
}
