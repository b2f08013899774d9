package guides

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// underTheMarkers holds the operator to the role that controller-gen would make of deploy.go.
func underTheMarkers(t *testing.T) kittest.Options {
	source, err := os.ReadFile("deploy.go")
	expect.NoError(t, err)
	role := "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: apps}\nrules:\n"
	for _, marker := range regexp.MustCompile(`rbac:groups=(.*),resources=(.*),verbs=(.*)`).FindAllStringSubmatch(string(source), -1) {
		role += strings.ReplaceAll(fmt.Sprintf("- {apiGroups: [%s], resources: [%s], verbs: [%s]}\n", marker[1], marker[2], marker[3]), ";", ", ")
	}
	opts := options(t, true)
	opts.Role = filepath.Join(t.TempDir(), "role.yaml")
	expect.NoError(t, os.WriteFile(opts.Role, []byte(role), 0o600))
	return opts
}

func TestInTheGuideNoFaultKeepsANewAppFromTheOldData(t *testing.T) {
	app := appWith(`version: "1"`)
	kittest.Explore(t, underTheMarkers(t), func() kittest.Trial {
		return kittest.Trial{
			Operator: kittest.Manager(scheme, SetUpServers),
			Steps:    []kittest.Step{kittest.Apply(app), kittest.Delete(app), kittest.Apply(app)},
			Check: func(ctx context.Context, c client.Client) error {
				_, err := readyApp(ctx, c)
				return err
			},
		}
	})
}

func TestTheDataGoesOnlyOnRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, first := kittest.InMemory(t, underTheMarkers(t)), ""
		c.Start(t, kittest.Manager(scheme, SetUpServers))
		// after takes a step, and returns the UID of the claim and the password.
		after := func(step kittest.Step) string {
			expect.NoError(t, step(t.Context(), c.Client()))
			c.Settle(t)
			claim, login := &corev1.PersistentVolumeClaim{}, &corev1.Secret{}
			expect.NoError(t, errors.Join(client.IgnoreNotFound(c.Client().Get(t.Context(), shop, claim)), client.IgnoreNotFound(c.Client().Get(t.Context(), shop, login))))
			return fmt.Sprintf("%s%s", claim.UID, login.Data["password"])
		}
		for i, step := range []kittest.Step{kittest.Apply(appWith(`version: "1"`)), kittest.Delete(appWith("")), kittest.Apply(appWith(`version: "2", deleteData: true`))} {
			data := after(step)
			if first = cmp.Or(first, data); data == "" || data != first {
				t.Fatalf("after step %d the data is %q, and it was %q", i+1, data, first)
			}
		}
		if data := after(kittest.Delete(appWith(""))); data != "" {
			t.Errorf("%q is left", data)
		}
	})
}
