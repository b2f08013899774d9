package validate

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

func containers(a at, spec *corev1.PodSpec, volumes seen[string]) {
	names, hostPorts := seen[string]{}, seen[string]{}
	a.child("containers").requiredIf(len(spec.Containers) == 0, "")
	for i, c := range spec.Containers {
		a := a.child("containers").index(i)
		container(a, &c, spec, volumes)
		names.once(a.child("name"), c.Name)
		probesAndHooks(a, &c, spec)
		for j, port := range c.Ports {
			a := a.child("ports").index(j)
			if port.HostPort != 0 {
				hostPorts.once(a.child("hostPort"), fmt.Sprint(port.Protocol, "/", port.HostIP, "/", port.HostPort))
				a.child("hostPort").invalidIf(spec.HostNetwork && port.HostPort != port.ContainerPort, port.HostPort, "must match `containerPort` when `hostNetwork` is true")
			}
		}
	}
	for i, c := range spec.InitContainers {
		a := a.child("initContainers").index(i)
		container(a, &c, spec, volumes)
		names.once(a.child("name"), c.Name)
		oneOf(a.child("restartPolicy"), c.RestartPolicy, corev1.ContainerRestartPolicyAlways)
		if ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			probesAndHooks(a, &c, spec)
			continue
		}
		const detail = "may not be set for init containers without restartPolicy=Always"
		a.child("lifecycle").forbiddenIf(c.Lifecycle != nil, detail)
		a.child("livenessProbe").forbiddenIf(c.LivenessProbe != nil, detail)
		a.child("readinessProbe").forbiddenIf(c.ReadinessProbe != nil, detail)
		a.child("startupProbe").forbiddenIf(c.StartupProbe != nil, detail)
	}
}

func container(a at, c *corev1.Container, pod *corev1.PodSpec, volumes seen[string]) {
	a.child("name").required(c.Name, dnsLabel)
	a.child("image").required(c.Image)
	oneOf(a.child("imagePullPolicy"), &c.ImagePullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
	oneOf(a.child("terminationMessagePolicy"), &c.TerminationMessagePolicy, corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError)
	names := seen[string]{}
	for i, port := range c.Ports {
		a := a.child("ports").index(i)
		if port.Name != "" {
			a.child("name").matches(port.Name, validation.IsValidPortName)
			names.once(a.child("name"), port.Name)
		}
		if !a.child("containerPort").requiredIf(port.ContainerPort == 0, "") {
			a.child("containerPort").port(port.ContainerPort)
		}
		if port.HostPort != 0 {
			a.child("hostPort").port(port.HostPort)
		}
		protocol(a.child("protocol"), &port.Protocol)
	}
	for i, env := range c.Env {
		envVar(a.child("env").index(i), env)
	}
	for i, from := range c.EnvFrom {
		envFrom(a.child("envFrom"), i, from)
	}
	mounts(a, c, volumes)
	resources(a.child("resources"), c.Resources, pod)
	if c.SecurityContext != nil {
		containerSecurity(a.child("securityContext"), c.SecurityContext)
	}
}

func protocol(a at, p *corev1.Protocol) {
	oneOf(a, p, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
}

func envVar(a at, env corev1.EnvVar) {
	a.child("name").required(env.Name, validation.IsRelaxedEnvVarName)
	from := env.ValueFrom
	if from == nil {
		return
	}
	a = a.child("valueFrom")
	if from.FieldRef != nil {
		fieldRef(a.child("fieldRef"), from.FieldRef, "spec.nodeName", "spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
	}
	if from.ResourceFieldRef != nil {
		resourceRef(a.child("resourceFieldRef"), from.ResourceFieldRef)
	}
	if ref := from.ConfigMapKeyRef; ref != nil {
		a.child("configMapKeyRef", "name").matches(ref.Name, dnsSubdomain)
		a.child("configMapKeyRef", "key").required(ref.Key, dataKey)
	}
	if ref := from.SecretKeyRef; ref != nil {
		a.child("secretKeyRef", "name").matches(ref.Name, dnsSubdomain)
		a.child("secretKeyRef", "key").required(ref.Key, dataKey)
	}
	sources := len(chosen(*from))
	a.invalidIf(sources != 1, "", "must specify exactly one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`")
	a.invalidIf(sources > 0 && env.Value != "", "", "may not be specified when `value` is not empty")
}

func envFrom(list at, i int, from corev1.EnvFromSource) {
	a := list.index(i)
	a.child("prefix").optional(from.Prefix, validation.IsRelaxedEnvVarName)
	if from.ConfigMapRef != nil {
		a.child("configMapRef", "name").required(from.ConfigMapRef.Name, dnsSubdomain)
	}
	if from.SecretRef != nil {
		a.child("secretRef", "name").required(from.SecretRef.Name, dnsSubdomain)
	}
	list.invalidIf(len(chosen(from)) != 1, "", "must specify exactly one of: `configMapRef` or `secretRef`")
}

var (
	subscripted       = regexp.MustCompile(`^metadata\.(labels|annotations)\['.+'\]$`)
	containerResource = regexp.MustCompile(`^(limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-.+)$`)
)

func fieldRef(a at, ref *corev1.ObjectFieldSelector, further ...string) {
	if !subscripted.MatchString(ref.FieldPath) {
		oneOf(a.child("fieldPath"), &ref.FieldPath, append(further, "metadata.name", "metadata.namespace", "metadata.uid")...)
	}
}

func resourceRef(a at, ref *corev1.ResourceFieldSelector) {
	a.child("resource").invalidIf(!containerResource.MatchString(ref.Resource), ref.Resource, "must be a limit or a request of cpu, memory, ephemeral-storage or huge pages")
}

func mounts(a at, c *corev1.Container, volumes seen[string]) {
	known := func(a at, name string) {
		a.required(name)
		if !volumes[name] {
			a.add(field.NotFound(a.path, name))
		}
	}
	list, paths := a.child("volumeMounts"), seen[string]{}
	privileged := c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
	for i, m := range c.VolumeMounts {
		a := list.index(i)
		known(a.child("name"), m.Name)
		a.child("mountPath").required(m.MountPath)
		a.child("mountPath").invalidIf(paths.again(m.MountPath), m.MountPath, "must be unique")
		a.child("subPathExpr").invalidIf(m.SubPath != "" && m.SubPathExpr != "", m.SubPathExpr, "subPathExpr and subPath are mutually exclusive")
		list.child("subPath").relativePath(m.SubPath)
		list.child("subPathExpr").relativePath(m.SubPathExpr)
		propagation := list.child("mountPropagation")
		oneOf(propagation, m.MountPropagation, corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
		propagation.forbiddenIf(ptr.Deref(m.MountPropagation, "") == corev1.MountPropagationBidirectional && !privileged, "Bidirectional mount propagation is available only to privileged containers")
	}
	for i, device := range c.VolumeDevices {
		known(a.child("volumeDevices").index(i).child("name"), device.Name)
		a.child("volumeDevices").index(i).child("devicePath").required(device.DevicePath)
	}
}

func resources(a at, r corev1.ResourceRequirements, pod *corev1.PodSpec) {
	quantities(a.child("limits"), r.Limits)
	quantities(a.child("requests"), r.Requests)
	for _, name := range slices.Sorted(maps.Keys(r.Requests)) {
		request, exact := r.Requests[name], extended(name) || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
		switch limit, limited := r.Limits[name]; {
		case !limited:
			a.child("limits").requiredIf(exact, "Limit must be set for non overcommitable resources")
		case exact:
			a.child("requests").invalidIf(request.Cmp(limit) != 0, request.String(), fmt.Sprintf("must be equal to %s limit of %s", name, &limit))
		default:
			a.child("requests").invalidIf(request.Cmp(limit) > 0, request.String(), fmt.Sprintf("must be less than or equal to %s limit of %s", name, &limit))
		}
	}
	for i, claim := range r.Claims {
		if a := a.child("claims").index(i); !slices.ContainsFunc(pod.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.Name == claim.Name }) {
			a.add(field.NotFound(a.path, claim.Name))
		}
	}
}

func extended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

func quantities(list at, values corev1.ResourceList) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		a, quantity := list.key(string(name)), values[name]
		a.matches(string(name), qualifiedName)
		a.invalidIf(!strings.Contains(string(name), "/") && !containerResource.MatchString("limits."+string(name)), name, "must be a standard resource for containers")
		a.invalidIf(quantity.Sign() < 0, quantity.String(), "must be greater than or equal to 0")
		a.invalidIf(extended(name) && quantity.MilliValue()%1000 != 0, quantity.String(), "must be an integer")
	}
}

func probesAndHooks(a at, c *corev1.Container, pod *corev1.PodSpec) {
	probe(a.child("livenessProbe"), c.LivenessProbe, true)
	probe(a.child("startupProbe"), c.StartupProbe, true)
	probe(a.child("readinessProbe"), c.ReadinessProbe, false)
	hook := func(a at, h *corev1.LifecycleHandler) {
		if h == nil {
			return
		}
		handler(a, chosen(*h), corev1.ProbeHandler{Exec: h.Exec, HTTPGet: h.HTTPGet, TCPSocket: h.TCPSocket})
		if h.Sleep != nil {
			between(a.child("sleep"), &h.Sleep.Seconds, 0, max(0, *pod.TerminationGracePeriodSeconds))
		}
	}
	if c.Lifecycle != nil {
		hook(a.child("lifecycle", "postStart"), c.Lifecycle.PostStart)
		hook(a.child("lifecycle", "preStop"), c.Lifecycle.PreStop)
	}
}

func probe(a at, p *corev1.Probe, restarts bool) {
	if p == nil {
		return
	}
	handler(a, chosen(p.ProbeHandler), p.ProbeHandler)
	nonNegative(a.child("initialDelaySeconds"), &p.InitialDelaySeconds)
	nonNegative(a.child("timeoutSeconds"), &p.TimeoutSeconds)
	nonNegative(a.child("periodSeconds"), &p.PeriodSeconds)
	nonNegative(a.child("successThreshold"), &p.SuccessThreshold)
	nonNegative(a.child("failureThreshold"), &p.FailureThreshold)
	positive(a.child("terminationGracePeriodSeconds"), p.TerminationGracePeriodSeconds)
	a.child("successThreshold").invalidIf(restarts && p.SuccessThreshold != 1, p.SuccessThreshold, "must be 1")
	a.child("terminationGracePeriodSeconds").invalidIf(!restarts && p.TerminationGracePeriodSeconds != nil, p.TerminationGracePeriodSeconds, "must not be set for readinessProbes")
}

func handler(a at, types []string, h corev1.ProbeHandler) {
	a.exactlyOne("handler type", types)
	switch {
	case h.Exec != nil:
		a.child("exec", "command").requiredIf(len(h.Exec.Command) == 0, "")
	case h.HTTPGet != nil:
		a.child("httpGet", "port").portOrName(h.HTTPGet.Port)
		oneOf(a.child("httpGet", "scheme"), &h.HTTPGet.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
	case h.TCPSocket != nil:
		a.child("tcpSocket", "port").portOrName(h.TCPSocket.Port)
	case h.GRPC != nil:
		a.child("grpc", "port").port(h.GRPC.Port)
	}
}

func containerSecurity(a at, s *corev1.SecurityContext) {
	between(a.child("runAsUser"), s.RunAsUser, 0, math.MaxInt32)
	between(a.child("runAsGroup"), s.RunAsGroup, 0, math.MaxInt32)
	seccomp(a.child("seccompProfile"), s.SeccompProfile)
	if !ptr.Deref(s.AllowPrivilegeEscalation, true) {
		a.invalidIf(ptr.Deref(s.Privileged, false), field.OmitValueType{}, "cannot set `allowPrivilegeEscalation` to false and `privileged` to true")
		a.invalidIf(s.Capabilities != nil && slices.Contains(s.Capabilities.Add, "CAP_SYS_ADMIN"), field.OmitValueType{}, "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN")
	}
}

func seccomp(a at, p *corev1.SeccompProfile) {
	if p != nil {
		oneOf(a.child("type"), &p.Type, corev1.SeccompProfileTypeLocalhost, corev1.SeccompProfileTypeRuntimeDefault, corev1.SeccompProfileTypeUnconfined)
		a.child("localhostProfile").invalidIf((p.Type == corev1.SeccompProfileTypeLocalhost) != (p.LocalhostProfile != nil), p.LocalhostProfile, "must be set exactly when the type is Localhost")
	}
}
