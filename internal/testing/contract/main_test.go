package contract

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

const (
	root   = "../../.."
	module = "github.com/ctrlkit/ctrlkit"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	testenv.Main(m)
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	expect.NoError(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	expect.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	expect.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func command(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", args, err, out, stderr.String())
	}
	return strings.TrimSpace(string(out))
}

// files lists the project's files that end in suffix, relative to its root.
func files(t *testing.T, suffix string) (paths []string) {
	expect.NoError(t, filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", ".cache"}, entry.Name()) {
			return filepath.SkipDir
		}
		if entry.Type().IsRegular() && entry.Name() != ".git" && strings.HasSuffix(path, suffix) {
			paths = append(paths, strings.TrimPrefix(filepath.ToSlash(path), root+"/"))
		}
		return nil
	}))
	return paths
}

func TestLibraryPackagesImportNoSDKAndNoTestCode(t *testing.T) {
	forbidden := []string{
		"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/exporters", "sigs.k8s.io/controller-runtime/pkg/envtest",
		"testing", "k8s.io/apiserver", module + "/memcluster", module + "/kittest",
	}
	for _, dependency := range strings.Fields(command(t, root, nil, "go", "list", "-deps", ".", "./dag", "./children", "./observe", "./ensure", "./external")) {
		if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(dependency+"/", prefix+"/") }) {
			t.Errorf("a library package depends on %s", dependency)
		}
	}
}
