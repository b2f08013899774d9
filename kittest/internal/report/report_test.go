package report

import (
	"strings"
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit/kittest/internal/judge"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
)

func TestALongTrialTellsItsProgressOnceAMinute(t *testing.T) {
	var live strings.Builder
	f := New(plan.New(nil), Limits{}, &live)
	for step := range 3 {
		if step == 1 {
			f.spoke = f.spoke.Add(-time.Minute)
		}
		f.Try(t, plan.Fault{Mishap: plan.Downtime, Step: step}, func(*testing.T) judge.Verdict { return judge.Verdict{Outcome: judge.Survived} })
	}
	if want := "kittest: 2 faults tried, of which 0 failed; now at " + t.Name() + "/step1_downtime\n"; live.String() != want {
		t.Errorf("got %q, want %q", live.String(), want)
	}
}
