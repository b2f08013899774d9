// Command memcluster runs a Kubernetes API server in memory, for programs that do not import it.
//
//	memcluster assets DIR    fills a folder for KUBEBUILDER_ASSETS, on which an envtest suite runs unchanged
//	memcluster serve         serves a cluster on loopback, and prints a kubeconfig for it
//
// The folder holds this program under the names kube-apiserver and etcd, and it then takes their flags.
//
// # Under an envtest suite
//
// This fills the folder with a kube-apiserver and an etcd that are both memcluster, and a link to the kubectl on your
// PATH. It overwrites no other program. The suite's code and go.mod stay as they are: its certificates, AddUser, roles,
// CRDs and webhooks work as before. As under envtest, no garbage is collected. Each write takes 5 ms, since suites
// count on a manager's cache to keep up with them.
//
// If envtest says that a process "may have failed to start", run again with
// KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT=true. A flag that memcluster cannot honour is an error that names it, and
// envtest hides that output by default.
//
// These flags of kube-apiserver are honoured:
//
//   - bind-address, secure-port, cert-dir, tls-cert-file, tls-private-key-file: Any address on loopback.
//   - insecure-bind-address, insecure-port: The same. Before controller-runtime v0.9, envtest uses this port, which
//     asks for no credentials.
//   - client-ca-file, token-auth-file, anonymous-auth, service-account-issuer, api-audiences: All.
//   - authorization-mode: RBAC and AlwaysAllow.
//   - service-cluster-ip-range, service-node-port-range, allow-privileged: All, but for IPv6.
//   - enable-admission-plugins, disable-admission-plugins, admission-control: Any plugin can be off. Those under
//     Admission can be on, and so can ServiceAccount and OwnerReferencesPermissionEnforcement.
//   - feature-gates, runtime-config: Settings that agree with the defaults of 1.34.
//   - Logging, profiling, timeouts, tuning and the keys that sign tokens: Accepted, with no effect. kube-apiserver
//     --help lists every flag that is accepted.
//
// Beyond its flags:
//
//   - It acts as Kubernetes 1.34, whatever version the suite was written for. A v1beta1 CRD fails, as it would there.
//   - Webhooks are called on loopback only.
//   - The objects live in the kube-apiserver process, and etcd stores nothing. So a restart of the API server, a second
//     one, and a data folder that has been used before are refused.
//
// These suites were each run twice on kube-apiserver 1.34 and twice on memcluster, unchanged, on a busy machine. The
// specs that passed there, and here:
//
//   - cybozu-go/accurate v1.0.1, on controller-runtime v0.13.1: all 57, and all 57.
//   - rabbitmq/cluster-operator v2.11.0, on v0.19.0: 79 and 78 of 82, and 78 and 79. Three send a claim template that
//     1.34 refuses.
//   - kubernetes-sigs/jobset v0.12.0, on v0.24.0: 99 and 100 of 100, and 99 and 98. Two race their own controller.
//
// All 731 specs of controller-runtime v0.24.0's envtest, client, cache, builder and controllerutil pass too.
//
// # For kubectl and other languages
//
//	memcluster serve -kubeconfig demo.kubeconfig &
//	until [ -e demo.kubeconfig ]; do sleep 0.1; done
//	KUBECONFIG=$PWD/demo.kubeconfig kubectl create configmap greeting --from-literal=hello=world
//
// It listens on 127.0.0.1, with TLS, until it is interrupted. The kubeconfig has an administrator's token that is new
// each time, and a request without credentials gets status 401. Tokens from kubectl create token work too. Garbage is
// collected, and webhooks are called on loopback only.
//
//   - -kubeconfig FILE: A new file, which appears when the cluster is ready and goes with it, unless another cluster or
//     user has been written to it. Without the flag, the kubeconfig is printed and the output is closed.
//   - -port N: The default is a free port.
//   - -workloads: Starts the stand-ins, so that Pods are made and become ready.
//
// kubectl's apply on either side with validation on, get, describe, explain, wait, diff and delete work. get shows a
// CRD's printer columns, and for a built-in kind only names and ages. Watches are served over HTTP, not over
// WebSockets.
package main
