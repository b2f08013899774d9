package memcluster_test

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

const kettleCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kettles.%s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Kettle, plural: kettles}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Litres, type: integer, jsonPath: .spec.litres}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Spec, type: string, jsonPath: .spec, priority: 1}
        - {name: Mistyped, type: boolean, jsonPath: .spec.litres, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {litres: {type: integer, description: How much it holds.}}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

func TestATableHasTheColumnsOfItsDefinition(t *testing.T) {
	conform(t, func(a *api) {
		group := a.namespace + ".table.dev"
		kettles := namespaced(group+"/v1", "Kettle", "kettles")
		a.unrecorded("POST", definitions.path, "application/json", a.fromYAML(kettleCRD, group)).is(201)
		a.await(kettles, "", found)
		a.create(kettles, `{metadata: {name: x}, spec: {litres: 2}, status: {conditions: [{type: Ready, status: "True"}]}}`).is(201)
		a.accept, a.only = "application/json;as=Table;g=meta.k8s.io;v=v1", []string{"kind", "columnDefinitions.name", "columnDefinitions.priority", "rows.cells", "rows.object.kind", "rows.object.metadata.name"}
		a.get(kettles, "").has("rows.cells", `[[x 2 True {"litres":2} <nil>]]`)
		a.get(kettles, "x?includeObject=Object").has("rows.object.kind", "[Kettle]")
		a.get(kettles, "?includeObject=None").has("rows.object", "[<nil>]")
		a.watch(kettles, "resourceVersion=0").any().has("object.kind", "Table")
	})
}

// kubectl runs the real program against a cluster in memory, and with no other configuration.
type kubectl struct {
	*testing.T
	path, home, server string
}

func (k kubectl) run(input, command string) (output string, code int) {
	k.Helper()
	cmd := exec.CommandContext(k.Context(), k.path, append([]string{"--server", k.server}, strings.Fields(command)...)...)
	cmd.Env = []string{"HOME=" + k.home, "KUBECONFIG=" + filepath.Join(k.home, "config"), "PATH=" + os.Getenv("PATH")}
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		expect.NoError(k, err)
	}
	return strings.Join(strings.Fields(string(out)), " "), cmd.ProcessState.ExitCode()
}

func (k kubectl) exits(want int, input, command string, parts ...string) string {
	k.Helper()
	output, code := k.run(input, command)
	if code != want || strings.Contains(strings.ToLower(output), "warning") {
		k.Fatalf("kubectl %s: exit status %d, want %d and no warning: %s", command, code, want, output)
	}
	expect.Contains(k, output, parts...)
	return output
}

func TestKubectlWorksThroughServeHTTP(t *testing.T) {
	t.Parallel()
	realCluster(t) // which skips the test if the programs are missing
	binaries, err := controlplane.Find()
	expect.NoError(t, err)
	server := httptest.NewServer(newCluster(t, memcluster.Options{}))
	t.Cleanup(server.Close)
	k := kubectl{t, binaries.Kubectl, t.TempDir(), server.URL}
	expect.NoError(t, os.WriteFile(filepath.Join(k.home, "config"), nil, 0o600))

	const kettle = "apiVersion: a.dev/v1\nkind: Kettle\nmetadata: {name: x}\nspec: {%s}\nstatus: {conditions: [{type: Ready, status: 'True'}]}\n"
	const web = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [%s]}}}\n"
	k.exits(0, fmt.Sprintf(kettleCRD, "a.dev"), "apply -f -", "created")
	k.exits(0, "", "wait --for=condition=Established crd/kettles.a.dev", "condition met")
	for _, apply := range []string{"apply -f -", "apply --server-side -f -"} {
		k.exits(1, fmt.Sprintf(kettle, "gallons: 1"), apply, "gallons")
		k.exits(1, fmt.Sprintf(web, "{name: c, imago: i}"), apply, "imago")
	}
	k.exits(0, fmt.Sprintf(kettle, "litres: 2"), "apply --server-side -f -", "serverside-applied")
	k.exits(0, fmt.Sprintf(web, "{name: c, image: i}, {name: d, image: i}"), "apply -f -", "created")
	changed := fmt.Sprintf(web, "{name: c, image: j}")
	k.exits(1, changed, "diff -f -", "+ - image: j")
	k.exits(0, changed, "apply -f -", "configured")
	k.exits(0, changed, "diff -f -")
	k.exits(0, "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: ConfigMap, metadata: {name: listed}}]\n", "apply -f -", "created")

	k.exits(0, "", "get kettles", "NAME LITRES READY x 2 True")
	k.exits(0, "", "get deployment web -o jsonpath=[{..containers[*].image}]", "[j]")
	k.exits(0, "", "get all", "service/kubernetes", "deployment.apps/web")
	k.exits(0, "", "describe deployment/web kettle/x", "Replicas: 1 desired", "25% max unavailable", "Litres: 2")
	k.exits(0, "", "explain kettle.spec", "litres <integer> How much it holds.")
	k.exits(0, "", "explain deployment.spec.replicas", "Number of desired pods")
	k.exits(0, "", "wait --for=condition=Ready kettle/x", "condition met")
	k.exits(0, "", "delete kettle/x deployment/web", "deleted")
	k.exits(1, "", "get kettle x", "NotFound")
}
