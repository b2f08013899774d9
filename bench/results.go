package main

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// result is all the runs of one scenario.
type result struct {
	scenario
	samples      map[style][]sample
	childDeletes map[style]float64 // per object
}

type results []result

func (all results) named(name string) (result, bool) {
	i := slices.IndexFunc(all, func(r result) bool { return r.name == name })
	if i < 0 {
		return result{}, false
	}
	return all[i], true
}

// A metric is a figure of one run. Less is better.
type metric struct {
	name   string
	format string
	of     func(s sample, objects float64) float64
}

func total(s sample, of func(tally) float64) (sum float64) {
	for _, phase := range s.phases() {
		sum += of(phase)
	}
	return sum
}

func perObject(name string, count func(tally) int) metric {
	return metric{name, "%.2f", func(s sample, objects float64) float64 {
		return total(s, func(t tally) float64 { return float64(count(t)) }) / objects
	}}
}

func percentile(name string, p float64) metric {
	return metric{name, "%.1f", func(s sample, _ float64) float64 {
		return float64(s.waits[int(math.Ceil(p*float64(len(s.waits))))-1]) / float64(time.Millisecond)
	}}
}

func (t tally) seconds() float64 { return t.LastWrite.Sub(t.FirstWrite).Seconds() }

var (
	seconds       = metric{"time (s)", "%.2f", func(s sample, _ float64) float64 { return total(s, tally.seconds) }}
	writes        = perObject("writes per object", func(t tally) int { return t.Writes })
	reads         = perObject("live reads per object", func(t tally) int { return t.Reads })
	calls         = perObject("calls per object", func(t tally) int { return t.Calls })
	heap          = metric{"heap (MB)", "%.2f", func(s sample, _ float64) float64 { return float64(s.restart.Heap) / 1e6 }}
	restartWrites = metric{"writes at restart", "%.0f", func(s sample, _ float64) float64 { return float64(s.restart.Writes) }}
	restartLists  = metric{"lists and watches at restart", "%.0f", func(s sample, _ float64) float64 { return float64(s.restart.Lists) }}
	startUp       = metric{"start to first call (s)", "%.2f", func(s sample, _ float64) float64 { return s.settled.FirstCall.Sub(s.settled.Started).Seconds() }}
	restartTime   = metric{"restart (s)", "%.2f", func(s sample, _ float64) float64 { return s.settled.LastActive.Sub(s.settled.Started).Seconds() }}
	processor     = metric{"processor time (s)", "%.2f", func(s sample, _ float64) float64 { return s.settled.Processor.Seconds() }}
	peakHeap      = metric{"peak heap (MB)", "%.0f", func(s sample, _ float64) float64 { return float64(s.settled.PeakHeap) / 1e6 }}
	medianWait    = percentile("median (ms)", 0.5)
	tailWait      = percentile("99th percentile (ms)", 0.99)
)

func (s scenario) metrics() []metric {
	switch {
	case s.edits > 0:
		return []metric{medianWait, tailWait, startUp}
	case s.mocked:
		return []metric{processor, peakHeap, heap, startUp, restartTime}
	}
	return []metric{seconds, writes, reads, calls, heap, startUp, restartTime, restartWrites, restartLists}
}

// spread is a metric over the rounds.
type spread struct{ median, low, high float64 }

func (r result) spread(how style, m metric) spread {
	var values []float64
	for _, s := range r.samples[how] {
		values = append(values, m.of(s, float64(r.objects)))
	}
	return spreadOf(values)
}

// byRound is the spread of one operator's figure over that of another in the same round.
func (r result) byRound(one, other style, m metric) spread {
	var ratios []float64
	for round, s := range r.samples[one] {
		ratios = append(ratios, m.of(s, float64(r.objects))/m.of(r.samples[other][round], float64(r.objects)))
	}
	return spreadOf(ratios)
}

func spreadOf(values []float64) spread {
	slices.Sort(values)
	n := len(values)
	return spread{median: (values[(n-1)/2] + values[n/2]) / 2, low: values[0], high: values[n-1]}
}

// ratio is the kit's median over another operator's.
func (r result) ratio(other style, m metric) float64 {
	return r.spread(kit, m).median / r.spread(other, m).median
}

func (r result) perObject(m metric) float64 { return r.spread(kit, m).median / float64(r.objects) }

func (s spread) text(format string) string {
	median, low, high := fmt.Sprintf(format, s.median), fmt.Sprintf(format, s.low), fmt.Sprintf(format, s.high)
	if low == high {
		return median
	}
	return fmt.Sprintf("%s (%s–%s)", median, low, high)
}

// split shows where a run's time went.
func (s sample) split() string {
	if s.create.Calls == 0 {
		return ""
	}
	return fmt.Sprintf(" (create %.2f s, restart %.2f s, edit %.2f s, delete %.2f s)",
		s.create.seconds(), s.restart.seconds(), s.edit.seconds(), s.delete.seconds())
}
