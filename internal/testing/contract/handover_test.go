package contract

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

const firstRelease = "ac28d5bd7f9bfd36b47dd2d5917030e91507b090"

// buildFirstRelease returns a program that runs TestOneTurn with the code of that commit. It
// has today's dependencies, which are compiled already.
func buildFirstRelease(t *testing.T) (program string) {
	if version := command(t, root, nil, "go", "list", "-m", "-f", "{{.Version}}", "sigs.k8s.io/controller-runtime"); strings.HasPrefix(version, "v0.24.") {
		t.Skip("the first release needs controller-runtime v0.25, on which `make newest` runs this test")
	}
	if err := exec.Command("git", "cat-file", "-e", firstRelease).Run(); err != nil && os.Getenv("CI") == "" {
		t.Skip("this clone lacks the first release: run git fetch --unshallow")
	}
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "first.tar")
	command(t, command(t, root, nil, "git", "rev-parse", "--show-toplevel"), nil, "git", "archive", "-o", archive, firstRelease)
	command(t, dir, nil, "tar", "-xf", archive)
	write(t, filepath.Join(dir, "go.mod"), read(t, "go.mod"))
	write(t, filepath.Join(dir, "go.sum"), read(t, "go.sum"))
	turn := strings.ReplaceAll(read(t, "internal/testing/contract/turn_test.go"), "/internal/testing/", "/internal/")
	write(t, filepath.Join(dir, "internal/contract/turn_test.go"), turn)
	program = filepath.Join(dir, "first")
	command(t, dir, []string{"GOWORK=off"}, "go", "test", "-c", "-mod=mod", "-race", "-vet=off", "-o", program, "./internal/contract")
	return program
}

func TestTheFirstReleaseAndThisOneHandOverWithNoWrite(t *testing.T) {
	plane, program := testenv.Plane(t), buildFirstRelease(t)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	write(t, kubeconfig, string(plane.Kubeconfig()))
	first := func(t *testing.T, turn, namespace string) {
		out := command(t, ".", []string{"TURN=" + turn, "TURN_NAMESPACE=" + namespace, "TURN_KUBECONFIG=" + kubeconfig}, program, "-test.v", "-test.run", "^TestOneTurn$")
		if !strings.Contains(out, "--- PASS: TestOneTurn") {
			t.Fatalf("the first release took no turn:\n%s", out)
		}
	}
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
		first(t, "fill", namespace)
		takeUp(t, c, namespace)()
		first(t, "take up", namespace)
		takeUp(t, c, namespace)
		deleteWidgets(t, c, namespace)
		wantEmptied(t, c, namespace)
	})
	t.Run("back", func(t *testing.T) {
		c, namespace := testenv.New(t)
		populate(t, c, namespace, nil)()
		first(t, "empty", namespace)
		wantEmptied(t, kittest.Connect(t, plane.Config(), kittest.Options{Scheme: testapi.Scheme()}), namespace)
	})
}
