// Package service gives Services their cluster IPs and node ports, on a cluster with IPv4 only.
package service

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// External reports whether a Service can be reached from outside the cluster.
func External(spec *corev1.ServiceSpec) bool {
	return HasNodePorts(spec) || spec.Type == corev1.ServiceTypeClusterIP && len(spec.ExternalIPs) > 0
}

// HasNodePorts reports whether a Service's type allows node ports.
func HasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer
}

// HasHealthCheck reports whether a Service needs a healthCheckNodePort.
func HasHealthCheck(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func hasAddress(spec *corev1.ServiceSpec) bool { return spec.Type != corev1.ServiceTypeExternalName }

func getsNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer && ptr.Deref(spec.AllocateLoadBalancerNodePorts, true)
}

func nodePorts(spec *corev1.ServiceSpec) []int32 {
	var ports []int32
	for _, port := range spec.Ports {
		if port.NodePort != 0 {
			ports = append(ports, port.NodePort)
		}
	}
	return ports
}

// carryOver lets an update leave out what the server had allocated.
func carryOver(spec, old *corev1.ServiceSpec) {
	if hasAddress(spec) && hasAddress(old) {
		if spec.ClusterIP == "" {
			spec.ClusterIP = old.ClusterIP
		}
		if len(spec.ClusterIPs) == 0 {
			spec.ClusterIPs = slices.Clone(old.ClusterIPs)
		}
	}
	if getsNodePorts(spec) && getsNodePorts(old) {
		named := nodePorts(spec)
		for i, port := range spec.Ports {
			was := slices.IndexFunc(old.Ports, func(p corev1.ServicePort) bool { return p.Name == port.Name })
			if port.NodePort == 0 && was >= 0 && !slices.Contains(named, old.Ports[was].NodePort) {
				spec.Ports[i].NodePort = old.Ports[was].NodePort
			}
		}
	}
	if HasHealthCheck(spec) && HasHealthCheck(old) && spec.HealthCheckNodePort == 0 {
		spec.HealthCheckNodePort = old.HealthCheckNodePort
	}
	// A client that knows only clusterIP changes only that.
	if spec.ClusterIP != old.ClusterIP && slices.Equal(spec.ClusterIPs, old.ClusterIPs) {
		spec.ClusterIPs = nil
	}
}

// dropLeftovers removes what only the former type could have, unless the update also changed it.
func dropLeftovers(s, before *corev1.Service) {
	spec, old := &s.Spec, &before.Spec
	if hasAddress(old) && !hasAddress(spec) {
		if spec.ClusterIP == old.ClusterIP && slices.Equal(spec.ClusterIPs, old.ClusterIPs) {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		if slices.Equal(spec.IPFamilies, old.IPFamilies) {
			spec.IPFamilies = nil
		}
		dropIfSame(&spec.IPFamilyPolicy, old.IPFamilyPolicy)
	}
	had := nodePorts(old)
	if HasNodePorts(old) && !HasNodePorts(spec) && !slices.ContainsFunc(nodePorts(spec), func(port int32) bool { return !slices.Contains(had, port) }) {
		for i := range spec.Ports {
			spec.Ports[i].NodePort = 0
		}
	}
	if HasHealthCheck(old) && !HasHealthCheck(spec) && spec.HealthCheckNodePort == old.HealthCheckNodePort {
		spec.HealthCheckNodePort = 0
	}
	if External(old) && !External(spec) && spec.ExternalTrafficPolicy == old.ExternalTrafficPolicy {
		spec.ExternalTrafficPolicy = ""
	}
	if spec.Type != corev1.ServiceTypeLoadBalancer {
		s.Status.LoadBalancer = corev1.LoadBalancerStatus{}
		if old.Type == corev1.ServiceTypeLoadBalancer {
			dropIfSame(&spec.AllocateLoadBalancerNodePorts, old.AllocateLoadBalancerNodePorts)
			dropIfSame(&spec.LoadBalancerClass, old.LoadBalancerClass)
		}
	}
}

func dropIfSame[T comparable](field **T, old *T) {
	if ptr.Equal(*field, old) {
		*field = nil
	}
}
