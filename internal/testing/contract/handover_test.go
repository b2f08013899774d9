package contract

import (
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

const (
	firstRelease  = "ac28d5bd7f9bfd36b47dd2d5917030e91507b090"
	secondRelease = "b7351e414f99f67d771203fac0c4e18ad6e67436"
)

// buildRelease returns a program that runs the second release's TestOneTurn, on the same operator as
// here, with the code of a commit. It has today's dependencies, which are compiled already. The second
// release also gets the test in testdata.
func buildRelease(t *testing.T, commit string) (program string) {
	if err := exec.Command("git", "cat-file", "-e", commit).Run(); err != nil {
		t.Fatal("this clone lacks the earlier releases: run git fetch --unshallow")
	}
	dir, archive, top := t.TempDir(), filepath.Join(t.TempDir(), "release.tar"), command(t, root, nil, "git", "rev-parse", "--show-toplevel")
	command(t, top, nil, "git", "archive", "-o", archive, commit)
	command(t, dir, nil, "tar", "-xf", archive)
	write(t, filepath.Join(dir, "go.mod"), read(t, "go.mod"))
	write(t, filepath.Join(dir, "go.sum"), read(t, "go.sum"))
	contract := "internal/testing/contract"
	if commit == firstRelease {
		turn := command(t, top, nil, "git", "show", secondRelease+":"+contract+"/turn_test.go")
		contract = "internal/contract"
		write(t, filepath.Join(dir, contract, "turn_test.go"), strings.ReplaceAll(turn, "/internal/testing/", "/internal/"))
	} else {
		write(t, filepath.Join(dir, contract, "fill_test.go"), read(t, contract+"/testdata/fill_test.go"))
	}
	program = filepath.Join(dir, "release")
	command(t, dir, []string{"GOWORK=off"}, "go", "test", "-c", "-mod=mod", "-race", "-vet=off", "-o", program, "./"+contract)
	return program
}

// takeUp starts the operator on what another has left. That may cost each parent and default object one write, for its
// record, and nothing else. With recorded set it must cost none.
func takeUp(t *testing.T, c *kittest.Cluster, namespace string, recorded bool) (stop func()) {
	before := len(c.Writes())
	ended := make(passEnds, 100)
	stop = startOperator(t, c, namespace, sdktrace.NewTracerProvider(sdktrace.WithSyncer(ended)))
	ended.wait(t, len(widgetNames))
	counted, err := client.New(c.Config(), client.Options{Scheme: testapi.Scheme()})
	expect.NoError(t, err)
	if changes, err := defaults(namespace).Ensure(t.Context(), counted); err != nil || len(changes) > 0 {
		t.Fatalf("error: %v; changes: %v", err, changes)
	}
	written := map[string]bool{}
	for _, q := range c.Writes()[before:] {
		if recorded || written[q.Name] || !onlyARecord.MatchString(wire.Behind(q).Body) {
			t.Fatalf("%v with %s, among %v", q, wire.Behind(q).Body, c.Writes()[before:])
		}
		written[q.Name] = true
	}
	return stop
}

var onlyARecord = regexp.MustCompile(`^\{"metadata":\{"annotations":\{"(ledger.ctrlkit.dev/\w+|ctrlkit.dev/ensure-reach)":"(\\.|[^"\\])*"\}(,"(resourceVersion|uid)":"[\w-]+")*\}\}$`)

func deleteWidgets(t *testing.T, c *kittest.Cluster, namespace string) {
	for _, name := range widgetNames {
		w := &widget{ObjectMeta: named(namespace, name)}
		expect.NoError(t, c.Client().Delete(t.Context(), w))
		kittest.WaitGone(t, c, w)
	}
}

func TestTheSecondRelease(t *testing.T) {
	program := buildRelease(t, secondRelease)
	t.Run("and this one hand over with no write but the records", func(t *testing.T) { handOver(t, program) })
	t.Run("loses no hold or intent to a migration that is killed", func(t *testing.T) { migrateWithAKill(t, program) })
}

// runEarlier runs one test of an earlier release's program on the real server.
func runEarlier(t *testing.T, program, test, turn, namespace string) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	write(t, kubeconfig, string(testenv.Plane(t).Kubeconfig()))
	out := command(t, ".", []string{"TURN=" + turn, "TURN_NAMESPACE=" + namespace, "TURN_KUBECONFIG=" + kubeconfig}, program, "-test.v", "-test.run", "^"+test+"$")
	if !strings.Contains(out, "--- PASS: "+test) {
		t.Fatalf("the earlier release took no turn:\n%s", out)
	}
}

func handOver(t *testing.T, program string) {
	plane := testenv.Plane(t)
	earlier := func(t *testing.T, turn, namespace string) { runEarlier(t, program, "TestOneTurn", turn, namespace) }
	wantEmptied := func(t *testing.T, c *kittest.Cluster, namespace string) {
		var left []string
		for key := range maps.Keys(snapshot(t, c, namespace)) {
			left = append(left, filepath.Base(key))
		}
		if slices.Sort(left); !slices.Equal(left, []string{"mandatory", "ready-retained", "suggested"}) {
			t.Errorf("left: %v, want the defaults and the retained child", left)
		}
	}

	t.Run("up, back and up", func(t *testing.T) {
		c, namespace := testenv.New(t)
		earlier(t, "fill", namespace)
		takeUp(t, c, namespace, false)()
		earlier(t, "take up", namespace)
		takeUp(t, c, namespace, true)
		deleteWidgets(t, c, namespace)
		wantEmptied(t, c, namespace)
	})
	t.Run("back", func(t *testing.T) {
		c, namespace := testenv.New(t)
		populate(t, c, namespace, nil)()
		earlier(t, "empty", namespace)
		wantEmptied(t, kittest.Connect(t, plane.Config(), kittest.Options{Scheme: testapi.Scheme()}), namespace)
	})
}
