package children

import (
	"context"
	"crypto/sha256"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
)

// This file plans the writes for what Desired has returned, and makes them.

// applyAll plans and writes until no child can move on. It reports whether Desired must
// be asked again.
func (r *run) applyAll(ctx context.Context, wants []want) (again bool, err error) {
	r.written, r.waiting, r.retry = map[childKey]bool{}, map[childKey]string{}, ctrlkit.Done()
	if again, err = r.claim(ctx, wants); again || err != nil {
		return again, err
	}
	situations := make([]situation, len(wants))
	for i, w := range wants {
		situations[i] = r.situationOf(ctx, w)
	}
	for {
		p := makePlan(situations)
		if p.checkParent {
			if err := r.inventory.checkParent(ctx); err != nil {
				return false, err
			}
		}
		r.applied = true
		refusals := len(r.refusedInPlace)
		tried, surprised := r.carryOut(ctx, wants, p)
		if surprised {
			_, err = r.claim(ctx, wants)
			return true, err
		}
		if moved := len(r.refusedInPlace) > refusals || len(tried) > 0 && slices.Contains(p.moves, awaitTurn); !moved || r.inventory.postponed > 0 {
			for i, m := range p.moves {
				if m == awaitTurn {
					r.waiting[wants[i].key] = wants[i].key.String() + waitsForTurn
				}
			}
			return false, nil
		}
		// A rollout takes as many plans as it has children, so the others are not judged again.
		for _, i := range tried {
			situations[i] = r.situationOf(ctx, wants[i])
		}
	}
}

func (r *run) situationOf(ctx context.Context, w want) situation {
	in := r.inventory
	live := in.live[w.key]
	s := situation{
		kind: w.kind, exists: live != nil, existedBefore: in.memory.records[w.key].uid != "",
		retained: w.retained, failed: in.failed[w.key] != nil, refusedInPlace: r.refusedInPlace[w.key],
		unguarded: r.guardFor(w.key, w.body) != apply.ByVersion,
	}
	if s.exists {
		s.terminating = live.GetDeletionTimestamp() != nil
		s.upToDate = r.written[w.key] || r.upToDate(w)
		s.needsMarks = !r.written[w.key] && in.family.repairs(live, w.key, w.retained) != nil
	}
	if s.exists && w.kind.MaxUnavailable > 0 {
		s.ready, _, _ = r.isReady(ctx, w, live) // one that has failed is not ready
	}
	if s.upToDate || s.exists && w.kind.Update == OnDelete {
		in.noteAsDesired(w)
	} else {
		s.limited = r.isLimited(w.key, w.body)
	}
	return s
}

// carryOut makes the writes of a plan, and returns the positions of their children.
func (r *run) carryOut(ctx context.Context, wants []want, p plan) (tried []int, surprised bool) {
	var namespaces, creates, updates []int
	for i, m := range p.moves {
		switch {
		case m < create:
		case m == create && wants[i].key.kind == namespaceKind:
			namespaces = append(namespaces, i)
		case m == create:
			creates = append(creates, i)
		default:
			updates = append(updates, i)
		}
	}
	// Creates go first: one that finds its name taken puts the other bodies in doubt. But a
	// set too large for one pass would then find names taken for ever, and take none over.
	phases := [][]int{namespaces, creates, updates}
	if r.inventory.memory.ranOutOfTime {
		phases = [][]int{updates, namespaces, creates}
	}
	for _, phase := range phases {
		if tried = append(tried, phase...); r.write(ctx, wants, phase, p) {
			return tried, true
		}
	}
	return tried, false
}

// write makes the moves of the children at some positions, and reports whether any met a surprise.
func (r *run) write(ctx context.Context, wants []want, positions []int, p plan) (surprised bool) {
	in := r.inventory
	tasks, charges := make([]task, len(positions)), make([]func(*unstructured.Unstructured), len(positions))
	for i, at := range positions {
		w := wants[at]
		live, e := in.live[w.key], r.executor.guarded(r.guardFor(w.key, w.body))
		tasks[i] = task{w.key, func(ctx context.Context) outcome { return e.make(ctx, p.moves[at], w, live) }}
		charges[i] = in.charging(ctx, w.key, w.body)
	}
	for i, o := range in.perform(ctx, tasks) {
		switch w := wants[positions[i]]; {
		case o.err != nil:
		case o.surprise:
			surprised = true
			r.noteRace(w.key, w.body)
			delete(r.refusedInPlace, w.key) // that was said of what was there before
		case o.refusedInPlace:
			r.refusedInPlace[w.key] = true
		default:
			r.written[w.key] = true
			charges[i](o.live)
			in.noteAsDesired(w)
		}
	}
	return surprised
}

// race counts how often in a row the same write was decided on, and then found its child changed. Each
// time the author's functions have seen the change, so the decision does not rest on what keeps changing.
type race struct {
	child types.UID
	// write is the sum of the body, and zero for a delete.
	write [sha256.Size]byte
	lost  int
}

// raceOf returns the race that a write of body, or with nil a delete, is in.
func (r *run) raceOf(key childKey, body *unstructured.Unstructured) (now race) {
	if live := r.inventory.live[key]; live != nil {
		now.child = live.GetUID()
	}
	if body != nil {
		now.write = apply.Sum(body.Object)
	}
	if last := r.races[key]; last.child == now.child && last.write == now.write {
		return last
	}
	return now
}

func (r *run) noteRace(key childKey, body *unstructured.Unstructured) {
	now := r.raceOf(key, body)
	now.lost++
	r.races[key] = now
}

func (r *run) guardFor(key childKey, body *unstructured.Unstructured) apply.Guard {
	if r.races[key].lost == 0 {
		return apply.ByVersion
	}
	return apply.GuardAfter(r.raceOf(key, body).lost)
}
