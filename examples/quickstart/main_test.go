package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

// The tests run this binary as the program, which spares a second build.
const asProgram = "QUICKSTART_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	testenv.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program has none of the caller's environment, so it finds no cluster or collector there.
func program(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env, cmd.Stderr = []string{asProgram + "=1", "TMPDIR=" + t.TempDir()}, os.Stderr
	return cmd
}

func realCluster(t *testing.T) (kubeconfig string, c client.Client) {
	kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, testenv.Plane(t).Kubeconfig(), 0o600))
	var s stage
	must(t, s.connect(kubeconfig))
	return kubeconfig, s.client
}

var namespaceLine = regexp.MustCompile(`Namespace: (\S+)`)

func wantWholeStory(t *testing.T, cmd *exec.Cmd, where string) (namespace string) {
	out, err := cmd.Output()
	rest := string(out)
	for _, part := range []string{
		where, "start controller", "create_or_update done (create)", "add finalizer", "save status",
		`finalizers=[quickstart.ctrlkit.dev/file] Ready=True file="hello"`, `file="hello again"`,
		"create_or_update error (update)", "Ready=False", "create_or_update done (retry)", `file="still here"`,
		"delete done (update)", "remove finalizer", "The Note is gone, and 0 files are left", "stop controller", "Stopped cleanly",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found || err != nil {
			t.Fatalf("error %v, or %q is missing or out of order in:\n%s", err, part, out)
		}
	}
	return string(namespaceLine.FindSubmatch(out)[1])
}

func TestTheStoryPlaysInMemory(t *testing.T) { wantWholeStory(t, program(t), "in-memory cluster") }

func TestSIGTERMDuringAPassLosesNeitherStatusNorSpan(t *testing.T) {
	kubeconfig, c := realCluster(t)
	var mu sync.Mutex
	var received []string
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		var batch collector.ExportTraceServiceRequest
		if body, err := io.ReadAll(req.Body); err != nil || proto.Unmarshal(body, &batch) != nil {
			t.Errorf("unreadable export: %v", err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, resource := range batch.ResourceSpans {
			for _, scope := range resource.ScopeSpans {
				for _, span := range scope.Spans {
					received = append(received, span.Name)
				}
			}
		}
	}))
	defer receiver.Close()

	cmd := program(t, "-kubeconfig", kubeconfig, "-keep", "-slow", "3s")
	// With an hour between batches, only the flush can deliver anything.
	cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL, "OTEL_BSP_SCHEDULE_DELAY=3600000")
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	var out string
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if out += lines.Text() + "\n"; strings.HasPrefix(lines.Text(), "A pass has begun") {
			must(t, cmd.Process.Signal(syscall.SIGTERM))
		}
	}
	if err := cmd.Wait(); err != nil || !regexp.MustCompile(`(?s)== Stop.*reconcile Note.*Stopped cleanly`).MatchString(out) {
		t.Fatalf("exit: %v, output:\n%s", err, out)
	}

	var note Note
	must(t, c.Get(t.Context(), client.ObjectKey{Namespace: namespaceLine.FindStringSubmatch(out)[1], Name: "greeting"}, &note))
	if note.Status.Path == "" || !meta.IsStatusConditionTrue(note.Status.Conditions, "Ready") {
		t.Errorf("status: %+v", note.Status)
	}
	mu.Lock()
	defer mu.Unlock()
	if !slices.Contains(received, "reconcile Note") || !slices.Contains(received, "stop controller") {
		t.Errorf("spans received: %v", received)
	}
}

func TestTheStoryPlaysOnARealServerAndCleansUp(t *testing.T) {
	kubeconfig, c := realCluster(t)
	name := wantWholeStory(t, program(t, "-kubeconfig", kubeconfig), "Running on https://127.0.0.1")
	var namespace corev1.Namespace
	if err := c.Get(t.Context(), client.ObjectKey{Name: name}, &namespace); client.IgnoreNotFound(err) != nil || err == nil && namespace.DeletionTimestamp == nil {
		t.Errorf("the namespace was left: %v", err)
	}
}
