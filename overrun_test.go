package ctrlkit_test

import (
	"context"
	"testing"
	"time"
)

func TestAPassThatIgnoresItsTimeoutIsReported(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			if req.Object.Name == "heeds" {
				<-ctx.Done()
			} else {
				time.Sleep(time.Hour)
			}
			return nil
		})}, config{Name: r.Namespace, Timeout: time.Minute})
		r.widget("hangs")
		r.widget("heeds")
		time.Sleep(80 * time.Second)
		events, lines := r.Events(r.Namespace, "PassOverdue"), r.Logged("overdue")
		if len(events) != 1 || events[0].Regarding.Name != "hangs" || len(lines) != 1 || r.series()["ctrlkit_overdue_passes"] != 1 {
			r.T.Errorf("events %v, log %q, metrics %v", events, lines, r.series())
		}
		time.Sleep(time.Hour)
		r.waitSeries(map[string]float64{"ctrlkit_overdue_passes": 0})
	})
}
