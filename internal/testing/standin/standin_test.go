package standin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

func unlessBroken(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image != "broken" }

const (
	template = `template: {metadata: {labels: {app: a}}, spec: {containers: [{name: c, image: one}]}}`
	selected = `selector: {matchLabels: {app: a}}, ` + template
	once     = `template: {spec: {restartPolicy: Never, containers: [{name: c, image: %s}]}}`
)

func image(name string) string {
	return fmt.Sprintf(`template: {spec: {containers: [{name: c, image: %s}]}}`, name)
}

// Each story is a workload's spec and the merge patches that follow it.
var stories = map[string]struct {
	kind  kind
	specs []string
}{
	"rolling":   {deployments, []string{`replicas: 4, ` + selected, image("broken"), image("two"), image("one"), `replicas: 2`, `paused: true`, `replicas: 3, ` + image("three")}},
	"recreate":  {deployments, []string{`replicas: 2, revisionHistoryLimit: 1, strategy: {type: Recreate}, ` + selected, image("two"), image("three"), image("broken")}},
	"deadline":  {deployments, []string{`progressDeadlineSeconds: 8, minReadySeconds: 1, ` + selected, image("broken"), image("two"), `replicas: 0`}},
	"refused":   {deployments, []string{`selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {priorityClassName: absent, containers: [{name: c, image: one}]}}`}},
	"ordered":   {statefulSets, []string{`replicas: 3, ` + selected, `updateStrategy: {rollingUpdate: {partition: 2}}, ` + image("two"), `replicas: 1`, `updateStrategy: {rollingUpdate: {partition: 0}}, ` + image("broken")}},
	"parallel":  {statefulSets, []string{`replicas: 2, podManagementPolicy: Parallel, ` + selected, image("broken"), image("two"), `updateStrategy: {type: OnDelete, rollingUpdate: null}, ` + image("three")}},
	"daemon":    {daemonSets, []string{selected, image("broken"), image("two"), `updateStrategy: {type: OnDelete, rollingUpdate: null}, ` + image("three")}},
	"indexed":   {jobs, []string{`suspend: true, completions: 3, parallelism: 2, completionMode: Indexed, ` + fmt.Sprintf(once, "one"), `suspend: false`}},
	"overdue":   {jobs, []string{fmt.Sprintf(once, "broken"), `activeDeadlineSeconds: 1`}},
	"suspended": {jobs, []string{`parallelism: 2, ` + fmt.Sprintf(once, "broken"), `suspend: true`}},
}

type stage struct {
	*testing.T
	client   client.Client
	workload *unstructured.Unstructured
}

func newStage(t *testing.T, cluster *rest.Config, namespace string, k kind) *stage {
	c, err := client.New(cluster, client.Options{})
	expect.NoError(t, err)
	expect.NoError(t, c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	s := &stage{T: t, client: c, workload: &unstructured.Unstructured{}}
	s.workload.SetGroupVersionKind(described[k].gvk)
	s.workload.SetNamespace(namespace)
	s.workload.SetName("a")
	return s
}

func (s *stage) set(spec string) {
	data, err := yaml.YAMLToJSON([]byte("{spec: {" + spec + "}}"))
	expect.NoError(s, err)
	if s.workload.GetUID() != "" {
		expect.NoError(s, s.client.Patch(s.Context(), s.workload, client.RawPatch(types.MergePatchType, data)))
		return
	}
	expect.NoError(s, json.Unmarshal(data, &s.workload.Object))
	expect.NoError(s, s.client.Create(s.Context(), s.workload))
}

// picture is what an operator can see of the workload and its parts, without what is arbitrary.
func (s *stage) picture() (lines []string) {
	expect.NoError(s, s.client.Get(s.Context(), client.ObjectKeyFromObject(s.workload), s.workload))
	status, _, _ := unstructured.NestedMap(s.workload.Object, "status")
	conditions, _ := status["conditions"].([]any)
	for _, c := range conditions {
		c := c.(map[string]any)
		lines = append(lines, fmt.Sprint("condition ", c["type"], "=", c["status"], " ", c["reason"]))
	}
	for name, value := range status {
		if _, counted := value.(int64); counted && name != "terminating" || name == "completedIndexes" {
			lines = append(lines, fmt.Sprint(name, ": ", value))
		}
	}
	lines = append(lines, fmt.Sprint("rolled out: ", status["currentRevision"] == status["updateRevision"]), outline(s.workload))
	for _, k := range []kind{replicaSets, pods} {
		list := described[k].list.DeepCopyObject().(client.ObjectList)
		expect.NoError(s, s.client.List(s.Context(), list, client.InNamespace(s.workload.GetNamespace())))
		expect.NoError(s, meta.EachListItem(list, func(obj runtime.Object) error {
			line := described[k].gvk.Kind + " " + outline(obj.(client.Object))
			if pod, ok := obj.(*corev1.Pod); ok {
				line += fmt.Sprint(" ", pod.Spec.Containers[0].Image, " ", pod.Spec.Hostname, " ", pod.Status.Phase, " ", ready(pod))
			}
			lines = append(lines, line)
			return nil
		}))
	}
	slices.Sort(lines)
	return lines
}

func outline(obj client.Object) string {
	var managers []string
	for _, e := range obj.GetManagedFields() {
		if e.Manager == string(controllerManager) || e.Manager == string(kubelet) {
			managers = append(managers, fmt.Sprint(e.Manager, "/", e.Operation, "/", e.Subresource))
		}
	}
	slices.Sort(managers)
	owner := ""
	if ref := metav1.GetControllerOf(obj); ref != nil {
		owner = ref.Kind
	}
	return strings.Join([]string{owner, obj.GetAnnotations()[revisionAnnotation], fmt.Sprint(slices.Sorted(maps.Keys(obj.GetLabels())), managers)}, " ")
}

// inMemory runs so many stand-ins on one cluster, on a fake clock.
func inMemory(t *testing.T, standIns int, body func(*testing.T, *rest.Config)) {
	synctest.Test(t, func(t *testing.T) {
		cluster, err := memcluster.New(memcluster.Options{})
		expect.NoError(t, err)
		defer cluster.Close()
		for range standIns {
			running, err := Start(cluster.Config(), unlessBroken)
			expect.NoError(t, err)
			defer running.Stop()
		}
		body(t, cluster.Config())
	})
}

func picturesInMemory(t *testing.T, name string, standIns int) (pictures [][]string) {
	inMemory(t, standIns, func(t *testing.T, cluster *rest.Config) {
		s := newStage(t, cluster, name, stories[name].kind)
		for _, spec := range stories[name].specs {
			s.set(spec)
			time.Sleep(time.Minute)
			pictures = append(pictures, s.picture())
		}
	})
	return pictures
}

func realServer(t *testing.T) *controlplane.Plane {
	plane, err := controlplane.Start(t.Context(), controlplane.Options{})
	if _, missing := errors.AsType[*controlplane.NotFoundError](err); missing && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, plane.Stop()) })
	return plane
}

// realControllers starts a server with the real workload controllers. Only the scheduler and the kubelet are ours.
func realControllers(t *testing.T) *rest.Config {
	plane := realServer(t)
	programs, err := controlplane.Find()
	expect.NoError(t, err)
	if programs.ControllerManager == "" && os.Getenv("CI") == "" {
		t.Skip("kube-controller-manager is not beside kube-apiserver")
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	expect.NoError(t, os.WriteFile(kubeconfig, plane.Kubeconfig(), 0o600))
	cmd := exec.CommandContext(t.Context(), programs.ControllerManager, "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--controllers=deployment,replicaset,statefulset,daemonset,job")
	expect.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	node, err := start(plane.Config(), unlessBroken, replicaSets)
	expect.NoError(t, err)
	t.Cleanup(node.Stop)
	return plane.Config()
}

func TestWorkloadsComeToRestAsUnderTheRealControllers(t *testing.T) {
	t.Parallel()
	compareWith(t, realControllers(t))
}

func TestARealServerAcceptsAllThatTheStandInsWrite(t *testing.T) {
	t.Parallel()
	cluster := realServer(t).Config()
	running, err := Start(cluster, unlessBroken)
	expect.NoError(t, err)
	t.Cleanup(running.Stop)
	compareWith(t, cluster)
}

// compareWith takes each story through a cluster, and expects it to look as in memory after each change.
func compareWith(t *testing.T, cluster *rest.Config) {
	var running sync.WaitGroup // they only wait, so all run at once
	defer running.Wait()
	for name, story := range stories {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := newStage(t, cluster, name, story.kind)
				for i, want := range picturesInMemory(t, name, 1) {
					s.set(story.specs[i])
					var got []string
					if wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, 2*expect.Patience, true, func(context.Context) (bool, error) {
						got = s.picture()
						return slices.Equal(got, want), nil
					}) != nil {
						t.Fatalf("after {%s} (-real +memory):\n%s", story.specs[i], diff.Diff(got, want))
					}
				}
			})
		})
	}
}

func TestStandInsThatShareAServerDoEachThingOnce(t *testing.T) {
	for name := range stories {
		if alone, shared := picturesInMemory(t, name, 1), picturesInMemory(t, name, 3); !slices.EqualFunc(alone, shared, slices.Equal) {
			t.Errorf("%s (-alone +shared):\n%s", name, diff.Diff(alone, shared))
		}
	}
}

func TestARolloutKeepsItsBounds(t *testing.T) {
	inMemory(t, 1, func(t *testing.T, cluster *rest.Config) {
		s := newStage(t, cluster, "bounds", deployments)
		s.set(`replicas: 8, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 2}}, ` + selected)
		time.Sleep(time.Minute)
		s.set(image("two"))
		fewest, most, updated := int32(8), int32(8), int32(0)
		for range 200 {
			time.Sleep(100 * time.Millisecond)
			var list corev1.PodList
			expect.NoError(t, s.client.List(t.Context(), &list))
			var all []*corev1.Pod
			for i := range list.Items {
				all = append(all, &list.Items[i])
			}
			fewest, most = min(fewest, count(all, ready)), max(most, count(all, active))
			updated = count(all, func(p *corev1.Pod) bool { return ready(p) && p.Spec.Containers[0].Image == "two" })
		}
		if fewest != 6 || most != 9 || updated != 8 {
			t.Errorf("as few as %d were ready, as many as %d ran, and %d were updated; want 6, 9 and 8", fewest, most, updated)
		}
	})
}

func TestRequestsGrowInProportionToThePods(t *testing.T) {
	requests := func(replicas int) (n int64) {
		inMemory(t, 0, func(t *testing.T, cluster *rest.Config) {
			var counted atomic.Int64
			own := rest.CopyConfig(cluster)
			own.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, &counted} })
			running, err := Start(own, nil)
			expect.NoError(t, err)
			defer running.Stop()
			s := newStage(t, cluster, "many", deployments)
			s.set(fmt.Sprintf(`replicas: %d, %s`, replicas, selected))
			time.Sleep(time.Minute)
			expect.Contains(t, fmt.Sprint(s.picture()), fmt.Sprint("availableReplicas: ", replicas))
			n = counted.Load()
			if time.Sleep(time.Hour); counted.Load() != n {
				t.Errorf("%d requests were made at rest", counted.Load()-n)
			}
		})
		return n
	}
	if few, many := requests(10), requests(100); many > 10*few {
		t.Errorf("10 Pods take %d requests, and 100 take %d", few, many)
	}
}

type counter struct {
	next http.RoundTripper
	n    *atomic.Int64
}

func (c counter) RoundTrip(req *http.Request) (*http.Response, error) {
	c.n.Add(1)
	return c.next.RoundTrip(req)
}
