package main

import (
	"fmt"
	"slices"
	"strings"
)

// verdict says whether the kit met one target.
type verdict struct {
	cases, target, measured string
	met                     bool
}

// verdicts judges the targets whose cases were run. A target is met only if it holds in every round.
func (all results) verdicts() []verdict {
	var list []verdict
	for _, r := range all {
		switch r.name {
		case "plain":
			list = append(list, r.atTheFloor(), r.fasterThanUsual(1.5), r.within(1.1, tuned, seconds))
		case "children":
			list = append(list, r.atTheFloor(), r.fasterThanUsual(2), r.within(1.1, tuned, seconds), r.within(0.25, usual, heap), r.within(1.3, tuned, heap))
		case "declared":
			list = append(list, r.atTheFloor(), r.within(1.1, tuned, seconds))
		case "track":
			most := r.most(func(s sample) int { return max(s.create.Reads, s.restart.Reads, s.edit.Reads, s.delete.Reads) })
			list = append(list, r.within(0.25, usual, heap), r.within(1.3, tuned, heap),
				verdict{r.name, "no live read while unchanged, after a process's first", fmt.Sprintf("%d in %d passes", most, r.objects), most <= 1})
		case "steady":
			list = append(list, r.within(1.15, tuned, medianWait))
		case "listed-100k", "streamed-100k":
			list = append(list, r.within(1.5, bare, processor), r.within(1.1, bare, peakHeap), r.within(0.9, bare, heap))
		case "shards":
			list = append(list, r.evenShards(), r.atTheFloor())
		case "10k":
			if small, ok := all.named("1k"); ok {
				list = append(list, scales(small, r, seconds, "time", "ms", 1e3), scales(small, r, heap, "heap", "KB", 1e3))
			}
			list = append(list, r.aheadOfTheBacklog())
		}
	}
	return append(list, all.restartsForFree()...)
}

func (r result) most(of func(sample) int) (most int) {
	for _, s := range r.samples[kit] {
		most = max(most, of(s))
	}
	return most
}

// floor is the finalizer on and off, and the status and each child once for the create and once for the edit.
func (s scenario) floor() int { return 2 + 2*(1+s.children) }

func (r result) atTheFloor() verdict {
	got := r.spread(kit, writes)
	measured := got.text(writes.format)
	if r.children > 0 {
		measured += fmt.Sprintf(", and %.0f child deletes that the others leave to the garbage collector", r.childDeletes[kit])
	}
	return verdict{r.name, fmt.Sprintf("%d writes per object, the floor", r.floor()), measured, got.high == float64(r.floor())}
}

func (r result) fasterThanUsual(factor float64) verdict {
	got := r.byRound(usual, kit, seconds)
	return verdict{r.name, fmt.Sprintf("%g× as fast as usual", factor), got.text("%.2f"), got.low >= factor}
}

func (r result) within(factor float64, other style, m metric) verdict {
	got := r.byRound(kit, other, m)
	what, _, _ := strings.Cut(m.name, " (")
	return verdict{r.name, fmt.Sprintf("%s at most %g× that of %s", what, factor, other), got.text("%.2f"), got.high <= factor}
}

func (r result) evenShards() verdict {
	v := verdict{cases: r.name, target: "each caches about a quarter of the parents (20% to 30%)", met: true}
	var cached []int
	for _, s := range r.samples[kit] {
		for _, shard := range s.shards {
			cached = append(cached, shard.Cached)
			v.met = v.met && 10*shard.Cached >= 2*r.objects && 10*shard.Cached <= 3*r.objects && s.restart.Cached == r.objects
		}
	}
	v.measured = fmt.Sprintf("%d to %d of %d", slices.Min(cached), slices.Max(cached), r.objects)
	return v
}

func scales(small, large result, m metric, what, unit string, scale float64) verdict {
	a, b := small.perObject(m)*scale, large.perObject(m)*scale
	few, many, sizes := small.spread(kit, m), large.spread(kit, m), float64(large.objects)/float64(small.objects)
	factor := max(few.high*sizes/many.low, many.high/sizes/few.low)
	return verdict{
		small.name + ", " + large.name, what + " per object within 1.3× of each other",
		fmt.Sprintf("%.2f and %.2f %s; at worst %.2f×", a, b, unit, factor), factor <= 1.3,
	}
}

func (r result) aheadOfTheBacklog() verdict {
	worst := slices.MaxFunc(r.samples[kit], func(a, b sample) int { return a.overtaking.before - b.overtaking.before }).overtaking
	return verdict{
		r.name, "edits are handled ahead of the backlog (within its first quarter)",
		fmt.Sprintf("after %d passes, with %d waiting", worst.before, worst.waiting), worst.before > 0 && 4*worst.before <= worst.waiting,
	}
}

func (all results) restartsForFree() []verdict {
	var written, read int
	measured := false
	for _, r := range all {
		measured = measured || r.edits == 0
		written = max(written, r.most(func(s sample) int { return s.restart.Writes + s.restart.ChildDeletes }))
		read = max(read, r.most(func(s sample) int { return s.restart.Reads }))
	}
	if !measured {
		return nil
	}
	return []verdict{{
		"all", "restart and idle: no write, and no live read per object",
		fmt.Sprintf("writes: %d; reads in the whole process: at most %d", written, read), written == 0 && read <= 1,
	}}
}
