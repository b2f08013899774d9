package defaults

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/service"
)

func serviceDefaults(s *corev1.Service) {
	spec := &s.Spec
	value(&spec.Type, corev1.ServiceTypeClusterIP)
	value(&spec.SessionAffinity, corev1.ServiceAffinityNone)
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityNone:
		spec.SessionAffinityConfig = nil
	case corev1.ServiceAffinityClientIP:
		config := pointer(&spec.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		pointer(&pointer(&config.ClientIP, corev1.ClientIPConfig{}).TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	each(spec.Ports, func(port *corev1.ServicePort) {
		value(&port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	})
	if service.External(spec) {
		value(&spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if spec.Type != corev1.ServiceTypeExternalName {
		pointer(&spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	}
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		pointer(&spec.AllocateLoadBalancerNodePorts, true)
		each(s.Status.LoadBalancer.Ingress, func(ingress *corev1.LoadBalancerIngress) {
			if ingress.IP != "" {
				pointer(&ingress.IPMode, corev1.LoadBalancerIPModeVIP)
			}
		})
	}
}

func endpoints(e *corev1.Endpoints) { //nolint:staticcheck // deprecated, but still served
	for _, subset := range e.Subsets {
		each(subset.Ports, func(port *corev1.EndpointPort) { value(&port.Protocol, corev1.ProtocolTCP) })
	}
}

func endpointSlice(e *discoveryv1.EndpointSlice) {
	each(e.Ports, func(port *discoveryv1.EndpointPort) {
		pointer(&port.Name, "")
		pointer(&port.Protocol, corev1.ProtocolTCP)
	})
}

func networkPolicy(spec *networkingv1.NetworkPolicySpec) {
	port := func(p *networkingv1.NetworkPolicyPort) { pointer(&p.Protocol, corev1.ProtocolTCP) }
	for _, rule := range spec.Ingress {
		each(rule.Ports, port)
	}
	for _, rule := range spec.Egress {
		each(rule.Ports, port)
	}
	if len(spec.PolicyTypes) == 0 {
		spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(spec.Egress) > 0 {
			spec.PolicyTypes = append(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
}
