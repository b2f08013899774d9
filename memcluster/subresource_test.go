package memcluster_test

import (
	"crypto/ed25519"
	"crypto/x509/pkix"
	"encoding/base64"
	"net/http"
	"sync"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

const container = `containers: [{name: c, image: i}]`

func TestABindingPutsAPodOnANodeOnce(t *testing.T) {
	conform(t, func(a *api) {
		bindings := resource{pods.path, "v1", "Binding"}
		a.create(pods, `{metadata: {name: x}, spec: {%s}}`, container).is(201)
		a.create(pods, `{metadata: {name: z}, spec: {%s}}`, container).is(201)
		a.post(bindings, "absent/binding", `{target: {name: one}}`).is(404)
		a.post(bindings, "x/binding", `{metadata: {annotations: {a: b}}, target: {name: one}}`).is(201)
		a.post(bindings, "x/binding", `{target: {name: two}}`).is(409)
		a.create(namespaced("v1", "Binding", "bindings"), `{metadata: {name: z}, target: {name: two}}`).is(201)
		a.get(pods, "").has("items.spec.nodeName", "[one two]")
	})
}

func TestAnEvictionSpendsADisruptionBudget(t *testing.T) {
	conform(t, func(a *api) {
		evictions, budgets := resource{pods.path, "policy/v1", "Eviction"}, namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
		for _, name := range []string{"pending", "first", "second"} {
			a.create(pods, `{metadata: {name: %s, labels: {a: b}}, spec: {nodeName: one, %s}}`, name, container).is(201)
			if name != "pending" {
				a.merge(pods, name+"/status", `{status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}`).is(200)
			}
		}
		a.create(budgets, `{metadata: {name: x}, spec: {minAvailable: 1, selector: {matchLabels: {a: b}}}}`).is(201)
		a.merge(budgets, "x/status", `{status: {observedGeneration: 1, disruptionsAllowed: 1}}`).is(200)
		a.post(evictions, "first/eviction?dryRun=All", `{}`).is(201)
		a.post(evictions, "first/eviction", `{}`).is(201)
		a.post(evictions, "second/eviction", `{}`).is(429).says("disruption budget")
		a.post(evictions, "pending/eviction", `{}`).is(201)
		a.post(evictions, "absent/eviction", `{}`).is(404)
		a.get(budgets, "x").has("status.disruptionsAllowed", "0")
		a.get(pods, "").has("items.metadata.deletionGracePeriodSeconds", "[30 30 <nil>]")
	})
}

var signingRequest = sync.OnceValues(func() (string, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "us"}, nil, nil)
	return base64.StdEncoding.EncodeToString(request), err
})

func TestASigningRequestIsDecidedOnlyThroughApproval(t *testing.T) {
	conform(t, func(a *api) {
		requests := clusterScoped("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests")
		request, err := signingRequest()
		expect.NoError(a, err)
		a.header = http.Header{"Impersonate-User": {"ann"}, "Impersonate-Group": {"system:masters"}}
		const decision = `{status: {conditions: [{type: %s, status: "True"}]}}`
		name := a.namespace
		a.create(requests, `{metadata: {name: %s}, spec: {request: YQ==, signerName: a.dev/us, usages: [client auth]}}`, name).is(422)
		a.create(requests, `{metadata: {name: %s}, spec: {request: %s, signerName: a.dev/us, usages: [client auth], username: other}}`, name, request).is(201).has("spec.username", "ann")
		a.merge(requests, name+"/status", decision, "Approved").is(422)
		a.merge(requests, name+"/approval", decision, "Approved").is(200).has("status.conditions.type", "[Approved]")
		a.merge(requests, name+"/approval", decision, "Denied").is(422)
		a.merge(requests, name+"/status", `{status: {certificate: YQ==}}`).is(422)

		const rbac = "rbac.authorization.k8s.io/v1"
		a.create(clusterScoped(rbac, "ClusterRole", "clusterroles"), `{metadata: {name: %s}, rules: [{verbs: [get, patch], apiGroups: ["*"], resources: ["*/approval"]}]}`, name).is(201)
		a.create(clusterScoped(rbac, "ClusterRoleBinding", "clusterrolebindings"), `{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}`, name).is(201)
		a.header = http.Header{"Impersonate-User": {name}}
		a.await(requests, name+"/approval", found)
		a.merge(requests, name+"/approval", decision, "Approved").is(403).says("not permitted to approve")
	})
}

func TestApplyOnScaleTakesOverTheReplicas(t *testing.T) {
	conform(t, func(a *api) {
		scales := resource{deployments.path, "autoscaling/v1", "Scale"}
		a.apply(deployments, "x", "us", `{spec: {replicas: 2, %s}}`, workload).is(201)
		a.apply(scales, "x/scale", "scaler", `{spec: {replicas: 3}}`).is(409)
		a.apply(scales, "x/scale", "scaler&force=true", `{spec: {replicas: 3}}`).is(200)
		a.apply(deployments, "x", "us", `{spec: {%s}}`, workload).is(200).has("spec.replicas", "3")
	})
}

func TestAStatusThatNoControllerCouldWriteIsRefused(t *testing.T) {
	conform(t, func(a *api) {
		a.blame = true
		jobs := namespaced("batch/v1", "Job", "jobs")
		a.create(deployments, `{metadata: {name: x}, spec: {%s}}`, workload).is(201)
		a.merge(deployments, "x/status", `{status: {readyReplicas: 1}}`).is(422)
		a.merge(deployments, "x/status", `{status: {replicas: 1, availableReplicas: 1}}`).is(422)
		a.create(jobs, `{metadata: {name: x}, spec: {template: {spec: {restartPolicy: Never, %s}}}}`, container).is(201)
		const times = `startTime: "2030-01-01T00:00:00Z", completionTime: "2030-01-01T00:00:01Z"`
		a.merge(jobs, "x/status", `{status: {ready: 1}}`).is(422)
		a.merge(jobs, "x/status", `{status: {conditions: [{type: Failed, status: "True"}]}}`).is(422)
		a.merge(jobs, "x/status", `{status: {%s, conditions: [{type: Complete, status: "True"}]}}`, times).is(422)
		a.merge(jobs, "x/status", `{status: {%s, succeeded: 1, conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]}}`, times).is(200)
		a.merge(jobs, "x/status", `{status: {succeeded: 0}}`).is(422)
		a.create(pods, `{metadata: {name: x}, spec: {%s}}`, container).is(201)
		a.merge(pods, "x/status", `{status: {podIP: 192.0.2.1}}`).is(200).has("status.podIPs.ip", "[192.0.2.1]")
	})
}
