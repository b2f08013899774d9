package service

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

var (
	defaultNetwork = netip.MustParsePrefix("10.0.0.0/16")
	defaultPorts   = utilnet.PortRange{Base: 30000, Size: 2768}
	specPath       = field.NewPath("spec")
)

// Pool knows which addresses and node ports are taken. The zero value is an empty one, with the default ranges.
type Pool struct {
	Network netip.Prefix
	Ports   utilnet.PortRange

	addresses map[string]bool
	ports     map[int32]bool
	anyPort   bool
}

func allPorts(spec *corev1.ServiceSpec) []int32 {
	if spec.HealthCheckNodePort != 0 {
		return append(nodePorts(spec), spec.HealthCheckNodePort)
	}
	return nodePorts(spec)
}

// Address returns a Service's cluster IP, or "" if it is nil or has none.
func Address(s *corev1.Service) string {
	if s == nil || s.Spec.ClusterIP == corev1.ClusterIPNone {
		return ""
	}
	return s.Spec.ClusterIP
}

// Record notes a stored change. before is nil for a creation, and after for a removal.
func (p *Pool) Record(before, after *corev1.Service) {
	if p.addresses == nil {
		p.addresses, p.ports = map[string]bool{}, map[int32]bool{}
	}
	mark := func(s *corev1.Service, taken bool) {
		if s == nil {
			return
		}
		if address := Address(s); address != "" {
			p.addresses[address] = taken
		}
		for _, port := range allPorts(&s.Spec) {
			p.ports[port] = taken
		}
	}
	mark(before, false)
	mark(after, true)
}

// Free reports whether all that s holds, and old did not, is still to be had. old is nil on create.
func (p *Pool) Free(s, old *corev1.Service) bool {
	var own []int32
	if old != nil {
		own = allPorts(&old.Spec)
	}
	return (Address(s) == Address(old) || !p.addresses[Address(s)]) &&
		!slices.ContainsFunc(allPorts(&s.Spec), func(port int32) bool { return p.ports[port] && !slices.Contains(own, port) })
}

// Allocate completes s, and takes nothing until Record. The numbers follow from the UID, so that
// they do not depend on the order in which Services are made. old is nil on create. A dry run
// is granted an address that is taken and a port that is out of range, as on the server.
func (p *Pool) Allocate(s, old *corev1.Service, dryRun bool) field.ErrorList {
	if dryRun {
		p = &Pool{Network: p.Network, Ports: p.Ports, ports: p.ports, anyPort: true}
	}
	spec, was, overlooked := &s.Spec, &corev1.ServiceSpec{}, false
	if old != nil {
		was = &old.Spec
		// The server overlooks a new clusterIP, sent without clusterIPs, in a Service that is giving up its old one.
		overlooked = !hasAddress(spec) && len(spec.ClusterIPs) == 0 && was.ClusterIP != "" && spec.ClusterIP != was.ClusterIP
		carryOver(spec, was)
	}
	if spec.ClusterIP != "" && len(spec.ClusterIPs) == 0 && !overlooked {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	if old != nil {
		dropLeftovers(s, old)
	}
	if !hasAddress(spec) {
		spec.InternalTrafficPolicy = nil
		return nil
	}
	hash := fnv.New32a()
	hash.Write([]byte(s.UID))
	seed := int(hash.Sum32() >> 1)
	if errs := chooseFamilies(spec, was); len(errs) > 0 {
		return errs
	}
	if was.ClusterIP == "" {
		if err := p.allocateAddress(spec, seed); err != nil {
			return field.ErrorList{err}
		}
	}
	if err := p.allocatePorts(spec, allPorts(was), seed); err != nil {
		return field.ErrorList{err}
	}
	return nil
}

func chooseFamilies(spec, old *corev1.ServiceSpec) (errs field.ErrorList) {
	// Such a Service only names addresses that others supply, so the cluster's families do not bind it.
	unbound := spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0
	switch {
	case spec.IPFamilyPolicy != nil:
	case old.IPFamilyPolicy != nil:
		spec.IPFamilyPolicy = new(*old.IPFamilyPolicy)
	case unbound:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	default:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	}
	policy, six := ptr.Deref(spec.IPFamilyPolicy, ""), slices.Index(spec.IPFamilies, corev1.IPv6Protocol)
	if policy == corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 2 && !slices.Equal(spec.IPFamilies, old.IPFamilies) {
		return append(errs, field.Invalid(specPath.Child("ipFamilyPolicy"), policy, "must be 'RequireDualStack' or 'PreferDualStack' when multiple IP families are specified"))
	}
	if !unbound && policy == corev1.IPFamilyPolicyRequireDualStack {
		errs = append(errs, field.Invalid(specPath.Child("ipFamilyPolicy"), policy, "this cluster is not configured for dual-stack services"))
	}
	if !unbound && six >= 0 {
		errs = append(errs, field.Invalid(specPath.Child("ipFamilies").Index(six), corev1.IPv6Protocol, "not configured on this cluster"))
	}
	if len(errs) > 0 {
		return errs
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	switch {
	case policy == corev1.IPFamilyPolicySingleStack:
		spec.IPFamilies = spec.IPFamilies[:1]
	case unbound && len(spec.IPFamilies) == 1 && six == 0:
		spec.IPFamilies = append(spec.IPFamilies, corev1.IPv4Protocol)
	case unbound && len(spec.IPFamilies) == 1:
		spec.IPFamilies = append(spec.IPFamilies, corev1.IPv6Protocol)
	}
	return nil
}

func (p *Pool) allocateAddress(spec *corev1.ServiceSpec, seed int) *field.Error {
	path, network := specPath.Child("clusterIPs"), cmp.Or(p.Network, defaultNetwork)
	if len(spec.ClusterIPs) > 0 {
		switch ip, err := netip.ParseAddr(spec.ClusterIP); {
		case err != nil: // it is None, or validation refuses it
		case !network.Contains(ip):
			return field.Invalid(path, spec.ClusterIPs, fmt.Sprintf("failed to allocate IP %s: the provided network does not match the current range, %s", ip, network))
		case p.addresses[spec.ClusterIP]:
			return field.Invalid(path, spec.ClusterIPs, fmt.Sprintf("failed to allocate IP %s: provided IP is already allocated", ip))
		}
		return nil
	}
	address := func(n int) string {
		bytes := network.Addr().As4()
		binary.BigEndian.PutUint32(bytes[:], binary.BigEndian.Uint32(bytes[:])+uint32(n))
		return netip.AddrFrom4(bytes).String()
	}
	size := 1 << (32 - network.Bits())
	n, ok := search(1, min(max(size/16, 16), 256), size-1, seed, func(n int) bool { return !p.addresses[address(n)] })
	if !ok {
		return field.Invalid(path, spec.ClusterIPs, "failed to allocate a serviceIP: range is full")
	}
	spec.ClusterIP, spec.ClusterIPs = address(n), []string{address(n)}
	return nil
}

func (p *Pool) allocatePorts(spec *corev1.ServiceSpec, own []int32, seed int) *field.Error {
	ports := cmp.Or(p.Ports, defaultPorts)
	allocate := func(port *int32, path *field.Path) *field.Error {
		switch {
		case *port == 0:
			named := allPorts(spec)
			n, ok := search(ports.Base, min(max(ports.Size/32, 16), 128), ports.Base+ports.Size, seed, func(n int) bool { return !p.ports[int32(n)] && !slices.Contains(named, int32(n)) })
			if *port = int32(n); !ok {
				return field.Invalid(path, 0, "failed to allocate a nodePort: range is full")
			}
		case !p.anyPort && !ports.Contains(int(*port)):
			return field.Invalid(path, *port, fmt.Sprintf("provided port is not in the valid range. The range of valid ports is %s", ports))
		case p.ports[*port] && !slices.Contains(own, *port):
			return field.Invalid(path, *port, "provided port is already allocated")
		}
		return nil
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		if !HasNodePorts(spec) || port.NodePort == 0 && !getsNodePorts(spec) {
			continue
		}
		// In a new Service, one port under two protocols gets one node port.
		twin := slices.IndexFunc(spec.Ports, func(other corev1.ServicePort) bool { return other.Port == port.Port && other.NodePort != 0 })
		if port.NodePort == 0 && twin >= 0 && len(own) == 0 {
			port.NodePort = spec.Ports[twin].NodePort
		}
		if err := allocate(&port.NodePort, specPath.Child("ports").Index(i).Child("nodePort")); err != nil {
			return err
		}
	}
	if HasHealthCheck(spec) {
		return allocate(&spec.HealthCheckNodePort, specPath.Child("healthCheckNodePort"))
	}
	return nil
}

// search returns a free number from first up to, but not including, end. As on a real server,
// the first few, as many as reserved, are left to those who ask for a number while others are free.
func search(first, reserved, end, seed int, free func(int) bool) (n int, ok bool) {
	for _, from := range []int{first + reserved, first} {
		for i := range end - from {
			if n := from + (seed+i)%(end-from); free(n) {
				return n, true
			}
		}
	}
	return 0, false
}
