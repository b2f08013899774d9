package guides

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/external"
)

// Machine is what the provider says of one.
type Machine struct {
	ID, Tag, Size string
	Running       bool
}

// Machines is your provider's client.
type Machines interface {
	Search(ctx context.Context, tags ...string) (Machine, bool, error)
	Create(ctx context.Context, tag, size string) error
	Change(ctx context.Context, id, tag, size string) error
	Delete(ctx context.Context, id string) error
}

func tag(app *App, uid types.UID) string { return fmt.Sprint(app.Namespace, "/", app.Name, "/", uid) }

// SetUpMachines keeps one machine for each App.
func SetUpMachines(mgr manager.Manager, cloud Machines) error {
	machine := external.Resource[*App, Machine]{
		Find: func(ctx context.Context, req *request) (Machine, bool, error) {
			former, _ := external.FormerUID(req) // set after a restore
			return cloud.Search(ctx, tag(req.Object, req.Object.UID), tag(req.Object, former))
		},
		Create: func(ctx context.Context, req *request) error {
			return cloud.Create(ctx, tag(req.Object, req.Object.UID), req.Object.Spec.Size)
		},
		Update: func(ctx context.Context, req *request, m Machine) (ctrlkit.Action, error) {
			app := req.Object
			app.Status.ID = m.ID
			if want := tag(app, app.UID); m.Tag != want || m.Size != app.Spec.Size {
				return ctrlkit.Pending("changing", 5*time.Second), cloud.Change(ctx, m.ID, want, app.Spec.Size)
			}
			if !m.Running {
				return ctrlkit.Pending("starting", 5*time.Second), nil
			}
			return ctrlkit.Poll(10 * time.Minute), nil // ready; look for drift later
		},
		Destroy: func(ctx context.Context, _ *request, m Machine) (ctrlkit.Action, error) {
			return ctrlkit.Pending("deleting", 5*time.Second), cloud.Delete(ctx, m.ID) // until Find misses
		},
	}
	return ctrlkit.Register(mgr, machine, ctrlkit.Config[*App]{Finalizer: "example.com/machine", Condition: "Ready"})
}
