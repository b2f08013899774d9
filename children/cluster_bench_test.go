package children_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

// hub runs a controller on the real server, for spokes that are in memory behind sockets.
func hub(b *testing.B, spokes int) (r *rig, all []*spoke, stop func()) {
	c, namespace := testenv.New(b)
	r = &rig{Rig: testenv.NewRig(b, c)}
	r.Namespace = namespace
	for range spokes {
		all = append(all, spokeInMemory(b))
	}
	return r, all, r.run(placed("main"))
}

// BenchmarkDeadSpokes times 80 parents on eight spokes until they are ready: alone, and among 20 on
// one spoke that refuses connections and one that never answers. A new controller finds all of them waiting.
func BenchmarkDeadSpokes(b *testing.B) {
	for _, dead := range []bool{false, true} {
		b.Run(fmt.Sprint("dead=", dead), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				r, spokes, stop := hub(b, 10)
				stop()
				spokes[0].become(refusing)
				spokes[1].become(silent)
				var served []*widget
				for i := range 100 {
					if name := fmt.Sprint("p", i); i%10 >= 2 {
						served = append(served, r.parentOn(spokes[i%10], name, "default/"+name))
					} else if dead {
						r.parentOn(spokes[i%10], name, "default/"+name)
					}
				}
				b.StartTimer()
				stop = r.run(placed("main"))
				for _, p := range served {
					r.ready(p)
				}
				b.StopTimer()
				stop()
				b.StartTimer()
			}
		})
	}
}

// BenchmarkSpokesInUse reports what 100 parents cost on a growing number of spokes, and what is left once they have gone.
// The heap is that of the whole process, so it includes the spokes' side of each connection, and the logs of requests that tests keep.
func BenchmarkSpokesInUse(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / 1024
	}
	for _, count := range []int{1, 10, 100} {
		b.Run(fmt.Sprint("spokes=", count), func(b *testing.B) {
			r, spokes, _ := hub(b, count)
			sum := func(of func(*spoke) int32) (total float64) {
				for _, s := range spokes {
					total += float64(of(s))
				}
				return total
			}
			requests, watches := func(s *spoke) int32 { return s.requests.Load() }, func(s *spoke) int32 { return s.open.Load() }
			round := func() (inUse, watching float64) {
				var parents []*widget
				for i := range 100 {
					parents = append(parents, r.ready(r.parentOn(spokes[i%count], fmt.Sprint("p", i), fmt.Sprint("default/p", i))))
				}
				inUse, watching = heap(), sum(watches)
				for _, p := range parents {
					r.delete(p)
					r.Gone(p)
				}
				r.Eventually("no watch is left", func() bool { return sum(watches) == 0 })
				return inUse, watching
			}
			round()
			for b.Loop() {
				heapBefore, requestsBefore, goroutines := heap(), sum(requests), runtime.NumGoroutine()
				inUse, watching := round()
				b.ReportMetric(sum(requests)-requestsBefore, "requests")
				b.ReportMetric(watching, "watches")
				b.ReportMetric(inUse-heapBefore, "KiB-in-use")
				b.ReportMetric(heap()-heapBefore, "KiB-after")
				b.ReportMetric(float64(runtime.NumGoroutine()-goroutines), "goroutines-after")
			}
		})
	}
}
