package dag_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// BenchmarkGraph measures the graph's own cost, with every step changing the status.
func BenchmarkGraph(b *testing.B) {
	const layer = 5
	shapes := []struct {
		name string
		// span returns the range of steps that step i comes after.
		span func(i int) (from, to int)
	}{
		{"chain", func(i int) (int, int) { return i - 1, i }},
		{"wide", func(int) (int, int) { return 0, 0 }},
		{"layered", func(i int) (int, int) { return (i/layer - 1) * layer, i / layer * layer }},
	}
	for _, shape := range shapes {
		for _, size := range []int{10, 100, 1000} {
			b.Run(fmt.Sprintf("%s/%d", shape.name, size), func(b *testing.B) {
				steps := make([]step, size)
				for i := range steps {
					steps[i] = step{Name: strconv.Itoa(i), Run: edits(func(s *testapi.WidgetStatus) { s.Count++ })}
					for from, to := shape.span(i); from >= 0 && from < to; from++ {
						steps[i].After = append(steps[i].After, strconv.Itoa(from))
					}
				}
				graph := graphOf(b, steps...)
				b.ReportAllocs()
				for b.Loop() {
					if _, err := graph.CreateOrUpdate(b.Context(), literal()); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/step")
			})
		}
	}
}
