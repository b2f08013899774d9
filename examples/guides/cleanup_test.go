package guides

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/kittest"
)

// fakeCloud picks the IDs, and shows a new machine two seconds late.
type fakeCloud struct {
	kittest.Outside
	mu       sync.Mutex
	machines []*fakeMachine
}

type fakeMachine struct {
	Machine
	made time.Time
}

func (f *fakeCloud) change(ctx context.Context, name string, effect func()) error {
	return f.Do(ctx, name, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		effect()
		return nil
	})
}

func (f *fakeCloud) Search(_ context.Context, tags ...string) (Machine, bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.machines {
		if m.Running = time.Since(m.made) > 10*time.Second; slices.Contains(tags, m.Tag) && time.Since(m.made) > 2*time.Second {
			return m.Machine, true, nil
		}
	}
	return Machine{}, false, nil
}

func (f *fakeCloud) Create(ctx context.Context, tag, size string) error {
	return f.change(ctx, "create", func() {
		f.machines = append(f.machines, &fakeMachine{Machine{ID: rand.String(12), Tag: tag, Size: size}, time.Now()})
	})
}

func (f *fakeCloud) Change(ctx context.Context, id, tag, size string) error {
	return f.change(ctx, "change", func() {
		for _, m := range f.machines {
			if m.ID == id {
				m.Tag, m.Size = tag, size
			}
		}
	})
}

func (f *fakeCloud) Delete(ctx context.Context, id string) error {
	return f.change(ctx, "delete", func() {
		f.machines = slices.DeleteFunc(f.machines, func(m *fakeMachine) bool { return m.ID == id })
	})
}

func TestInTheGuideNoFaultDoublesOrLeaksAMachine(t *testing.T) {
	kittest.Explore(t, options(t, false), func() kittest.Trial {
		cloud := &fakeCloud{}
		return kittest.Trial{
			Operator: kittest.Manager(scheme, func(mgr manager.Manager) error { return SetUpMachines(mgr, cloud) }),
			Steps:    []kittest.Step{kittest.Apply(appWith("size: small")), kittest.Patch(appWith("size: large")), kittest.Delete(appWith(""))},
			Outside:  &cloud.Outside,
			Check: func(ctx context.Context, c client.Client) error {
				app, err := readyApp(ctx, c)
				cloud.mu.Lock()
				defer cloud.mu.Unlock()
				var got, want []string
				for _, m := range cloud.machines {
					got = append(got, m.ID, m.Size)
				}
				if app != nil {
					want = []string{app.Status.ID, app.Spec.Size}
				}
				if err == nil && !slices.Equal(got, want) {
					return fmt.Errorf("the cloud has %v, want %v", got, want)
				}
				return err
			},
		}
	})
}
