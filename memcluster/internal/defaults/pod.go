package defaults

import (
	"cmp"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// pod adds the defaults that a template does not get.
func pod(p *corev1.Pod) {
	spec := &p.Spec
	podSpec(spec)
	pointer(&spec.EnableServiceLinks, corev1.DefaultEnableServiceLinks)
	if *spec.TerminationGracePeriodSeconds < 0 {
		spec.TerminationGracePeriodSeconds = new(int64(1))
	}
	complete := func(c *corev1.Container) {
		inherit(&c.Resources.Requests, c.Resources.Limits)
		if spec.HostNetwork {
			each(c.Ports, func(port *corev1.ContainerPort) { value(&port.HostPort, port.ContainerPort) })
		}
	}
	each(spec.InitContainers, complete)
	each(spec.Containers, complete)

	// Where the two disagree the older field wins, since an older client changes only that one.
	if status := &p.Status; status.PodIP != "" && (len(status.PodIPs) == 0 || status.PodIPs[0].IP != status.PodIP) {
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	} else if len(status.PodIPs) > 0 {
		status.PodIP = status.PodIPs[0].IP
	}
}

func podSpec(spec *corev1.PodSpec) {
	value(&spec.DNSPolicy, corev1.DNSClusterFirst)
	value(&spec.RestartPolicy, corev1.RestartPolicyAlways)
	value(&spec.SchedulerName, corev1.DefaultSchedulerName)
	pointer(&spec.SecurityContext, corev1.PodSecurityContext{})
	pointer(&spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	account := cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	spec.ServiceAccountName, spec.DeprecatedServiceAccount = account, account
	roundUp(spec.Overhead)
	each(spec.Volumes, volume)
	each(spec.InitContainers, container)
	each(spec.Containers, container)
	each(spec.EphemeralContainers, func(c *corev1.EphemeralContainer) { container((*corev1.Container)(&c.EphemeralContainerCommon)) })
}

func container(c *corev1.Container) {
	value(&c.ImagePullPolicy, pullPolicy(c.Image))
	value(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	value(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	each(c.Ports, func(port *corev1.ContainerPort) { value(&port.Protocol, corev1.ProtocolTCP) })
	for _, env := range c.Env {
		if env.ValueFrom != nil {
			fieldRef(env.ValueFrom.FieldRef)
		}
	}
	roundUp(c.Resources.Limits, c.Resources.Requests)
	probe(c.LivenessProbe)
	probe(c.ReadinessProbe)
	probe(c.StartupProbe)
	if c.Lifecycle != nil {
		for _, handler := range []*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if handler != nil {
				httpGet(handler.HTTPGet)
			}
		}
	}
}

// latestImage matches a well-formed reference whose tag is latest, or that has neither a tag nor a digest.
var latestImage = regexp.MustCompile(`^([a-zA-Z0-9][a-zA-Z0-9.-]*(:[0-9]+)?/)?[a-z0-9]+(([./_]|__|-+)[a-z0-9]+)*(:latest(@sha256:[0-9a-f]{64})?)?$`)

func pullPolicy(image string) corev1.PullPolicy {
	if latestImage.MatchString(image) {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func probe(p *corev1.Probe) {
	if p == nil {
		return
	}
	value(&p.TimeoutSeconds, 1)
	value(&p.PeriodSeconds, 10)
	value(&p.SuccessThreshold, 1)
	value(&p.FailureThreshold, 3)
	httpGet(p.HTTPGet)
	if p.GRPC != nil {
		pointer(&p.GRPC.Service, "")
	}
}

func httpGet(action *corev1.HTTPGetAction) {
	if action != nil {
		value(&action.Path, "/")
		value(&action.Scheme, corev1.URISchemeHTTP)
	}
}

func fieldRef(ref *corev1.ObjectFieldSelector) {
	if ref != nil {
		value(&ref.APIVersion, "v1")
	}
}

// roundUp leaves no quantity finer than a thousandth.
func roundUp(lists ...corev1.ResourceList) {
	for _, list := range lists {
		for name, quantity := range list {
			quantity.RoundUp(resource.Milli)
			list[name] = quantity
		}
	}
}

// inherit adds to a list the resources that only from has.
func inherit(list *corev1.ResourceList, from corev1.ResourceList) {
	for name, quantity := range from {
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		if _, ok := (*list)[name]; !ok {
			(*list)[name] = quantity.DeepCopy()
		}
	}
}
