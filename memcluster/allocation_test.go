package memcluster_test

import (
	"fmt"
	"testing"

	"github.com/ctrlkit/ctrlkit/memcluster"
)

var (
	services = namespaced("v1", "Service", "services")
	claims   = namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
)

const claimSpec = `accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}`

func TestAServiceKeepsItsNumbersUntilItGoes(t *testing.T) {
	conform(t, func(a *api) {
		a.blame = true
		addresses := clusterScoped("networking.k8s.io/v1", "IPAddress", "ipaddresses")
		first := a.create(services, `{metadata: {name: x}, spec: {type: NodePort, ports: [{port: 80}]}}`).is(201)
		ip, ports := first.field("spec.clusterIP"), first.field("spec.ports.nodePort")
		port := ports[1 : len(ports)-1]
		a.get(addresses, ip).is(200).has("spec.parentRef.name", "x")
		a.update(services, "x", `{spec: {type: NodePort, ports: [{port: 81}]}}`).is(200).has("spec.clusterIP", ip).has("spec.ports.nodePort", ports)
		a.merge(services, "x", `{spec: {clusterIP: None}}`).is(422).says("may not change once set")

		const sameIP, samePort = `{metadata: {name: ip}, spec: {clusterIP: %s, ports: [{port: 80}]}}`, `{metadata: {name: port}, spec: {type: NodePort, ports: [{port: 80, nodePort: %s}]}}`
		a.create(services, sameIP, ip).is(422)
		a.create(services, samePort, port).is(422)
		a.create(services, samePort, "80").is(422)
		a.post(services, "?dryRun=All", sameIP, ip).is(201)
		a.post(services, "?dryRun=All", samePort, port).is(422)
		a.post(services, "?dryRun=All", samePort, "80").is(201)
		a.merge(services, "x", `{spec: {type: ExternalName, externalName: a.dev}}`).is(200).has("spec.clusterIP", "")
		a.get(addresses, ip).is(404)
		a.create(services, sameIP, ip).is(201)
		a.create(services, samePort, port).is(201)
	})
}

// This is not among the random parts, because an update to such a Service can make a real server panic.
func TestAHeadlessServiceWithNoSelectorHasBothFamilies(t *testing.T) {
	conform(t, func(a *api) {
		a.create(services, `{metadata: {name: x}, spec: {clusterIP: None}}`).is(201).has("spec.ipFamilies", "[IPv4 IPv6]")
	})
}

func TestServicesNeverShareANodePort(t *testing.T) {
	t.Parallel()
	a, taken := inMemory(t), map[string]bool{}
	ports := ""
	for i := range 20 {
		ports += fmt.Sprintf("{name: p%d, port: %d},", i, i+1)
	}
	for i := range 25 { // enough that some would collide by chance
		got := a.create(services, `{metadata: {name: s%d}, spec: {type: NodePort, ports: [%s]}}`, i, ports).is(201)
		for _, port := range lookup(decoded(string(got.data)), "spec.ports.nodePort").([]any) {
			taken[fmt.Sprint(port)] = true
		}
	}
	if len(taken) != 500 {
		t.Errorf("500 ports got %d node ports", len(taken))
	}
}

func TestAClaimGrowsOnlyIfBoundAndItsClassAllows(t *testing.T) {
	conform(t, func(a *api) {
		a.blame = true
		const grow = `{spec: {resources: {requests: {storage: 2Gi}}}}`
		classes := clusterScoped("storage.k8s.io/v1", "StorageClass", "storageclasses")
		a.create(classes, `{metadata: {name: %s}, provisioner: a.dev/us}`, a.namespace).is(201)
		a.create(claims, `{metadata: {name: x}, spec: {storageClassName: %s, %s}}`, a.namespace, claimSpec).is(201)
		a.merge(claims, "x", grow).is(422)
		a.merge(claims, "x/status", `{status: {phase: Bound, capacity: {storage: 1Gi}}}`).is(200)
		a.merge(claims, "x", grow).is(403)
		a.merge(classes, a.namespace, `{allowVolumeExpansion: true}`).is(200)
		a.retry("PATCH", claims.at("x"), mergePatch, a.fromYAML(grow), found)
		a.merge(claims, "x", `{spec: {resources: {requests: {storage: 1Mi}}}}`).is(422)
	})
}

// On the shared server a default class would reach the claims of other tests.
func TestAClaimGetsTheDefaultClass(t *testing.T) {
	t.Parallel()
	a := inMemory(t)
	a.create(clusterScoped("storage.k8s.io/v1", "StorageClass", "storageclasses"), `{metadata: {name: usual, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}, provisioner: a.dev/us}`).is(201)
	a.create(claims, `{metadata: {name: x}, spec: {%s}}`, claimSpec).is(201).has("spec.storageClassName", "usual")
	a.create(claims, `{metadata: {name: z}, spec: {storageClassName: "", %s}}`, claimSpec).is(201).has("spec.storageClassName", "")
}

func TestADeletedClaimWaitsForItsPodAndForACollector(t *testing.T) {
	t.Parallel()
	for noCollector, code := range map[bool]int{false: 404, true: 200} {
		a := connect(t, newCluster(t, memcluster.Options{NoCollector: noCollector}).Config(), "test")
		a.create(claims, `{metadata: {name: x}, spec: {%s}}`, claimSpec).is(201)
		a.create(pods, `{metadata: {name: x}, spec: {nodeName: one, volumes: [{name: v, persistentVolumeClaim: {claimName: x}}], %s}}`, container).is(201)
		a.delete(claims, "x").is(200)
		a.get(claims, "x").is(200)
		a.deleteWith(pods, "x", `{gracePeriodSeconds: 0}`).is(200)
		a.get(claims, "x").is(code)
	}
}

func TestAWriteInAutoscalingV1KeepsWhatOnlyV2Has(t *testing.T) {
	conform(t, func(a *api) {
		a.only = []string{"apiVersion", "spec"} // the annotations that carry it differ
		v1, v2 := namespaced("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers"), namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
		a.create(v2, `{metadata: {name: x}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x}, behavior: {scaleDown: {selectPolicy: Min}},
			metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}]}}`).is(201)
		a.merge(v1, "x", `{spec: {targetCPUUtilizationPercentage: 50}}`).is(200)
		a.get(v2, "x").has("spec.metrics.resource.name", "[memory cpu]").has("spec.behavior.scaleDown.selectPolicy", "Min")
	})
}
