package run

import (
	"flag"
	"os"

	"k8s.io/klog/v2"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// client-go complains to klog of every watch that a fault cuts and every event that a crash loses.
// Hundreds of runs would bury the report. Only during init can klog's flags be set without a race.
func init() {
	flags := flag.NewFlagSet("klog", flag.PanicOnError)
	klog.InitFlags(flags)
	_ = flags.Parse([]string{"-logtostderr=false", "-stderrthreshold=FATAL", "-one_output"}) // it would panic
	klog.SetOutput(unlessPlaying{})
}

// unlessPlaying is standard error for every goroutine but those of a run.
type unlessPlaying struct{}

func (unlessPlaying) Write(line []byte) (int, error) {
	if _, inRun := playing.Load(testbed.Bubble()); inRun {
		return len(line), nil
	}
	return os.Stderr.Write(line)
}
