package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestTheStoryPlaysToItsEnd(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		expect.NoError(t, run(t.Context(), &out))
		expect.Contains(t, out.String(), "Job tenant-acme/migrate-1 is not ready", "secret/login job/migrate-2 deployment/app",
			"backup: Job tenant-acme/last-backup is not ready", "In tenant-acme: persistentvolumeclaim/data secret/login\n",
			"In tenant-globex: persistentvolumeclaim/data secret/login job/migrate-1 deployment/app", "In tenant-globex:\n")
	})
}

func TestTheControllerIsShort(t *testing.T) {
	code, err := os.ReadFile("controller.go")
	expect.NoError(t, err)
	if lines := strings.Count(string(code), "\n"); lines >= 100 {
		t.Errorf("it has %d lines", lines)
	}
}

func isReady(tenant *Tenant) bool {
	ready := meta.FindStatusCondition(tenant.Status.Conditions, "Ready")
	return ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == tenant.Generation
}

func in[T client.Object](tenant *Tenant, name string, obj T) T {
	obj.SetNamespace(namespaceOf(tenant))
	obj.SetName(name)
	return obj
}

// lives returns an error unless each object exists and is not being deleted.
func lives(ctx context.Context, c client.Client, objects ...client.Object) (err error) {
	for _, obj := range objects {
		if err = errors.Join(err, c.Get(ctx, client.ObjectKeyFromObject(obj), obj)); obj.GetDeletionTimestamp() != nil {
			err = errors.Join(err, fmt.Errorf("%s is being deleted", obj.GetName()))
		}
	}
	return err
}

func dataOf(tenant *Tenant) []client.Object {
	return []client.Object{
		in(tenant, "data", &corev1.PersistentVolumeClaim{}), in(tenant, "login", &corev1.Secret{}),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaceOf(tenant)}},
	}
}

func TestItSurvivesEveryFault(t *testing.T) {
	t.Parallel()
	kittest.Explore(t, kittest.Options{Scheme: newScheme(), CRDs: crds(), Workloads: true, Role: "deploy/role.yaml"}, func() kittest.Trial {
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				return operator{}.run(ctx, cluster, ctrlkit.Config[*Tenant]{})
			},
			Steps: []kittest.Step{
				func(ctx context.Context, c client.Client) error { return c.Create(ctx, newTenant("acme", "Keep")) },
				func(ctx context.Context, c client.Client) error {
					return setSpec(ctx, c, newTenant("acme", ""), `{"version":"2","greeting":"welcome"}`)
				},
				func(ctx context.Context, c client.Client) error { return c.Delete(ctx, newTenant("acme", "")) },
			},
			Check: func(ctx context.Context, c client.Client) error {
				return lives(ctx, c, dataOf(newTenant("acme", ""))...)
			},
		}
	})
}

// deletions is a real cluster in which Tenants are deleted while their operator is killed.
type deletions struct {
	*kittest.Cluster
	plane *controlplane.Plane
	// backups holds, for each namespace, the UIDs of the Pods that have taken one.
	mu      sync.Mutex
	backups map[string]map[string]bool
}

func TestTheBackupHasItsDataHoweverTheTenantIsDeletedAndTheOperatorKilled(t *testing.T) {
	t.Parallel()
	testenv.Plane(t) // which skips the test where it cannot run
	// A plane of its own, whose collector knows the CRDs from the start.
	plane, err := controlplane.Start(t.Context(), controlplane.Options{CRDs: crds(), Collector: true, Controllers: []string{"pvc-protection"}})
	expect.NoError(t, err)
	t.Cleanup(func() { _ = plane.Stop() })
	d := &deletions{plane: plane, backups: map[string]map[string]bool{}}
	user, err := client.New(plane.Config(), client.Options{Scheme: newScheme()})
	expect.NoError(t, err)
	d.Cluster = kittest.Connect(t, plane.Config(), kittest.Options{Scheme: newScheme(), Workloads: true, Timeout: 4 * time.Minute, PodReady: func(pod *corev1.Pod) bool {
		if strings.HasPrefix(pod.Name, "last-backup") {
			if err := lives(t.Context(), user, dataOf(newTenant(strings.TrimPrefix(pod.Namespace, "tenant-"), ""))...); err != nil {
				t.Errorf("the backup in %s runs without its data: %v", pod.Namespace, err)
			}
			d.mu.Lock()
			defer d.mu.Unlock()
			d.backups[pod.Namespace] = map[string]bool{string(pod.UID): true, "again": len(d.backups[pod.Namespace]) > 0 && !d.backups[pod.Namespace][string(pod.UID)]}
		}
		return true
	}})

	// The runs wait for Pods and namespaces most of the time, so many go at once.
	slots := make(chan struct{}, 12)
	var runs sync.WaitGroup
	for policy, dataPolicy := range map[metav1.DeletionPropagation]string{"Background": "Keep", "Foreground": "Delete", "Orphan": "Delete"} {
		runs.Go(func() {
			requests := 0
			t.Run(string(policy), func(t *testing.T) { requests = d.play(t, policy, dataPolicy, 0) })
			for killAt := 1; killAt <= requests; killAt++ {
				runs.Go(func() {
					slots <- struct{}{}
					defer func() { <-slots }()
					t.Run(fmt.Sprint(policy, "/killed at ", killAt), func(t *testing.T) { d.play(t, policy, dataPolicy, killAt) })
				})
			}
		})
	}
	runs.Wait()
}

// play kills the operator in place of a request that follows the deletion, unless killAt is 0, and returns how many there were.
func (d *deletions) play(t *testing.T, policy metav1.DeletionPropagation, dataPolicy string, killAt int) int {
	tenant := newTenant(fmt.Sprint(strings.ToLower(string(policy)), "-", killAt), dataPolicy)
	tenant.Labels = map[string]string{"name": tenant.Name}
	life, kill := context.WithCancel(t.Context())
	defer kill()
	var tap wire.Tap
	ended := make(chan error, 1)
	config := ctrlkit.Config[*Tenant]{Selector: labels.SelectorFromSet(tenant.Labels)}
	go func() {
		_ = operator{}.run(life, tap.WrapUntil(life, d.plane.Config()), config) // its line is cut
		ended <- operator{}.run(t.Context(), d.plane.Config(), config)
	}()
	t.Cleanup(func() { <-ended })
	expect.NoError(t, d.Client().Create(t.Context(), tenant))
	kittest.WaitFor(t, d.Cluster, tenant, isReady)

	var requests atomic.Int32
	from := tap.Len()
	tap.Inject(wire.Fault{Before: kill, Match: func(q wire.Request) bool { return q.Name != "" && int(requests.Add(1)) == killAt }})
	expect.NoError(t, d.Client().Delete(t.Context(), tenant, client.PropagationPolicy(policy)))
	kittest.WaitGone(t, d.Cluster, tenant)

	d.mu.Lock()
	backups := d.backups[namespaceOf(tenant)]
	d.mu.Unlock()
	if len(backups) == 0 || backups["again"] {
		t.Errorf("the backups were %v, want one", backups)
	}
	data, app := lives(t.Context(), d.Client(), dataOf(tenant)...), lives(t.Context(), d.Client(), in(tenant, "app", &appsv1.Deployment{}))
	switch {
	case policy == metav1.DeletePropagationOrphan && errors.Join(data, app) != nil, dataPolicy == "Keep" && data != nil:
		t.Errorf("something that was to stay has gone: %v", errors.Join(data, app))
	case policy != metav1.DeletePropagationOrphan && app == nil:
		t.Error("the application is still there")
	case policy == metav1.DeletePropagationForeground && data == nil && hasActed(tap.Requests(from)):
		// Killed before it could write down how the Tenant was deleted, the operator may have to keep the data.
		t.Error("the data is still there")
	}
	return int(requests.Load())
}

// hasActed reports whether the operator has written the Tenant's ledger, or changed a child. Before that it may lose a race
// for the Tenant, or read for a pass that a child's event has begun before the deletion reached its cache.
func hasActed(requests []wire.Request) bool {
	return slices.ContainsFunc(requests, func(q wire.Request) bool {
		return q.IsWrite() && q.Subresource != "status" && q.Code > 0 && q.Code < http.StatusBadRequest
	})
}
