package ctrlkit_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// The global logger can be set once in a process, so logInTurn runs in one of its own.
const logProcess = "CTRLKIT_TEST_LOG_PROCESS"

func init() {
	if os.Getenv(logProcess) != "" {
		if err := logInTurn(); err != nil {
			fmt.Println(err)
		}
		os.Exit(0)
	}
}

// logInTurn logs from one pass before ctrl.SetLogger, and from one after it.
func logInTurn() error {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		return err
	}
	logged := make(chan struct{})
	c, err := ctrlkit.Start(context.Background(), cluster.Config(), ctrlkit.Funcs[*corev1.Namespace]{
		OnCreateOrUpdate: func(ctx context.Context, req *ctrlkit.Request[*corev1.Namespace]) (ctrlkit.Action, error) {
			if req.Object.Name == "default" {
				ctrllog.FromContext(ctx).Info("before")
				ctrllog.SetLogger(funcr.New(func(_, line string) { fmt.Println("author:", line) }, funcr.Options{}))
				ctrllog.FromContext(ctx).Info("after")
				ctrllog.Log.Info("global")
				close(logged)
			}
			return ctrlkit.Done(), nil
		},
	}, ctrlkit.Config[*corev1.Namespace]{})
	if err != nil {
		return err
	}
	<-logged
	return c.Stop(context.Background())
}

func TestALoggerThatIsSetAfterStartCounts(t *testing.T) {
	t.Parallel()
	process := exec.CommandContext(t.Context(), os.Args[0])
	process.Env = append(os.Environ(), logProcess+"=1")
	out, err := process.CombinedOutput()
	expect.NoError(t, err)
	expect.Contains(t, string(out), "INFO before controller=namespace", `author: "level"=0 "msg"="after" "controller"="namespace"`, `author: "level"=0 "msg"="global"`)
	if strings.Contains(string(out), "INFO after") {
		t.Errorf("a line went to both: %s", out)
	}
}
