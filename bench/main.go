package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const defaultPage = "docs/performance.md"

func scenarios() []scenario {
	return []scenario{
		{name: "plain", styles: allStyles, rounds: 9, objects: 300},
		{name: "children", styles: allStyles, rounds: 6, objects: 60, children: 3, unrelated: 1000, latency: 50 * time.Millisecond, idle: time.Second},
		{name: "declared", styles: []style{tuned, kit}, rounds: 3, objects: 60, children: 3, declared: true, unrelated: 1000, latency: 50 * time.Millisecond, idle: time.Second},
		{name: "track", styles: allStyles, rounds: 3, objects: 60, track: true, unrelated: 1000, idle: time.Second},
		{name: "steady", styles: allStyles, rounds: 3, objects: 100, edits: 500, rate: 100},
		{name: "shards", styles: []style{kit}, rounds: 1, objects: 400, shards: 4},
		{name: "1k", styles: []style{tuned, kit}, rounds: 2, objects: 1000},
		{name: "10k", styles: []style{kit}, rounds: 1, objects: 10_000, backlog: true, idle: 10 * time.Second},
		{name: "listed-10k", styles: []style{bare, kit}, rounds: 3, objects: 10_000, mocked: true},
		{name: "streamed-10k", styles: []style{bare, kit}, rounds: 3, objects: 10_000, mocked: true, streamed: true},
		{name: "listed-100k", styles: []style{bare, kit}, rounds: 3, objects: 100_000, mocked: true},
		{name: "streamed-100k", styles: []style{bare, kit}, rounds: 3, objects: 100_000, mocked: true, streamed: true},
	}
}

type options struct {
	cases          string
	rounds, shrink int
	page, profiles string
}

func main() {
	becomeOperatorIfAsked()
	log.SetLogger(logr.Discard())
	var o options
	flag.StringVar(&o.cases, "cases", "", "run only these, of "+strings.Join(namesOf(scenarios()), ","))
	flag.IntVar(&o.rounds, "rounds", 0, "runs of each operator in each case (default: 1 to 9, by case)")
	flag.IntVar(&o.shrink, "shrink", 1, "divide the numbers of objects by this, for a quick look")
	flag.StringVar(&o.page, "page", "", "the page to rewrite, with its chart (default: "+defaultPage+", unless another flag is given)")
	flag.StringVar(&o.profiles, "profiles", "", "a folder for the operators' CPU and heap profiles")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "bench: %q is no flag: see -h\n", flag.Arg(0))
		os.Exit(2)
	}
	if flag.NFlag() == 0 {
		o.page = defaultPage
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := bench(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func namesOf(all []scenario) (names []string) {
	for _, s := range all {
		names = append(names, s.name)
	}
	return names
}

func (o options) chosen() ([]scenario, error) {
	if o.rounds < 0 || o.shrink < 1 {
		return nil, errors.New("-rounds and -shrink must be positive")
	}
	all := scenarios()
	if o.cases != "" {
		wanted := strings.Split(o.cases, ",")
		for _, name := range wanted {
			if !slices.Contains(namesOf(all), name) {
				return nil, fmt.Errorf("-cases: there is no %q: choose from %v", name, namesOf(all))
			}
		}
		all = slices.DeleteFunc(all, func(s scenario) bool { return !slices.Contains(wanted, s.name) })
	}
	for i := range all {
		all[i].objects = max(all[i].objects/o.shrink, workers)
		if o.rounds > 0 {
			all[i].rounds = o.rounds
		}
	}
	return all, nil
}

func bench(ctx context.Context, o options) (err error) {
	chosen, err := o.chosen()
	if err != nil {
		return err
	}
	// Both are checked first, so that a long run is not wasted.
	if o.page != "" {
		if _, _, err := readPage(o.page); err != nil {
			return err
		}
	}
	if o.profiles != "" {
		if err := os.MkdirAll(o.profiles, 0o755); err != nil {
			return err
		}
	}
	began := time.Now()
	c, err := startCluster(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.plane.Stop()) }()
	c.profiles = o.profiles

	var all results
	for _, s := range chosen {
		r, err := c.measure(ctx, s)
		if err != nil {
			fmt.Println(all.markdown())
			return err
		}
		all = append(all, r)
	}
	provenance := c.provenance(time.Since(began)) + "\n\n"
	fmt.Println(provenance + all.markdown())
	if o.page == "" {
		return nil
	}
	return rewritePage(o.page, provenance+all.summary(), all.chart())
}

// measure runs the operators in turn, round after round, each round led by another.
func (c *cluster) measure(ctx context.Context, s scenario) (result, error) {
	r := result{scenario: s, samples: map[style][]sample{}, childDeletes: map[style]float64{}}
	if err := c.createUnrelated(ctx, s.unrelated); err != nil {
		return r, err
	}
	for round := range s.rounds {
		for i := range s.styles {
			how, began := s.styles[(round+i)%len(s.styles)], time.Now()
			if round == 0 && s.children > 0 {
				untimed := scenario{name: "untimed", objects: workers, children: s.children, keepChildren: true}
				got, err := c.run(ctx, untimed, how)
				if err != nil {
					return r, fmt.Errorf("%s, %s, counting child deletes: %w", s.name, how, err)
				}
				r.childDeletes[how] = float64(got.delete.ChildDeletes) / float64(untimed.objects)
			}
			got, err := c.run(ctx, s, how)
			if err != nil {
				return r, fmt.Errorf("%s, %s: %w", s.name, how, err)
			}
			r.samples[how] = append(r.samples[how], got)
			fmt.Fprintf(os.Stderr, "%s, round %d of %d, %s: took %s%s\n",
				s.name, round+1, s.rounds, how, time.Since(began).Round(time.Second), got.split())
		}
	}
	return r, c.deleteConfigMaps(ctx, roleUnrelated)
}
