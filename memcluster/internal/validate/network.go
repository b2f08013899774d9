package validate

import (
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

func endpointIP(a at, text string) {
	a.ip(text)
	ip, err := netip.ParseAddr(text)
	a.invalidIf(err == nil && (ip.IsUnspecified() || ip.IsLoopback() || ip.IsLinkLocalUnicast()), text, "may not be unspecified, loopback or link-local")
}

func endpoints(a at, e *corev1.Endpoints) { //nolint:staticcheck // deprecated, but still served
	for i, subset := range e.Subsets {
		a := a.child("subsets").index(i)
		a.requiredIf(len(subset.Addresses)+len(subset.NotReadyAddresses) == 0, "must specify `addresses` or `notReadyAddresses`")
		for j, address := range subset.Addresses {
			endpointIP(a.child("addresses").index(j).child("ip"), address.IP)
		}
		for j, address := range subset.NotReadyAddresses {
			endpointIP(a.child("notReadyAddresses").index(j).child("ip"), address.IP)
		}
		for j, port := range subset.Ports {
			a := a.child("ports").index(j)
			a.child("name").requiredIf(port.Name == "" && len(subset.Ports) > 1, "")
			a.child("port").port(port.Port)
			protocol(a.child("protocol"), &port.Protocol)
		}
	}
}

func endpointSlice(a at, e *discoveryv1.EndpointSlice) {
	oneOf(a.child("addressType"), &e.AddressType, discoveryv1.AddressTypeFQDN, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	for i, endpoint := range e.Endpoints {
		a := a.child("endpoints").index(i).child("addresses")
		a.requiredIf(len(endpoint.Addresses) == 0, "must contain at least 1 address")
		for j, address := range endpoint.Addresses {
			if e.AddressType != discoveryv1.AddressTypeFQDN {
				endpointIP(a.index(j), address)
			}
		}
	}
	names := seen[string]{}
	for i, port := range e.Ports {
		a := a.child("ports").index(i)
		a.child("name").optional(*port.Name, dnsLabel)
		names.once(a.child("name"), *port.Name)
		protocol(a.child("protocol"), port.Protocol)
	}
}

func hostName(host string) []string {
	if _, err := netip.ParseAddr(host); err == nil {
		return []string{"must be a DNS name, not an IP address"}
	}
	return dnsSubdomain(strings.TrimPrefix(host, "*."))
}

func ingress(a at, spec *networkingv1.IngressSpec) {
	a.invalidIf(len(spec.Rules) == 0 && spec.DefaultBackend == nil, spec.Rules, "either `defaultBackend` or `rules` must be specified")
	if spec.DefaultBackend != nil {
		backend(a.child("defaultBackend"), *spec.DefaultBackend)
	}
	if spec.IngressClassName != nil {
		a.child("ingressClassName").matches(*spec.IngressClassName, dnsSubdomain)
	}
	for i, rule := range spec.Rules {
		a := a.child("rules").index(i)
		a.child("host").optional(rule.Host, hostName)
		if rule.HTTP == nil {
			continue
		}
		a.child("http", "paths").requiredIf(len(rule.HTTP.Paths) == 0, "")
		for j, path := range rule.HTTP.Paths {
			a := a.child("http", "paths").index(j)
			if a.child("pathType").requiredIf(path.PathType == nil, "pathType must be specified") {
				continue
			}
			oneOf(a.child("pathType"), path.PathType, networkingv1.PathTypeExact, networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix)
			optional := path.Path == "" && *path.PathType == networkingv1.PathTypeImplementationSpecific
			a.child("path").invalidIf(!optional && !strings.HasPrefix(path.Path, "/"), path.Path, "must be an absolute path")
			backend(a.child("backend"), path.Backend)
		}
	}
}

func backend(a at, b networkingv1.IngressBackend) {
	if a.invalidIf(len(chosen(b)) != 1, "", "needs exactly one of resource and service") || b.Service == nil {
		return
	}
	a.child("service", "name").required(b.Service.Name, validation.IsDNS1035Label)
	switch port := b.Service.Port; {
	case a.invalidIf((port.Name == "") == (port.Number == 0), "", "needs exactly one of a port's name and its number"):
	case port.Name != "":
		a.child("service", "port", "name").matches(port.Name, validation.IsValidPortName)
	default:
		a.child("service", "port", "number").port(port.Number)
	}
}

func networkPolicy(a at, spec *networkingv1.NetworkPolicySpec) {
	a.child("podSelector").selector(&spec.PodSelector)
	for i, rule := range spec.Ingress {
		policyPorts(a.child("ingress").index(i).child("ports"), rule.Ports)
		peers(a.child("ingress").index(i).child("from"), rule.From)
	}
	for i, rule := range spec.Egress {
		policyPorts(a.child("egress").index(i).child("ports"), rule.Ports)
		peers(a.child("egress").index(i).child("to"), rule.To)
	}
	for i, policyType := range spec.PolicyTypes {
		oneOf(a.child("policyTypes").index(i), &policyType, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)
	}
}

func policyPorts(list at, ports []networkingv1.NetworkPolicyPort) {
	for i, p := range ports {
		a := list.index(i)
		protocol(a.child("protocol"), p.Protocol)
		if p.Port != nil {
			a.child("port").portOrName(*p.Port)
		}
		if p.EndPort != nil {
			a.child("endPort").invalidIf(p.Port == nil || p.Port.Type != intstr.Int || *p.EndPort < p.Port.IntVal, *p.EndPort, "needs a numeric `port` that is no greater")
		}
	}
}

func peers(list at, values []networkingv1.NetworkPolicyPeer) {
	for i, peer := range values {
		a := list.index(i)
		a.requiredIf(len(chosen(peer)) == 0, "must specify a peer")
		a.child("podSelector").selector(peer.PodSelector)
		a.child("namespaceSelector").selector(peer.NamespaceSelector)
		if peer.IPBlock != nil {
			a.forbiddenIf(len(chosen(peer)) > 1, "may not specify both ipBlock and another peer")
			a.add(validation.IsValidCIDRForLegacyField(a.path.Child("ipBlock", "cidr"), peer.IPBlock.CIDR, false, nil)...)
		}
	}
}
