package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// A variant is the operator as it should be, or with one guard switched off to
// show that the soak notices.
type variant string

const (
	sound       variant = "sound"
	whole       variant = "whole"
	noFinalizer variant = "no-finalizer"
	noElection  variant = "no-election"
)

var variants = []variant{sound, whole, noFinalizer, noElection}

// provokes returns what the missing guard must lead to.
func (v variant) provokes() (violation, bool) {
	want, ok := map[variant]violation{noFinalizer: leaked, noElection: overlapped}[v]
	return want, ok
}

func (v variant) expectation() string {
	if want, ok := v.provokes(); ok {
		return fmt.Sprintf("%s has %s, as it must", v, want)
	}
	return fmt.Sprintf("%s has no violation", v)
}

// A violation is a broken promise.
type violation string

const (
	leaked      violation = "leaked resources"
	doubled     violation = "doubled resources"
	untrue      violation = "Ready objects that differ from their resource"
	stuck       violation = "stuck objects"
	resurrected violation = "resurrected objects"
	vanished    violation = "objects gone before their delete"
	stripped    violation = "foreign finalizers lost"
	overlapped  violation = "overlapping passes"
	bereft      violation = "calls whose credentials had gone"
	crashed     violation = "replicas that crashed or hung"
)

var violations = []violation{leaked, doubled, untrue, stuck, resurrected, vanished, stripped, overlapped, bereft, crashed}

// An event is something that a run counts.
type event string

const (
	lived      event = "object lives"
	passed     event = "passes"
	made       event = "resources created"
	killed     event = "SIGKILL"
	cutShort   event = "passes cut short by SIGKILL"
	terminated event = "SIGTERM"
	restarted  event = "API server restarts"
	throttled  event = "429 replies"
	failed     event = "500 replies"
	replyLost  event = "lost replies"
	expired    event = "expired watches"
	started    event = "processes started"
	deposed    event = "leases lost"
)

var events = []event{lived, passed, made, killed, cutShort, terminated, restarted, throttled, failed, replyLost, expired, started, deposed}

// report is what one run saw.
type report struct {
	plan    plan
	variant variant
	took    time.Duration
	counts  map[event]int
	found   map[violation][]string
}

// verdict is nil if the run did all that was planned and found what it should.
func (r report) verdict() error {
	var problems []error
	planned := map[event]int{
		lived: r.plan.Lives, killed: r.plan.Kills, terminated: r.plan.Terms, restarted: r.plan.Restarts,
		made: 1, throttled: 1, failed: 1, replyLost: 1, expired: 1,
	}
	for _, e := range events {
		if r.counts[e] < planned[e] {
			problems = append(problems, fmt.Errorf("the run proves too little: %s: %d, of at least %d", e, r.counts[e], planned[e]))
		}
	}
	if want, ok := r.variant.provokes(); ok {
		if len(r.found[want]) == 0 {
			problems = append(problems, fmt.Errorf("the soak found no %s, although their guard was off", want))
		}
		return errors.Join(problems...)
	}
	for _, v := range violations {
		if n := len(r.found[v]); n > 0 {
			problems = append(problems, fmt.Errorf("%s: %d", v, n))
		}
	}
	return errors.Join(problems...)
}

func (r report) String() string {
	const examples = 3
	var b strings.Builder
	fmt.Fprintf(&b, "\n%s, seed %d, %s\n", r.variant, r.plan.Seed, r.took.Round(time.Second))
	for _, e := range events {
		fmt.Fprintf(&b, "%7d %s\n", r.counts[e], e)
	}
	for _, v := range violations {
		found := r.found[v]
		fmt.Fprintf(&b, "%7d %s\n", len(found), v)
		for _, detail := range found[:min(len(found), examples)] {
			fmt.Fprintf(&b, "          %s\n", detail)
		}
	}
	return b.String()
}
