package validate

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/service"
)

func serviceSpec(a at, s, old *corev1.Service) {
	spec := &s.Spec
	oneOf(a.child("type"), &spec.Type, corev1.ServiceTypeClusterIP, corev1.ServiceTypeExternalName, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort)
	a.child("selector").labels(spec.Selector)
	oneOf(a.child("sessionAffinity"), &spec.SessionAffinity, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		between(a.child("sessionAffinityConfig", "clientIP", "timeoutSeconds"), spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, 1, 86400)
	}
	serviceAddresses(a, spec)
	servicePorts(a.child("ports"), spec)
	serviceTraffic(a, spec)
	if old == nil {
		return
	}
	was := &old.Spec
	if spec.Type != corev1.ServiceTypeExternalName && len(was.ClusterIPs) > 0 && len(spec.ClusterIPs) > 0 {
		a.child("clusterIPs").index(0).invalidIf(spec.ClusterIPs[0] != was.ClusterIPs[0], spec.ClusterIPs, "may not change once set")
	}
	if spec.Type == corev1.ServiceTypeLoadBalancer && was.Type == spec.Type {
		a.child("loadBalancerClass").invalidIf(!ptr.Equal(spec.LoadBalancerClass, was.LoadBalancerClass), spec.LoadBalancerClass, "may not change once set")
	}
	a.child("healthCheckNodePort").forbiddenIf(service.HasHealthCheck(spec) && service.HasHealthCheck(was) && spec.HealthCheckNodePort != was.HealthCheckNodePort, "field is immutable")
}

func serviceAddresses(a at, spec *corev1.ServiceSpec) {
	for i, ip := range spec.ExternalIPs {
		a.child("externalIPs").index(i).ip(ip)
	}
	if spec.Type == corev1.ServiceTypeExternalName {
		const detail = "may not be set for ExternalName services"
		a.child("clusterIPs").forbiddenIf(len(spec.ClusterIPs) > 0, detail)
		a.child("ipFamilies").forbiddenIf(len(spec.IPFamilies) > 0, detail)
		a.child("ipFamilyPolicy").forbiddenIf(spec.IPFamilyPolicy != nil, detail)
		a.child("externalName").required(strings.TrimSuffix(spec.ExternalName, "."), dnsSubdomain)
		return
	}
	if len(spec.ClusterIPs) > 0 {
		a.child("clusterIPs").invalidIf(spec.ClusterIPs[0] != spec.ClusterIP, spec.ClusterIPs, "the first value must match `clusterIP`")
	}
	for i, ip := range spec.ClusterIPs {
		if a := a.child("clusterIPs").index(i); ip == corev1.ClusterIPNone {
			a.invalidIf(service.HasNodePorts(spec), ip, fmt.Sprintf("may not be set to 'None' for %s services", spec.Type))
		} else {
			a.ip(ip)
		}
	}
	for i, family := range spec.IPFamilies {
		oneOf(a.child("ipFamilies").index(i), &family, corev1.IPv4Protocol, corev1.IPv6Protocol)
	}
	oneOf(a.child("ipFamilyPolicy"), spec.IPFamilyPolicy, corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack, corev1.IPFamilyPolicySingleStack)
}

func servicePorts(list at, spec *corev1.ServiceSpec) {
	list.requiredIf(len(spec.Ports) == 0 && spec.ClusterIP != corev1.ClusterIPNone && spec.Type != corev1.ServiceTypeExternalName, "")
	names, ports, nodePorts := seen[string]{}, seen[string]{}, seen[string]{}
	for i, port := range spec.Ports {
		a := list.index(i)
		if port.Name != "" || len(spec.Ports) > 1 {
			a.child("name").required(port.Name, dnsLabel)
			names.once(a.child("name"), port.Name)
		}
		a.child("port").port(port.Port)
		a.child("targetPort").portOrName(port.TargetPort)
		protocol(a.child("protocol"), &port.Protocol)
		ports.once(a, fmt.Sprint(port.Port, "/", port.Protocol))
		if port.AppProtocol != nil {
			a.child("appProtocol").matches(*port.AppProtocol, qualifiedName)
		}
		if port.NodePort != 0 {
			a.child("nodePort").forbiddenIf(spec.Type == corev1.ServiceTypeClusterIP, "may not be used when `type` is 'ClusterIP'")
			nodePorts.once(a.child("nodePort"), fmt.Sprint(port.NodePort, "/", port.Protocol))
		}
	}
}

func serviceTraffic(a at, spec *corev1.ServiceSpec) {
	const onlyBalancers = "may only be used when `type` is 'LoadBalancer'"
	balanced := spec.Type == corev1.ServiceTypeLoadBalancer
	a.child("allocateLoadBalancerNodePorts").forbiddenIf(!balanced && spec.AllocateLoadBalancerNodePorts != nil, onlyBalancers)
	a.child("loadBalancerClass").forbiddenIf(!balanced && spec.LoadBalancerClass != nil, onlyBalancers)
	ranges := a.child("LoadBalancerSourceRanges")
	ranges.forbiddenIf(!balanced && len(spec.LoadBalancerSourceRanges) > 0, onlyBalancers)
	for i, cidr := range spec.LoadBalancerSourceRanges {
		a.add(validation.IsValidCIDRForLegacyField(ranges.path.Index(i), strings.TrimSpace(cidr), false, nil)...)
	}
	if policy := a.child("externalTrafficPolicy"); service.External(spec) {
		oneOf(policy, &spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	} else {
		policy.invalidIf(spec.ExternalTrafficPolicy != "", spec.ExternalTrafficPolicy, "may only be set for externally-accessible services")
	}
	a.child("healthCheckNodePort").invalidIf(spec.HealthCheckNodePort != 0 && !service.HasHealthCheck(spec), spec.HealthCheckNodePort,
		"may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'")
	oneOf(a.child("internalTrafficPolicy"), spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	oneOf(a.child("trafficDistribution"), spec.TrafficDistribution, "PreferClose", "PreferSameZone", "PreferSameNode")
}
