package controlplane_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func install(t *testing.T, dir string, programs ...string) string {
	expect.NoError(t, os.MkdirAll(dir, 0o700))
	for _, program := range programs {
		expect.NoError(t, os.WriteFile(filepath.Join(dir, program), nil, 0o700))
	}
	return dir
}

func TestFindPrefersAssetsThenTheCacheThenThePath(t *testing.T) {
	root := t.TempDir()
	t.Chdir(install(t, filepath.Join(root, "project", "package")))
	want := func(dir string) {
		t.Helper()
		if found, err := controlplane.Find(); err != nil || found.Etcd != filepath.Join(dir, "etcd") {
			t.Errorf("got %+v and %v, want the programs in %s", found, err, dir)
		}
	}
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Setenv("PATH", install(t, filepath.Join(root, "path"), "etcd", "kube-apiserver"))
	want(os.Getenv("PATH"))
	want(install(t, filepath.Join(root, "project", ".cache", "controlplane", "bin"), "etcd", "kube-apiserver"))

	assets := install(t, filepath.Join(root, "assets"), "kube-apiserver")
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	_, err := controlplane.Find()
	if missing, ok := errors.AsType[*controlplane.NotFoundError](err); !ok || missing.Program != "etcd" {
		t.Errorf("got %v, want etcd to be missing, and not taken from elsewhere", err)
	}
	want(install(t, assets, "etcd"))
}

// TestServersEndWithAProcessThatDies runs itself as that process.
func TestServersEndWithAProcessThatDies(t *testing.T) {
	if os.Getenv("CONTROLPLANE_SUBPROCESS") != "" {
		plane, err := controlplane.Start(t.Context(), controlplane.Options{})
		expect.NoError(t, err)
		wantNoRights(t, plane)
		fmt.Println(plane.Config().Host)
		_, _ = os.Stdin.Read(make([]byte, 1)) // until the parent has looked
		os.Exit(0)
	}
	if _, err := controlplane.Find(); runtime.GOOS == "windows" || (err != nil && os.Getenv("CI") == "") {
		t.Skip("needs a shell and the control plane's programs: ", err)
	}
	dir := t.TempDir()
	cmd := exec.Command(os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), "CONTROLPLANE_SUBPROCESS=1", "TMPDIR="+dir)
	stdin, err := cmd.StdinPipe()
	expect.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	output := bufio.NewReader(stdout)
	line, _ := output.ReadString('\n')
	server, err := url.Parse(strings.TrimSpace(line))
	if err != nil || !net.ParseIP(server.Hostname()).IsLoopback() {
		_ = stdin.Close()
		rest, _ := output.ReadString(0)
		t.Fatalf("want a loopback address, got: %s%s (%v)", line, rest, cmd.Wait())
	}
	listening := func() bool {
		conn, err := net.Dial("tcp", server.Host)
		return err == nil && conn.Close() == nil
	}
	if !listening() {
		t.Error("the server is not listening")
	}
	expect.NoError(t, errors.Join(stdin.Close(), cmd.Wait()))
	expect.NoError(t, wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		left, err := os.ReadDir(dir)
		return len(left) == 0, err
	}))
	if listening() {
		t.Error("the server outlived the process that started it")
	}
}

func wantNoRights(t *testing.T, plane *controlplane.Plane) {
	_, kubeconfig, err := plane.User("nobody")
	expect.NoError(t, err)
	cfg, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	expect.NoError(t, err)
	if _, err := corev1client.NewForConfigOrDie(cfg).Namespaces().List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Fatalf("a new user's request: %v, want forbidden", err)
	}
}
