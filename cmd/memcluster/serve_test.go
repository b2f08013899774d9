package main

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func TestServePrintsAKubeconfigAndAnswersNobodyElse(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(program, "serve")
	printed, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	stop := start(t, cmd)
	kubeconfig, err := io.ReadAll(printed)
	expect.NoError(t, err)
	admin, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	expect.NoError(t, err)
	if !strings.HasPrefix(admin.Host, "https://127.0.0.1:") || status(t, admin, "/api/v1/namespaces") != 200 {
		t.Errorf("the administrator cannot list at %s", admin.Host)
	}
	for _, token := range []string{"", "wrong", admin.BearerToken[1:]} {
		other := rest.AnonymousClientConfig(admin)
		other.BearerToken, other.Impersonate.UserName, other.Impersonate.Groups = token, "admin", []string{"system:masters"}
		if code := status(t, other, "/version"); code != 401 {
			t.Errorf("the token %q got status %d, want 401", token, code)
		}
	}
	expect.NoError(t, stop())
}

// served starts a cluster, and returns a way to make commands of kubectl for it.
func served(t *testing.T, flags ...string) (kubectl func(args string) *exec.Cmd) {
	path, home := realPrograms(t).Kubectl, t.TempDir()
	file := filepath.Join(home, "kubeconfig")
	stop := start(t, exec.Command(program, append([]string{"serve", "-kubeconfig", file}, flags...)...))
	expect.Eventually(t, "the kubeconfig appears", func() bool {
		info, err := os.Stat(file)
		return err == nil && info.Mode().Perm() == 0o600
	})
	t.Cleanup(func() {
		expect.NoError(t, stop())
		if _, err := os.Stat(file); err == nil {
			t.Error("the kubeconfig has outlived its cluster")
		}
	})
	return func(args string) *exec.Cmd {
		cmd := exec.Command(path, strings.Fields(args)...)
		cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + file}
		return cmd
	}
}

func succeeds(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v: %s", cmd.Args[1:], err, out)
	}
	return string(out)
}

func TestKubectlCreatesWatchesAndDeletes(t *testing.T) {
	t.Parallel()
	kubectl := served(t)
	succeeds(t, kubectl("create namespace shop"))
	succeeds(t, kubectl("-n shop create configmap first"))
	watch, events := kubectl(`-n shop get configmaps --watch --output-watch-events -o jsonpath={.type}:{.object.metadata.name}{"\n"}`), &output{}
	watch.Stdout = events
	start(t, watch)
	events.await(t, "ADDED:first")
	succeeds(t, kubectl("-n shop create configmap second --from-literal=a=b"))
	events.await(t, "ADDED:second")
	succeeds(t, kubectl("-n shop delete configmap second"))
	events.await(t, "DELETED:second")
	succeeds(t, kubectl("delete namespace shop"))
	events.await(t, "DELETED:first")
}

func TestWithWorkloadsKubectlRollsOutAndBack(t *testing.T) {
	t.Parallel()
	kubectl := served(t, "-workloads")
	for _, command := range []string{"create deployment web --image=web:1", "set image deployment/web *=web:2", "rollout undo deployment/web"} {
		succeeds(t, kubectl(command))
		expect.Contains(t, succeeds(t, kubectl("rollout status deployment/web --timeout=2m")), "successfully rolled out")
	}
	expect.Contains(t, succeeds(t, kubectl("describe deployment web")), "web:1", "revision: 3")
}

func TestServeReplacesNoKubeconfig(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "config")
	expect.NoError(t, os.WriteFile(file, []byte("precious"), 0o600))
	fails(t, program, []string{"serve", "-kubeconfig", file}, "exists; remove it")
	if data, _ := os.ReadFile(file); string(data) != "precious" {
		t.Errorf("the file now holds %q", data)
	}
}

// serveTo starts a cluster, and waits for its kubeconfig.
func serveTo(t *testing.T, file string) (cmd *exec.Cmd, stop func() error) {
	cmd = exec.Command(program, "serve", "-kubeconfig", file)
	stop = start(t, cmd)
	expect.Eventually(t, "the kubeconfig appears", func() bool {
		_, err := os.Stat(file)
		return err == nil
	})
	return cmd, stop
}

func TestServeRemovesItsKubeconfigOnlyIfNothingElseIsInIt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change func(*clientcmdapi.Config)
		stays  bool
	}{
		"another namespace": {func(c *clientcmdapi.Config) { c.Contexts["memcluster"].Namespace = "shop" }, false},
		"another user":      {func(c *clientcmdapi.Config) { c.AuthInfos["work"] = &clientcmdapi.AuthInfo{Token: "precious"} }, true},
		"another cluster": {func(c *clientcmdapi.Config) {
			c.Clusters["work"] = &clientcmdapi.Cluster{Server: "https://127.0.0.1:1"}
		}, true},
		"a later server's": {func(c *clientcmdapi.Config) { c.AuthInfos["memcluster"].Token = "later" }, true},
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "config")
			_, stop := serveTo(t, file)
			config, err := clientcmd.LoadFromFile(file)
			expect.NoError(t, err)
			test.change(config)
			expect.NoError(t, clientcmd.WriteToFile(*config, file))
			expect.NoError(t, stop())
			if _, err := os.Stat(file); (err == nil) != test.stays {
				t.Errorf("the file should stay: %t, but looking for it gives: %v", test.stays, err)
			}
		})
	}
}

func TestClosingTheTerminalRemovesTheKubeconfig(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // or else the program would inherit nohup's setting
	}
	file := filepath.Join(t.TempDir(), "config")
	cmd, _ := serveTo(t, file)
	expect.NoError(t, cmd.Process.Signal(syscall.SIGHUP))
	expect.Eventually(t, "the kubeconfig goes", func() bool {
		_, err := os.Stat(file)
		return err != nil
	})
}
