package kittest_test

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests fail on purpose or leave goroutines behind, so each has a process of its own.
const inSubprocess = "KITTEST_SUBPROCESS"

func subprocess(t testing.TB, pattern string, flags ...string) (output string, state *os.ProcessState) {
	t.Helper()
	cmd := exec.Command(os.Args[0], append([]string{"-test.v", "-test.timeout=10m", "-test.run=" + pattern}, flags...)...)
	cmd.Env = append(os.Environ(), inSubprocess+"=1")
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(out), cmd.ProcessState
}

func TestAFailureGivesThePatternThatRepeatsItAlone(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		kittest.Explore(t, options, trialOf(eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
			_, _ = markReady(ctx, c, w)
			return reconcile.Result{}, nil
		}), createWidget))
		return
	}
	all, state := subprocess(t, t.Name())
	pattern := regexp.MustCompile(`go test -run '(.*)'`).FindStringSubmatch(all)
	if state.Success() || pattern == nil {
		t.Fatalf("want a failure with a pattern:\n%s", all)
	}
	wantText(t, all, "of 14 faults, 12 were survived, 2 failed")
	alone, _ := subprocess(t, pattern[1])
	wantText(t, alone, `fault: in step 1, "update widgets/status default/a" is refused`, "this run:  present\n", "0 were survived, 1 failed")
}

func TestAnOperatorThatBlocksOnRealIOFailsWithAdvice(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		kittest.SetPatience(3 * time.Second)
		silent, writer, err := os.Pipe()
		must(t, err)
		defer writer.Close()
		kittest.Explore(t, options, trialOf(func(context.Context, *rest.Config) error {
			_, err := silent.Read(make([]byte, 1))
			return err
		}, createWidget))
		return
	}
	output, state := subprocess(t, t.Name())
	wantText(t, output, "--- FAIL", "blocks on real I/O", "os.(*File).Read", "subprocess_test.go")
	if state.ExitCode() != 1 {
		t.Errorf("want an ordinary failure, got %v:\n%s", state, output)
	}
}

func TestWritesUnderAContendedMutexCanBeExplored(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		kittest.SetPatience(3 * time.Second)
		kittest.Explore(t, options, trialOf(func(ctx context.Context, cluster *rest.Config) error {
			c, err := client.New(cluster, client.Options{})
			if err != nil {
				return err
			}
			var (
				mu sync.Mutex
				wg sync.WaitGroup
			)
			for _, name := range []string{"a", "b"} {
				wg.Go(func() {
					mu.Lock()
					defer mu.Unlock()
					for ctx.Err() == nil && client.IgnoreAlreadyExists(c.Create(ctx, configMap("default", name))) != nil {
						continue
					}
				})
			}
			wg.Wait()
			<-ctx.Done()
			return nil
		}, createWidget))
		return
	}
	output, _ := subprocess(t, t.Name()+"/^step0")
	wantText(t, output, "--- PASS: "+t.Name()+" ", "under a contended mutex")
}
