package guides

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
)

// one returns a set of one child.
func one(name string, kind children.Kind, build func(*App) client.Object) children.Set[*App] {
	return children.Set[*App]{
		Name: name, Kinds: []children.Kind{kind},
		Desired: func(_ context.Context, req *request, _ observed) (objects, ctrlkit.Action, error) {
			return objects{build(req.Object)}, ctrlkit.Done(), nil
		},
	}
}

// SetUpJobs migrates an App's data once for each version, and backs it up before it goes.
func SetUpJobs(mgr manager.Manager) error {
	// A claim may bind only once a later step's Pod mounts it, so nothing waits for that.
	always := func(client.Object) (bool, error) { return true, nil }
	data := one("data", children.Kind{Object: &corev1.PersistentVolumeClaim{}, Ready: always},
		func(app *App) client.Object { return claim(app) })
	data.Retain = func(app *App, _ client.Object) bool { return !app.Spec.DeleteData }

	once := children.Kind{Object: &batchv1.Job{}, Update: children.OnDelete} // never changed once made
	migrate := one("migrate", once, func(app *App) client.Object { return job(app, app.Name+"-migrate-"+app.Spec.Version, "migrate") })
	backup := one("backup", once, func(app *App) client.Object { return job(app, app.Name+"-backup", "backup") })
	serve := one("serve", children.Kind{Object: &appsv1.Deployment{}}, func(app *App) client.Object { return server(app, dataOf(app)) })

	graph, err := dag.New([]dag.Step[*App]{
		{Name: "data", Run: data},
		{Name: "backup", BeforeDelete: backup, After: []string{"data"}},
		{Name: "migrate", Run: migrate, After: []string{"backup"}, Condition: "Migrated"},
		{Name: "serve", Run: serve, After: []string{"migrate"}},
	})
	if err != nil {
		return err
	}
	return ctrlkit.Register(mgr, graph, ctrlkit.Config[*App]{Finalizer: "example.com/app", Condition: "Ready"})
}
