package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"time"
)

const (
	// quiet is how long an operator must have done nothing to count as settled.
	quiet = 300 * time.Millisecond
	// patience is how long it may do nothing while the state is still wrong.
	patience = time.Minute
	// runLimit ends a run whose operator never comes to rest.
	runLimit = 30 * time.Minute
)

// scenario is one case of the benchmark.
type scenario struct {
	name   string
	styles []style
	rounds int

	objects, children int
	unrelated         int
	track, declared   bool
	shards            int
	latency           time.Duration
	idle              time.Duration // how long the restarted operator is watched after it has settled
	backlog           bool          // add a restart during which some objects are edited
	edits, rate       int           // if set, steady edits and their number a second, in place of the phases
	mocked, streamed  bool          // only a restart, against a mock, which may stream its list

	// keepChildren leaves the children to the operator when their parents are deleted.
	keepChildren bool
}

// sample is the result of one run of one operator.
type sample struct {
	create, restart, edit, delete tally
	settled                       tally   // restart, or the start of steady edits, when it first came to rest
	shards                        []tally // each process's part of restart
	overtaking                    overtaking
	waits                         []time.Duration // from each steady edit to Ready, in ascending order
}

func (s sample) phases() []tally { return []tally{s.create, s.restart, s.edit, s.delete} }

// deployment is the processes of one operator: one for each shard.
type deployment []*process

// with runs use while the operator is up.
func (c *cluster) with(ctx context.Context, s scenario, j job, phase string, use func(deployment) error) (err error) {
	j.Children, j.Declared, j.Track, j.Latency = s.children, s.declared, s.track, s.latency
	if !s.mocked {
		j.Kubeconfig = c.plane.Kubeconfig()
	}
	var d deployment
	defer func() {
		for _, p := range d {
			err = errors.Join(err, p.stop())
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", phase, err)
		}
	}()
	for shard := range max(s.shards, 1) {
		if s.shards > 0 {
			j.Shard = strconv.Itoa(shard)
		}
		if c.profiles != "" {
			j.Profile = filepath.Join(c.profiles, fmt.Sprintf("%s%s-%s-%s", s.name, j.Shard, j.Style, phase))
		}
		p, err := startProcess(ctx, j)
		if err != nil {
			return err
		}
		d = append(d, p)
	}
	return use(d)
}

func (d deployment) ask(q query) (total tally, parts []tally, _ error) {
	for _, p := range d {
		t, err := p.ask(q)
		if err != nil {
			return total, nil, err
		}
		total.add(t)
		parts = append(parts, t)
	}
	return total, parts, nil
}

type check func(context.Context, scenario) error

// settle waits until the operator is at rest and the state is right. It leaves
// the server alone while the operator works.
func (d deployment) settle(ctx context.Context, s scenario, right check) (tally, error) {
	for began := time.Now(); ; {
		if err := sleep(ctx, quiet/4); err != nil {
			return tally{}, err
		}
		t, _, err := d.ask(query{})
		if err != nil {
			return t, err
		}
		rest := time.Since(later(began, t.LastActive))
		if t.InFlight > 0 || rest < quiet || t.Calls < s.objects && rest < patience {
			continue
		}
		if err = right(ctx, s); err == nil && t.Calls < s.objects {
			err = fmt.Errorf("only %d calls for %d objects", t.Calls, s.objects)
		}
		if err == nil {
			t, _, err = d.ask(query{})
			return t, err
		}
		if rest > patience {
			return t, fmt.Errorf("the operator has come to rest, but %w", err)
		}
	}
}

// run takes the objects through their lives under one operator, and leaves nothing behind.
func (c *cluster) run(ctx context.Context, s scenario, how style) (result sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	if s.mocked {
		return c.restart(ctx, s, how)
	}
	j := job{Style: how}
	phase := func(name string, into *tally, right check) error {
		return c.with(ctx, s, j, name, func(d deployment) (err error) {
			*into, err = d.settle(ctx, s, right)
			return err
		})
	}
	if err := c.createAll(ctx, s, "first"); err != nil {
		return result, err
	}
	if s.edits > 0 {
		err = c.with(ctx, s, j, "steady", func(d deployment) (err error) {
			if result.settled, err = d.settle(ctx, s, c.checkReady); err != nil {
				return err
			}
			result.waits, err = c.steady(ctx, s, d)
			return err
		})
		return result, err
	}
	if err := phase("create", &result.create, c.checkReady); err != nil {
		return result, err
	}
	if err := c.with(ctx, s, j, "restart", func(d deployment) (err error) {
		if result.settled, err = d.settle(ctx, s, c.checkReady); err != nil {
			return err
		}
		if err := sleep(ctx, s.idle); err != nil {
			return err
		}
		result.restart, result.shards, err = d.ask(query{Memory: true})
		return err
	}); err != nil {
		return result, err
	}
	if s.backlog {
		if result.overtaking, err = c.backlog(ctx, s, how); err != nil {
			return result, err
		}
	}
	if err := each(s.objects, func(i int) error { return c.edit(ctx, widget(i), "second") }); err != nil {
		return result, err
	}
	if err := phase("edit", &result.edit, c.checkReady); err != nil {
		return result, err
	}
	if err := c.deleteAll(ctx, s); err != nil {
		return result, err
	}
	// Standing in for the garbage collector ahead of time keeps child deletes out of every operator's time.
	if !s.keepChildren {
		if err := c.deleteConfigMaps(ctx, roleChild); err != nil {
			return result, err
		}
	}
	if err := phase("delete", &result.delete, c.checkGone); err != nil {
		return result, err
	}
	return result, c.deleteConfigMaps(ctx, roleChild)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
