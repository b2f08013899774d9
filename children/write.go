package children

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
)

// This file plans the writes for what Desired has returned, and makes them.

// applyAll goes through the stages until one has written or met a surprise, and then reports that Desired must be asked again.
func (r *run) applyAll(ctx context.Context, wants []want) (again bool, err error) {
	in := r.inventory
	r.written, r.waiting, r.retry = map[childKey]bool{}, map[childKey]string{}, ctrlkit.Done()
	if again, err = r.claim(ctx, wants); again || err != nil {
		return again, err
	}
	r.applied = true
	var stages [apply.Stages][]want
	for _, w := range wants {
		stages[apply.StageOf(w.key.kind)] = append(stages[apply.StageOf(w.key.kind)], w)
	}
	var blocker string
	for _, stage := range stages {
		if again, err = r.applyStage(ctx, stage, blocker); again || err != nil || len(r.written) > 0 || in.postponed > 0 {
			return true, err
		}
		for _, w := range stage {
			if wait := r.waiting[w.key]; blocker == "" && (!r.isApplied(w) || wait != "" && !strings.HasSuffix(wait, waitsForTurn)) {
				blocker = w.key.String()
			}
		}
	}
	return false, nil
}

// applyStage plans and writes until no child can move on, and reports whether it has met a surprise. blocker names
// a child of an earlier stage that is not as desired, if there is one: Pods must not roll onto an old configuration.
func (r *run) applyStage(ctx context.Context, wants []want, blocker string) (surprised bool, err error) {
	situations := make([]situation, len(wants))
	for i, w := range wants {
		situations[i] = r.situationOf(ctx, w, blocker)
	}
	for {
		p := makePlan(situations)
		if p.checkParent {
			if err := r.inventory.checkParent(ctx); err != nil {
				return false, err
			}
		}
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
			situations[i] = r.situationOf(ctx, wants[i], blocker)
		}
	}
}

func (r *run) situationOf(ctx context.Context, w want, blocker string) situation {
	in := r.inventory
	if w.unserved {
		r.awaitCRD(w)
		return situation{kind: w.kind, held: true}
	}
	r.findAnchor(ctx, w)
	live := in.live[w.key]
	s := situation{
		kind: w.kind, exists: live != nil, existedBefore: in.memory.records[w.key].uid != "",
		retained: w.retained, failed: in.failed[w.key] != nil, refusedInPlace: r.refusedInPlace[w.key],
		unguarded: r.guardFor(w.key, w.body) != apply.ByVersion,
	}
	if s.exists {
		s.terminating = live.GetDeletionTimestamp() != nil
		s.upToDate = r.upToDate(w)
		s.needsMarks = !r.written[w.key] && !r.shared[w.key] && !r.isWrittenOut(w.key) && in.family.repairs(live, w.key, w.retained) != nil
	}
	if s.exists && w.kind.MaxUnavailable > 0 {
		s.ready, _, _ = r.isReady(ctx, w, live) // one that has failed is not ready
	}
	if s.upToDate || s.exists && w.kind.Update == OnDelete {
		in.noteAsDesired(w)
	} else if s.held = s.exists && blocker != "" && apply.Changes(w.body, live); s.held {
		r.waiting[w.key] = w.key.String() + " is not changed until " + blocker + " is"
	} else {
		s.limited = r.isLimited(w.key, w.body)
	}
	return s
}

// awaitCRD says that a child waits for its kind. The CRD's event ends that wait, but discovery follows a moment later.
func (r *run) awaitCRD(w want) {
	r.waiting[w.key] = w.key.String() + " waits for its kind to be served"
	for key, live := range r.inventory.live {
		if status, _ := live.Object["status"].(map[string]any); key.kind == apply.CRD && condition(status, "Established")["status"] == "True" && apply.KindDefinedBy(live) == w.key.kind {
			r.retry = ctrlkit.Merge(r.retry, ctrlkit.RequeueAfter(250*time.Millisecond))
		}
	}
}

// findAnchor makes sure that the UID of the child's Namespace is known, if it needs that for a second owner.
func (r *run) findAnchor(ctx context.Context, w want) {
	in, name := r.inventory, anchorOf(w.key)
	if !in.family.isAnchored(w.key, w.retained) || in.family.namespaces[name] != "" || in.failed[w.key] != nil {
		return
	}
	if live := in.live[w.key]; live != nil && in.owns(w.key) && child.IsAnchored(live) {
		refs := child.OwnersOf(live)
		uid, _ := refs[slices.IndexFunc(refs, child.IsAnchor)].(map[string]any)["uid"].(string)
		in.family.namespaces[name] = types.UID(uid)
		return
	}
	namespace, err := in.server.Get(ctx, apply.Named(apply.Namespace.WithVersion("v1"), client.ObjectKey{Name: name}))
	switch {
	case err != nil:
		in.failed[w.key] = fmt.Errorf(`%s must outlast a foreground deletion, for which it gets a Namespace as a second owner: grant "get" on namespaces in the controller's role: %w`, w.key, err)
	case namespace == nil:
		in.failed[w.key] = fmt.Errorf("create %s: its namespace does not exist", w.key)
	default:
		in.family.namespaces[name] = namespace.GetUID()
	}
}

// carryOut makes the writes of a plan, and returns the positions of their children.
func (r *run) carryOut(ctx context.Context, wants []want, p plan) (tried []int, surprised bool) {
	var creates, updates []int
	for i, m := range p.moves {
		switch {
		case m < create:
		case m == create:
			creates = append(creates, i)
		default:
			updates = append(updates, i)
		}
	}
	// Creates go first: one that finds its name taken puts the other bodies in doubt. But a
	// set too large for one pass would then find names taken for ever, and take none over.
	phases := [][]int{creates, updates}
	if r.inventory.memory.ranOutOfTime {
		phases = [][]int{updates, creates}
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
	writtenBefore := len(r.writes)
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
			r.writes[w.key]++
			r.othersWritten[w.key] = writtenBefore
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
