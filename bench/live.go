package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// This file has the two measurements that edit objects under a running operator.

// steady edits the objects in turn at a fixed rate, and returns how long each edit waited for Ready.
func (c *cluster) steady(ctx context.Context, s scenario, d deployment) ([]time.Duration, error) {
	watching, cancel := context.WithTimeout(ctx, time.Duration(s.edits/s.rate)*time.Second+patience)
	defer cancel()
	events, err := c.watchWidgets(watching)
	if err != nil {
		return nil, err
	}
	defer events.Stop()

	// An edit's wait counts from when it was due, so that a slow server cannot thin out the load.
	start := time.Now().Add(quiet)
	due := func(edit int) time.Time { return start.Add(time.Duration(edit) * time.Second / time.Duration(s.rate)) }
	failures := make([]error, s.objects)
	open := map[string][]int{} // the edits of each object that are not Ready yet
	var editors sync.WaitGroup
	for i := range s.objects {
		var edits []int
		for edit := i; edit < s.edits; edit += s.objects {
			edits = append(edits, edit)
		}
		open[widget(i).Name] = edits
		editors.Go(func() {
			for _, edit := range edits {
				if failures[i] = errors.Join(sleep(ctx, time.Until(due(edit))), c.edit(ctx, widget(i), strconv.Itoa(edit))); failures[i] != nil {
					cancel()
					return
				}
			}
		})
	}
	waits, err := awaitEdits(events, open, due, s.edits)
	editors.Wait()
	if err := errors.Join(err, errors.Join(failures...)); err != nil {
		return nil, err
	}
	if _, err := d.settle(ctx, s, c.checkReady); err != nil {
		return nil, err
	}
	if err := c.deleteAll(ctx, s); err != nil {
		return nil, err
	}
	_, err = d.settle(ctx, s, c.checkGone)
	return waits, err
}

// watchWidgets resumes its watch, since a busy server ends one that falls behind.
func (c *cluster) watchWidgets(ctx context.Context) (watch.Interface, error) {
	// With no version the server waits for its cache to reach etcd's, which an older etcd may never tell it.
	var cached testapi.WidgetList
	if err := c.client.List(ctx, &cached, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}); err != nil {
		return nil, err
	}
	watches := 0
	return watchtools.NewRetryWatcherWithContext(ctx, cached.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
			if watches++; watches > 1 {
				fmt.Fprintln(os.Stderr, "the benchmark's own watch had to be resumed: this round's waits include its lag")
			}
			return c.client.Watch(ctx, &testapi.WidgetList{}, &client.ListOptions{Raw: &from})
		},
	})
}

func awaitEdits(events watch.Interface, open map[string][]int, due func(edit int) time.Time, total int) ([]time.Duration, error) {
	var waits []time.Duration
	for len(waits) < total {
		w, ok := (<-events.ResultChan()).Object.(*testapi.Widget)
		if !ok {
			return nil, fmt.Errorf("the watch ended with %d of %d edits Ready", len(waits), total)
		}
		latest, err := strconv.Atoi(w.Spec.Value)
		if err != nil || !ready(w) {
			continue
		}
		for len(open[w.Name]) > 0 && open[w.Name][0] <= latest {
			waits = append(waits, time.Since(due(open[w.Name][0])))
			open[w.Name] = open[w.Name][1:]
		}
	}
	slices.Sort(waits)
	return waits, nil
}

const (
	// backlogTime is how long the workers take over the backlog. Handlers that do
	// nothing would be through it before an edit could arrive.
	backlogTime  = 5 * time.Second
	backlogEdits = 5
)

// overtaking is how the edits made during a backlog fared.
type overtaking struct {
	waiting int // unchanged objects that had had no pass when the edits were sent
	before  int // passes that began between then and that of the last edit
}

// backlog restarts the operator, and edits objects that are still waiting for their first pass.
func (c *cluster) backlog(ctx context.Context, s scenario, how style) (result overtaking, _ error) {
	j := job{Style: how, Work: backlogTime * workers / time.Duration(s.objects)}
	err := c.with(ctx, s, j, "backlog", func(d deployment) error {
		var begun tally
		for deadline := time.Now().Add(5 * patience); begun.Calls <= s.objects/20; {
			var err error
			if begun, err = d[0].ask(query{}); err != nil {
				return err
			}
			if err := sleep(ctx, 20*time.Millisecond); err != nil || time.Now().After(deadline) {
				return errors.Join(errors.New("the operator did not get to work"), err)
			}
		}
		var edited []string
		for i := s.objects - 1; i >= 0 && len(edited) < backlogEdits; i-- {
			if w := widget(i); begun.Turns[turnKey(w.Name, "first")] == 0 {
				edited = append(edited, turnKey(w.Name, "urgent"))
				if err := c.edit(ctx, w, "urgent"); err != nil {
					return err
				}
			}
		}
		if _, err := d.settle(ctx, s, c.checkReady); err != nil {
			return err
		}
		ended, err := d[0].ask(query{})
		result.waiting = s.objects - begun.Calls
		for _, key := range edited {
			result.before = max(result.before, ended.Turns[key]-begun.Calls)
		}
		return err
	})
	return result, err
}
