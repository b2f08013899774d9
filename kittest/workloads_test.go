package kittest_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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

// store is a StatefulSet under StatefulSetPods.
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

func TestStatefulSetPodsFollowTheSpec(t *testing.T) {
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
	opts := kittest.Options{StatefulSetPods: true}
	t.Run("real", func(t *testing.T) { body(t, kittest.Real(t, opts)) })
	t.Run("memory", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { body(t, kittest.InMemory(t, opts)) }) })
}

func TestANamesakeAdoptsOrphanedPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{T: t, cluster: kittest.InMemory(t, kittest.Options{StatefulSetPods: true})}
		s.create()
		before := s.runs(3, "i:1", "i:1", "i:1")
		expect.NoError(t, s.cluster.Client().Delete(t.Context(), s.set, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
		s.create()
		if after := s.runs(3, "i:1", "i:1", "i:1"); after[0].UID != before[0].UID || !metav1.IsControlledBy(&after[0], s.set) {
			t.Errorf("the Pod was not adopted: %+v", after[0].ObjectMeta)
		}
	})
}
