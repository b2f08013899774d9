package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// Each operator runs in a process of its own, so that its heap is its own. The
// process reads a job and then queries from its standard input, answers each
// query with a tally, and stops when the input ends.

const operatorEnv = "CTRLKIT_BENCH_OPERATOR"

type query struct{ Memory bool }

// process is the benchmark's end of an operator process.
type process struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	answers *json.Decoder
	stderr  strings.Builder
}

func startProcess(ctx context.Context, j job) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.CommandContext(ctx, self)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), operatorEnv+"=1"), &p.stderr
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.answers = json.NewDecoder(output)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	if err := json.NewEncoder(p.input).Encode(j); err != nil {
		return nil, errors.Join(err, p.stop())
	}
	return p, nil
}

func (p *process) ask(q query) (t tally, err error) {
	if err = json.NewEncoder(p.input).Encode(q); err == nil {
		err = p.answers.Decode(&t)
	}
	if err != nil {
		return t, fmt.Errorf("ask the operator: %w", err)
	}
	return t, nil
}

func (p *process) stop() error {
	if err := errors.Join(p.input.Close(), p.cmd.Wait()); err != nil {
		return fmt.Errorf("the operator: %w\n%s", err, &p.stderr)
	}
	return nil
}

// becomeOperatorIfAsked does not return in a process that startProcess started.
func becomeOperatorIfAsked() {
	if os.Getenv(operatorEnv) == "" {
		return
	}
	// No operator pays for logging.
	log.SetLogger(logr.Discard())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if err := serve(json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(in *json.Decoder, out *json.Encoder) error {
	o := &operator{cache: make(chan client.Reader, 1)}
	err := in.Decode(&o.job)
	if err != nil {
		return err
	}
	o.meter = &meter{latency: o.Latency, work: o.Work, tally: tally{Turns: map[string]int{}}}
	if o.cluster, err = clientcmd.RESTConfigFromKubeConfig(o.Kubeconfig); err != nil {
		return err
	}
	o.cluster.QPS = -1
	o.cluster.Wrap(o.meter.wrap)
	if o.Profile != "" {
		runtime.MemProfileRate = 4096
		cpu, err := os.Create(o.Profile + ".cpu.prof")
		if err != nil {
			return err
		}
		defer cpu.Close()
		if err := pprof.StartCPUProfile(cpu); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	ctx, stop := context.WithCancel(context.Background())
	failure := make(chan error, 1)
	before := liveHeap()
	o.meter.update(func(t *tally) { t.Started = t.LastActive })
	if o.WatchPeak {
		go o.meter.watchPeak(ctx)
	}
	go func() {
		defer stop()
		failure <- o.answer(ctx, in, out, before)
	}()
	if err := o.run(ctx); err != nil {
		return err
	}
	return <-failure
}

func (o *operator) answer(ctx context.Context, in *json.Decoder, out *json.Encoder, heapBefore int64) error {
	for {
		var q query
		if err := in.Decode(&q); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		t := o.meter.read()
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			return err
		}
		t.Processor = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		if q.Memory {
			t.Heap = liveHeap() - heapBefore
			var all testapi.WidgetList
			reader := <-o.cache
			o.cache <- reader
			if err := errors.Join(o.profileHeap(), reader.List(ctx, &all)); err != nil {
				return err
			}
			t.Cached = len(all.Items)
		}
		if err := out.Encode(t); err != nil {
			return err
		}
	}
}

func (o *operator) profileHeap() error {
	if o.Profile == "" {
		return nil
	}
	file, err := os.Create(o.Profile + ".heap.prof")
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool survives one
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
