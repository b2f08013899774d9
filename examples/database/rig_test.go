//go:build unix

package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/examples/database/api/v1alpha1"
	"github.com/ctrlkit/ctrlkit/examples/database/internal/pgtest"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// asOperator makes the test binary the operator's.
const asOperator = "DATABASE_TEST_AS_OPERATOR"

var spans = tracetest.NewSpanRecorder()

func TestMain(m *testing.M) {
	if os.Getenv(asOperator) != "" {
		main()
		return
	}
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	testenv.Main(m)
}

// rig is a namespace on the real control plane and a PostgreSQL server, for one test.
type rig struct {
	*kittest.Cluster
	t         *testing.T
	pg        *pgtest.Server
	namespace string
	log       lockedBuffer
}

var installCRD sync.Once

func connect(t *testing.T) *rig {
	t.Helper()
	plane := testenv.Plane(t)
	installCRD.Do(func() {
		testenv.InstallCRD(t, kittest.LoadCRDs(t, "deploy")[0])
	})
	scheme, err := newScheme()
	must(t, err)
	r := &rig{t: t, Cluster: kittest.Connect(t, plane.Config(), kittest.Options{Scheme: scheme, Timeout: 2 * time.Minute})}
	r.namespace = testenv.Namespace(t, r.Cluster)
	return r
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	r := connect(t)
	r.pg = pgtest.New(t)
	return r
}

// operate runs the operator until stop is called or the test ends.
func (r *rig) operate() (stop func()) {
	r.t.Helper()
	s, err := parseSettings([]string{"-namespaces", r.namespace, "-kubeconfig", r.file(testenv.Plane(r.t).Kubeconfig())}, r.pg.URL("admin"), io.Discard)
	must(r.t, err)
	s.cluster = r.Config()
	log := logr.FromSlogHandler(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), log))
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.run(ctx); err != nil {
			r.t.Errorf("the operator failed: %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) file(content []byte) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "file")
	must(r.t, os.WriteFile(path, content, 0o600))
	return path
}

// shop returns the README's Database, not yet created.
func (r *rig) shop() object {
	content, err := os.ReadFile("shop.yaml")
	must(r.t, err)
	db := &v1alpha1.Database{}
	must(r.t, yaml.UnmarshalStrict(content, db))
	db.Namespace = r.namespace
	return db
}

// bare returns a Database with no workloads, not yet created.
func (r *rig) bare(name, nameInPostgres string) object {
	return &v1alpha1.Database{ObjectMeta: r.named(name), Spec: v1alpha1.DatabaseSpec{Name: nameInPostgres}}
}

func (r *rig) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.namespace, Name: name}
}

func (r *rig) secret() *corev1.Secret         { return &corev1.Secret{ObjectMeta: r.named("shop-login")} }
func (r *rig) job() *batchv1.Job              { return &batchv1.Job{ObjectMeta: r.named("shop-migrate")} }
func (r *rig) deployment() *appsv1.Deployment { return &appsv1.Deployment{ObjectMeta: r.named("shop")} }
func (r *rig) service() *corev1.Service       { return &corev1.Service{ObjectMeta: r.named("shop")} }

func (r *rig) create(db object) object {
	r.t.Helper()
	must(r.t, r.Client().Create(r.t.Context(), db))
	return db
}

func (r *rig) patch(obj client.Object, patch string) {
	r.t.Helper()
	must(r.t, r.Client().Patch(r.t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (r *rig) delete(obj client.Object) {
	r.t.Helper()
	must(r.t, r.Client().Delete(r.t.Context(), obj))
}

func (r *rig) exists(obj client.Object) bool {
	r.t.Helper()
	err := r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj)
	must(r.t, client.IgnoreNotFound(err))
	return !apierrors.IsNotFound(err)
}

func (r *rig) waitReady(db object) object {
	r.t.Helper()
	return kittest.WaitFor(r.t, r.Cluster, db, func(db object) bool {
		return db.Status.ObservedGeneration == db.Generation && meta.IsStatusConditionTrue(db.Status.Conditions, "Ready")
	})
}

// waitUnready waits until db says that text is why it is not ready.
func (r *rig) waitUnready(db object, text string) object {
	r.t.Helper()
	return kittest.WaitFor(r.t, r.Cluster, db, func(db object) bool {
		ready := meta.FindStatusCondition(db.Status.Conditions, "Ready")
		return ready != nil && ready.ObservedGeneration == db.Generation && ready.Status == metav1.ConditionFalse && strings.Contains(ready.Message, text)
	})
}

// login connects with nothing but the Secret.
func (r *rig) login() (*pgx.Conn, error) {
	r.t.Helper()
	data := kittest.WaitFor(r.t, r.Cluster, r.secret(), nil).Data
	config, err := pgx.ParseConfig("sslmode=disable host=" + string(data["PGHOST"]) + " port=" + string(data["PGPORT"]))
	must(r.t, err)
	config.User, config.Password, config.Database = string(data["PGUSER"]), string(data["PGPASSWORD"]), string(data["PGDATABASE"])
	conn, err := pgx.ConnectConfig(r.t.Context(), config)
	if err == nil {
		r.t.Cleanup(func() { _ = conn.Close(context.Background()) }) // the server may have ended it
	}
	return conn, err
}

func (r *rig) mustLogin() *pgx.Conn {
	r.t.Helper()
	conn, err := r.login()
	must(r.t, err)
	return conn
}

func (r *rig) wantInPostgres(want ...string) {
	r.t.Helper()
	if got := r.pg.Contents(); !slices.Equal(got, want) {
		r.t.Fatalf("PostgreSQL has %q, want %q", got, want)
	}
}

// No kubelet runs here, so the tests report for the workloads.

func (r *rig) completeJob() *batchv1.Job {
	r.t.Helper()
	return r.endJob(batchv1.JobStatus{Succeeded: 1}, batchv1.JobSuccessCriteriaMet, batchv1.JobComplete)
}

func (r *rig) failJob() *batchv1.Job {
	r.t.Helper()
	return r.endJob(batchv1.JobStatus{Failed: 1}, batchv1.JobFailureTarget, batchv1.JobFailed)
}

func (r *rig) endJob(status batchv1.JobStatus, conditions ...batchv1.JobConditionType) *batchv1.Job {
	r.t.Helper()
	job := kittest.WaitFor(r.t, r.Cluster, r.job(), func(job *batchv1.Job) bool { return job.Status.StartTime == nil })
	if status.StartTime = &job.CreationTimestamp; status.Succeeded > 0 {
		status.CompletionTime = status.StartTime
	}
	for _, condition := range conditions {
		status.Conditions = append(status.Conditions, batchv1.JobCondition{Type: condition, Status: corev1.ConditionTrue})
	}
	r.setStatus(job, func() { job.Status = status })
	return job
}

func (r *rig) rollOut() *appsv1.Deployment {
	r.t.Helper()
	d := kittest.WaitFor(r.t, r.Cluster, r.deployment(), func(d *appsv1.Deployment) bool { return d.Status.ObservedGeneration < d.Generation })
	r.setStatus(d, func() {
		n := *d.Spec.Replicas
		d.Status = appsv1.DeploymentStatus{
			ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n,
			Conditions: []appsv1.DeploymentCondition{
				{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue},
				{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "NewReplicaSetAvailable"},
			},
		}
	})
	return d
}

func (r *rig) setStatus(obj client.Object, set func()) {
	r.t.Helper()
	must(r.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		must(r.t, r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj))
		set()
		return r.Client().Status().Update(r.t.Context(), obj)
	}))
}

// readyShop takes the README's Database all the way.
func (r *rig) readyShop() object {
	r.t.Helper()
	db := r.create(r.shop())
	r.completeJob()
	r.rollOut()
	return r.waitReady(db)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
