package kittest_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

const storeManifest = `{metadata: {namespace: default, name: store}, spec: {replicas: 3, serviceName: peers, selector: {matchLabels: {app: store}},
  template: {metadata: {labels: {app: store}}, spec: {containers: [{name: c, image: "i:1", volumeMounts: [{name: data, mountPath: /data}]}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`

// store is a StatefulSet under Workloads.
type store struct {
	*testing.T
	cluster *kittest.Cluster
	set     *appsv1.StatefulSet
}

func (s *store) create() {
	s.set = &appsv1.StatefulSet{}
	expect.NoError(s, yaml.UnmarshalStrict([]byte(storeManifest), s.set))
	expect.NoError(s, s.cluster.Client().Create(s.Context(), s.set))
}

func (s *store) change(spec string) {
	patch, err := yaml.YAMLToJSON([]byte("{spec: " + spec + "}"))
	expect.NoError(s, err)
	expect.NoError(s, s.cluster.Client().Patch(s.Context(), s.set, client.RawPatch(types.StrategicMergePatchType, patch)))
}

// runs waits until the set is ready, with that many Pods updated, and expects their images by ordinal.
func (s *store) runs(updated int32, images ...string) []corev1.Pod {
	s.Helper()
	n := int32(len(images))
	s.set = kittest.WaitFor(s.T, s.cluster, s.set, func(set *appsv1.StatefulSet) bool {
		status := set.Status
		return status.ObservedGeneration == set.Generation && status.Replicas == n && status.ReadyReplicas == n && status.UpdatedReplicas == updated
	})
	var pods corev1.PodList
	expect.NoError(s, s.cluster.Client().List(s.Context(), &pods))
	var got []string
	for _, pod := range pods.Items {
		got = append(got, pod.Spec.Containers[0].Image)
	}
	if rolledOut := s.set.Status.CurrentRevision == s.set.Status.UpdateRevision; fmt.Sprint(got) != fmt.Sprint(images) || rolledOut != (updated == n) {
		s.Fatalf("the Pods run %v, want %v; status: %+v", got, images, s.set.Status)
	}
	return pods.Items
}

func (s *store) replace(pod corev1.Pod) {
	expect.NoError(s, s.cluster.Client().Delete(s.Context(), &pod))
	kittest.WaitFor(s.T, s.cluster, pod.DeepCopy(), func(now *corev1.Pod) bool { return now.UID != pod.UID && now.Status.Phase == corev1.PodRunning })
}

func (s *store) claim(name string) *corev1.PersistentVolumeClaim {
	return kittest.WaitFor(s.T, s.cluster, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}, nil)
}

func TestAStatefulSetsPodsFollowItsSpec(t *testing.T) {
	t.Parallel()
	body := func(t *testing.T, c *kittest.Cluster) {
		s := &store{T: t, cluster: c}
		s.create()
		first := s.runs(3, "i:1", "i:1", "i:1")
		claim := s.claim(first[2].Spec.Volumes[0].PersistentVolumeClaim.ClaimName)
		if claim.Name != "data-store-2" || claim.Status.Phase != corev1.ClaimBound || first[2].Spec.Subdomain != "peers" {
			t.Errorf("got claim %+v for Pod %+v", claim, first[2])
		}

		s.change(`{updateStrategy: {rollingUpdate: {partition: 2}}, template: {spec: {containers: [{name: c, image: "i:2"}]}}}`)
		s.replace(s.runs(1, "i:1", "i:1", "i:2")[0])
		s.runs(1, "i:1", "i:1", "i:2")
		s.change(`{updateStrategy: {type: OnDelete, rollingUpdate: null}}`)
		s.replace(s.runs(1, "i:1", "i:1", "i:2")[0])
		s.runs(2, "i:2", "i:1", "i:2")
		s.change(`{updateStrategy: {type: RollingUpdate}}`)
		s.runs(3, "i:2", "i:2", "i:2")

		s.change(`{replicas: 2}`)
		s.runs(2, "i:2", "i:2")
		s.change(`{replicas: 1, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}`)
		s.runs(1, "i:2")
		var claims corev1.PersistentVolumeClaimList
		expect.NoError(t, c.Client().List(t.Context(), &claims))
		var kept []string
		for _, claim := range claims.Items {
			if claim.DeletionTimestamp == nil {
				kept = append(kept, claim.Name)
			}
		}
		if fmt.Sprint(kept) != "[data-store-0 data-store-2]" {
			t.Errorf("the claims kept are %v", kept)
		}
	}
	opts := kittest.Options{Workloads: true}
	t.Run("real", func(t *testing.T) { body(t, kittest.Real(t, opts)) })
	t.Run("memory", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { body(t, kittest.InMemory(t, opts)) }) })
}

func TestANamesakeAdoptsOrphanedPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{T: t, cluster: kittest.InMemory(t, kittest.Options{Workloads: true})}
		s.create()
		before := s.runs(3, "i:1", "i:1", "i:1")
		expect.NoError(t, s.cluster.Client().Delete(t.Context(), s.set, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
		s.create()
		if after := s.runs(3, "i:1", "i:1", "i:1"); after[0].UID != before[0].UID || !metav1.IsControlledBy(&after[0], s.set) {
			t.Errorf("the Pod was not adopted: %+v", after[0].ObjectMeta)
		}
	})
}

// withStandIns runs a body in memory, on a fake clock, and on a real server.
func withStandIns(t *testing.T, body func(*testing.T, *kittest.Cluster)) {
	t.Parallel()
	opts := kittest.Options{Workloads: true}
	t.Run("real", func(t *testing.T) { body(t, kittest.Real(t, opts)) })
	t.Run("memory", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { body(t, kittest.InMemory(t, opts)) }) })
}

func onFakeClock(t *testing.T, podReady func(*corev1.Pod) bool, body func(*testing.T, *kittest.Cluster)) {
	synctest.Test(t, func(t *testing.T) { body(t, kittest.InMemory(t, kittest.Options{Workloads: true, PodReady: podReady})) })
}

// made creates an object in the default namespace, from the rest of its manifest.
func made[T any, P interface {
	*T
	client.Object
}](t *testing.T, c *kittest.Cluster, name, manifest string) P {
	t.Helper()
	obj := P(new(T))
	expect.NoError(t, yaml.UnmarshalStrict([]byte(manifest), obj))
	obj.SetNamespace("default")
	obj.SetName(name)
	expect.NoError(t, c.Client().Create(t.Context(), obj))
	return obj
}

func podsOf(t *testing.T, c *kittest.Cluster) []corev1.Pod {
	var list corev1.PodList
	expect.NoError(t, c.Client().List(t.Context(), &list))
	return list.Items
}

func isRunning(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning }

const (
	claimSpec   = `accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}`
	podOnClaim  = `{spec: {containers: [{name: c, image: i}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}`
	webManifest = `{spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i}]}}}}`
)

func TestAPodRunsOnANodeWithItsClaimAndTakesTimeToLeave(t *testing.T) {
	withStandIns(t, func(t *testing.T, c *kittest.Cluster) {
		pod := made[corev1.Pod](t, c, "a", podOnClaim)
		kittest.WaitFor(t, c, pod, func(p *corev1.Pod) bool { return strings.Contains(p.Status.String(), "Unschedulable") })
		claim := made[corev1.PersistentVolumeClaim](t, c, "data", `{spec: {`+claimSpec+`}}`)
		pod = kittest.WaitFor(t, c, pod, isRunning)
		node := kittest.WaitFor(t, c, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}}, nil)
		if !strings.HasPrefix(pod.Status.PodIP, "10.244.") || pod.Status.HostIP != node.Status.Addresses[0].Address || len(node.Spec.Taints) > 0 {
			t.Errorf("the Pod has %+v, on %+v", pod.Status, node)
		}
		claim = kittest.WaitFor(t, c, claim, nil)
		volume := kittest.WaitFor(t, c, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}, nil)
		if claim.Status.Phase != corev1.ClaimBound || claim.Status.Capacity.Storage().String() != "1Gi" || volume.Spec.ClaimRef.UID != claim.UID {
			t.Errorf("the claim has %+v, and its volume %+v", claim.Status, volume.Spec)
		}

		deleted := time.Now()
		expect.NoError(t, c.Client().Delete(t.Context(), pod))
		kittest.WaitGone(t, c, pod)
		if took := time.Since(deleted); took < 2*time.Second {
			t.Errorf("the Pod went after %v", took)
		}
	})
}

func TestAClaimInUseStaysUntilItsPodHasGone(t *testing.T) {
	onFakeClock(t, nil, func(t *testing.T, c *kittest.Cluster) {
		claim := made[corev1.PersistentVolumeClaim](t, c, "data", `{spec: {`+claimSpec+`}}`)
		pod := kittest.WaitFor(t, c, made[corev1.Pod](t, c, "a", podOnClaim), isRunning)
		expect.NoError(t, c.Client().Delete(t.Context(), claim))
		time.Sleep(time.Minute)
		expect.NoError(t, c.Client().Delete(t.Context(), pod))
		time.Sleep(time.Second)
		claim = kittest.WaitFor(t, c, claim, nil)
		volume := kittest.WaitFor(t, c, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}, nil)
		if leaving := podsOf(t, c); len(leaving) != 1 || *leaving[0].DeletionGracePeriodSeconds != 30 {
			t.Errorf("a second after its deletion, the Pod is %+v", leaving)
		}
		kittest.WaitGone(t, c, claim)
		kittest.WaitGone(t, c, volume)
	})
}

func TestAClaimFollowsItsClass(t *testing.T) {
	onFakeClock(t, nil, func(t *testing.T, c *kittest.Cluster) {
		made[storagev1.StorageClass](t, c, "late", `{provisioner: a.dev/b, volumeBindingMode: WaitForFirstConsumer, reclaimPolicy: Retain, allowVolumeExpansion: true}`)
		claim := made[corev1.PersistentVolumeClaim](t, c, "data", `{spec: {storageClassName: late, `+claimSpec+`}}`)
		time.Sleep(time.Minute)
		if phase := kittest.WaitFor(t, c, claim, nil).Status.Phase; phase != corev1.ClaimPending {
			t.Errorf("with no Pod, the claim is %s", phase)
		}
		pod := kittest.WaitFor(t, c, made[corev1.Pod](t, c, "a", podOnClaim), isRunning)
		expect.NoError(t, c.Client().Patch(t.Context(), claim, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`))))
		kittest.WaitFor(t, c, claim, func(c *corev1.PersistentVolumeClaim) bool { return c.Status.Capacity.Storage().String() == "2Gi" })
		expect.NoError(t, errors.Join(c.Client().Delete(t.Context(), pod), c.Client().Delete(t.Context(), claim)))
		volume := kittest.WaitFor(t, c, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}, func(v *corev1.PersistentVolume) bool {
			return v.Status.Phase == corev1.VolumeReleased
		})

		// A retained volume can be claimed by name, once someone has freed it.
		again := made[corev1.PersistentVolumeClaim](t, c, "again", `{spec: {volumeName: `+volume.Name+`, `+claimSpec+`}}`)
		time.Sleep(time.Minute)
		if phase := kittest.WaitFor(t, c, again, nil).Status.Phase; phase != corev1.ClaimPending {
			t.Errorf("a claim on a released volume is %s", phase)
		}
		volume.Spec.ClaimRef = nil
		expect.NoError(t, c.Client().Update(t.Context(), volume))
		kittest.WaitFor(t, c, again, func(c *corev1.PersistentVolumeClaim) bool { return c.Status.Phase == corev1.ClaimBound })
	})
}

func TestATestDecidesWhenAPodIsReady(t *testing.T) {
	var healthy atomic.Bool
	onFakeClock(t, func(*corev1.Pod) bool { return healthy.Load() }, func(t *testing.T, c *kittest.Cluster) {
		web := made[appsv1.Deployment](t, c, "web", webManifest)
		for _, want := range []int32{0, 2, 0} {
			healthy.Store(want > 0)
			time.Sleep(time.Minute)
			if status := kittest.WaitFor(t, c, web, nil).Status; status.Replicas != 2 || status.ReadyReplicas != want {
				t.Fatalf("want %d of 2 ready, got %+v", want, status)
			}
		}
	})
	wantFailure(t, func(t testing.TB) { kittest.InMemory(t, kittest.Options{PodReady: isRunning}) }, "without Options.Workloads")
}

func TestAPodWaitsForItsReadinessGate(t *testing.T) {
	onFakeClock(t, nil, func(t *testing.T, c *kittest.Cluster) {
		pod := kittest.WaitFor(t, c, made[corev1.Pod](t, c, "a", `{spec: {containers: [{name: c, image: i}], readinessGates: [{conditionType: a.dev/b}]}}`), isRunning)
		gated := func(p *corev1.Pod) bool { return strings.Contains(p.Status.String(), "ReadinessGatesNotReady") }
		if !gated(pod) {
			t.Errorf("it does not wait: %+v", pod.Status.Conditions)
		}
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: "a.dev/b", Status: corev1.ConditionTrue})
		expect.NoError(t, c.Client().Status().Update(t.Context(), pod))
		kittest.WaitFor(t, c, pod, func(p *corev1.Pod) bool { return !gated(p) })
	})
}

func TestADeploymentTakesSecondsToComeAndOutlastsItsPodsInTheForeground(t *testing.T) {
	withStandIns(t, func(t *testing.T, c *kittest.Cluster) {
		begun := time.Now()
		web := made[appsv1.Deployment](t, c, "web", webManifest)
		c.Settle(t) // which waits for the stand-ins on the real clock too
		if web = kittest.WaitFor(t, c, web, nil); web.Status.AvailableReplicas != 2 {
			t.Fatalf("it has settled at %+v", web.Status)
		}
		pods := podsOf(t, c)
		if readyAt := web.Status.Conditions[0].LastTransitionTime; readyAt.Sub(begun.Truncate(time.Second)) < 2*time.Second || pods[0].Status.PodIP == pods[1].Status.PodIP {
			t.Errorf("made at %v, it was available at %v, on %s and %s", begun, readyAt, pods[0].Status.PodIP, pods[1].Status.PodIP)
		}
		expect.NoError(t, c.Client().Delete(t.Context(), web, client.PropagationPolicy(metav1.DeletePropagationForeground)))
		kittest.WaitGone(t, c, web)
		if left := podsOf(t, c); len(left) > 0 {
			t.Errorf("%d Pods have outlived it", len(left))
		}
	})
}

func TestADeploymentReplacesAPodThatLeavesIt(t *testing.T) {
	onFakeClock(t, nil, func(t *testing.T, c *kittest.Cluster) {
		made[appsv1.Deployment](t, c, "web", webManifest)
		c.Settle(t)
		first := podsOf(t, c)
		first[1].Labels["app"] = "quarantine"
		expect.NoError(t, errors.Join(c.Client().Delete(t.Context(), &first[0]), c.Client().Update(t.Context(), &first[1])))
		c.Settle(t)
		now := podsOf(t, c)
		for _, pod := range now {
			if len(now) != 3 || pod.Name == first[0].Name || (pod.UID == first[1].UID) != (len(pod.OwnerReferences) == 0) {
				t.Errorf("one of %d Pods is %s, of %v", len(now), pod.Name, pod.OwnerReferences)
			}
		}
	})
}

func TestAJobFailsWithItsPodsAndGoesAfterItsTTL(t *testing.T) {
	onFakeClock(t, func(*corev1.Pod) bool { return false }, func(t *testing.T, c *kittest.Cluster) {
		job := made[batchv1.Job](t, c, "a", `{spec: {backoffLimit: 1, ttlSecondsAfterFinished: 600, template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}`)
		for range 3 {
			time.Sleep(time.Minute)
			for _, pod := range podsOf(t, c) {
				pod.Status.Phase = corev1.PodFailed
				expect.NoError(t, c.Client().Status().Update(t.Context(), &pod))
			}
		}
		if status := kittest.WaitFor(t, c, job, nil).Status; status.Failed != 2 || !strings.Contains(status.String(), batchv1.JobReasonBackoffLimitExceeded) {
			t.Errorf("got %+v", status)
		}
		time.Sleep(10 * time.Minute)
		if err := c.Client().Get(t.Context(), client.ObjectKeyFromObject(job), job); !apierrors.IsNotFound(err) || len(podsOf(t, c)) > 0 {
			t.Errorf("after its time, it is still there: %v", err)
		}
	})
}

func TestAStatusThatTheTestWritesAtOnceStays(t *testing.T) {
	onFakeClock(t, nil, func(t *testing.T, c *kittest.Cluster) {
		web := made[appsv1.Deployment](t, c, "web", webManifest)
		web.Status = appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 7}
		expect.NoError(t, c.Client().Status().Update(t.Context(), web))
		c.Settle(t)
		if web = kittest.WaitFor(t, c, web, nil); web.Status.Replicas != 7 {
			t.Errorf("it was replaced by %+v", web.Status)
		}
		web.Spec.Replicas = new(int32(3))
		expect.NoError(t, c.Client().Update(t.Context(), web))
		kittest.WaitFor(t, c, web, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 3 })
	})
}

func TestARolloutToAPodThatIsNeverReadyKeepsTheOldOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := kittest.Options{Workloads: true, PodReady: func(pod *corev1.Pod) bool {
			return pod.Spec.Containers[0].Image != "broken"
		}}
		c := kittest.InMemory(t, opts)
		web := made[appsv1.Deployment](t, c, "web", webManifest)
		web = kittest.WaitFor(t, c, web, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 2 })
		web.Spec.Template.Spec.Containers[0].Image = "broken"
		expect.NoError(t, c.Client().Update(t.Context(), web))
		c.Settle(t)
		if status := kittest.WaitFor(t, c, web, nil).Status; status.AvailableReplicas != 2 || !strings.Contains(status.String(), "ProgressDeadlineExceeded") {
			t.Errorf("got %+v", status)
		}
	})
}

func TestANamespaceGoesOnceItsPodsHaveStopped(t *testing.T) {
	onFakeClock(t, nil, func(t *testing.T, c *kittest.Cluster) {
		namespace, set := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, &appsv1.StatefulSet{}
		expect.NoError(t, yaml.UnmarshalStrict([]byte(storeManifest), set))
		set.Namespace = namespace.Name
		expect.NoError(t, errors.Join(c.Client().Create(t.Context(), namespace), c.Client().Create(t.Context(), set)))
		c.Settle(t)
		deleted := time.Now()
		expect.NoError(t, c.Client().Delete(t.Context(), namespace))
		kittest.WaitGone(t, c, namespace)
		if took := time.Since(deleted); took < 2*time.Second || took > 10*time.Second {
			t.Errorf("it took %v", took)
		}
		c.Settle(t)
		var volumes corev1.PersistentVolumeList
		if expect.NoError(t, c.Client().List(t.Context(), &volumes)); len(volumes.Items) > 0 {
			t.Errorf("%d volumes have outlived their claims", len(volumes.Items))
		}
	})
}

func TestAClaimIsNotBoundToAVolumeThatIsTooSmall(t *testing.T) {
	onFakeClock(t, nil, func(t *testing.T, c *kittest.Cluster) {
		volume := made[corev1.PersistentVolume](t, c, "small", `{spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: /a}}}`)
		claim := made[corev1.PersistentVolumeClaim](t, c, "data", `{spec: {volumeName: small, `+claimSpec+`}}`)
		c.Settle(t)
		if claim, volume = kittest.WaitFor(t, c, claim, nil), kittest.WaitFor(t, c, volume, nil); claim.Status.Phase != corev1.ClaimPending || volume.Status.Phase != corev1.VolumeAvailable {
			t.Errorf("the claim is %s, and the volume %s", claim.Status.Phase, volume.Status.Phase)
		}
	})
}
