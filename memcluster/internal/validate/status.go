package validate

import (
	"maps"
	"net/netip"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/util/cert"
)

// Status judges a write to the status, such as a test makes when it stands in for a controller.
func Status(obj, old runtime.Object, subresource string) field.ErrorList {
	var errs field.ErrorList
	a := at{field.NewPath("status"), &errs}
	switch o := obj.(type) {
	case *appsv1.Deployment:
		replicaCounts(a, o.Status.Replicas, o.Status.ReadyReplicas, o.Status.AvailableReplicas)
		atMost(a.child("updatedReplicas"), o.Status.UpdatedReplicas, o.Status.Replicas, "status.replicas")
		counts(a, map[string]int32{"unavailableReplicas": o.Status.UnavailableReplicas})
		progress(a, o.Status.ObservedGeneration, o.Status.CollisionCount, as(o, old).Status.CollisionCount)
	case *appsv1.DaemonSet:
		s := &o.Status
		counts(a, map[string]int32{
			"currentNumberScheduled": s.CurrentNumberScheduled, "desiredNumberScheduled": s.DesiredNumberScheduled, "updatedNumberScheduled": s.UpdatedNumberScheduled,
			"numberMisscheduled": s.NumberMisscheduled, "numberReady": s.NumberReady, "numberAvailable": s.NumberAvailable, "numberUnavailable": s.NumberUnavailable,
		})
		progress(a, s.ObservedGeneration, s.CollisionCount, as(o, old).Status.CollisionCount)
	case *appsv1.StatefulSet:
		progress(a, o.Status.ObservedGeneration, o.Status.CollisionCount, as(o, old).Status.CollisionCount)
		replicaCounts(a, o.Status.Replicas, o.Status.ReadyReplicas, o.Status.AvailableReplicas)
		atMost(a.child("updatedReplicas"), o.Status.UpdatedReplicas, o.Status.Replicas, "status.replicas")
		atMost(a.child("currentReplicas"), o.Status.CurrentReplicas, o.Status.Replicas, "status.replicas")
	case *appsv1.ReplicaSet:
		nonNegative(a.child("observedGeneration"), &o.Status.ObservedGeneration)
		atMost(a.child("fullyLabeledReplicas"), o.Status.FullyLabeledReplicas, o.Status.Replicas, "status.replicas")
		replicaCounts(a, o.Status.Replicas, o.Status.ReadyReplicas, o.Status.AvailableReplicas)
	case *corev1.ReplicationController:
		replicaCounts(a, o.Status.Replicas, o.Status.ReadyReplicas, o.Status.AvailableReplicas)
	case *batchv1.Job:
		jobStatus(a, o, &as(o, old).Status)
	case *corev1.Pod:
		podStatus(a, &o.Status)
	case *corev1.Namespace:
		namespaceStatus(a, o)
	case *corev1.PersistentVolumeClaim:
		for name, amount := range o.Status.Capacity {
			a.child("capacity").key(string(name)).invalidIf(amount.Sign() < 0, amount.String(), "must be greater than or equal to 0")
		}
	case *policyv1.PodDisruptionBudget:
		s := &o.Status
		a.add(metavalidation.ValidateConditions(s.Conditions, a.path.Child("conditions"))...)
		counts(a, map[string]int32{"disruptionsAllowed": s.DisruptionsAllowed, "currentHealthy": s.CurrentHealthy, "desiredHealthy": s.DesiredHealthy, "expectedPods": s.ExpectedPods})
	case *autoscalingv2.HorizontalPodAutoscaler:
		counts(a, map[string]int32{"currentReplicas": o.Status.CurrentReplicas, "desiredReplicas": o.Status.DesiredReplicas})
	case *networkingv1.Ingress:
		for i, point := range o.Status.LoadBalancer.Ingress {
			entryPoint(a.child("loadBalancer", "ingress").index(i), point.IP, point.Hostname)
		}
	case *corev1.Service:
		a.child("loadBalancer", "ingress").forbiddenIf(o.Spec.Type != corev1.ServiceTypeLoadBalancer && len(o.Status.LoadBalancer.Ingress) > 0, "may only be used when `spec.type` is 'LoadBalancer'")
		for i, point := range o.Status.LoadBalancer.Ingress {
			a := a.child("loadBalancer", "ingress").index(i)
			entryPoint(a, point.IP, point.Hostname)
			if !a.child("ipMode").forbiddenIf(point.IPMode != nil && point.IP == "", "may not be specified when `ip` is not set") {
				oneOf(a.child("ipMode"), point.IPMode, corev1.LoadBalancerIPModeVIP, corev1.LoadBalancerIPModeProxy)
			}
		}
	case *certificatesv1.CertificateSigningRequest:
		signingStatus(a, &o.Status, &as(o, old).Status, subresource == "approval")
	}
	return errs
}

func counts(a at, byName map[string]int32) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		nonNegative(a.child(name), new(byName[name]))
	}
}

// progress checks what the status of every workload with revisions has.
func progress(a at, observedGeneration int64, collisions, before *int32) {
	nonNegative(a.child("observedGeneration"), &observedGeneration)
	nonNegative(a.child("collisionCount"), collisions)
	a.child("collisionCount").invalidIf(before != nil && (collisions == nil || *collisions < *before), collisions, "cannot be decremented")
}

func podStatus(a at, status *corev1.PodStatus) {
	for i, ip := range status.PodIPs {
		a.child("podIPs").index(i).ip(ip.IP)
	}
	if len(status.HostIPs) > 0 {
		a.child("hostIPs").index(0).child("ip").invalidIf(status.HostIPs[0].IP != status.HostIP, status.HostIPs[0].IP, "must be equal to `hostIP`")
	}
	for i, condition := range status.Conditions {
		a.child("conditions").index(i).child("Type").matches(string(condition.Type), qualifiedName)
	}
	a.child("nominatedNodeName").optional(status.NominatedNodeName, dnsSubdomain)
	nonNegative(a.child("observedGeneration"), &status.ObservedGeneration)
}

func namespaceStatus(a at, n *corev1.Namespace) {
	phase, detail := corev1.NamespaceActive, "may only be 'Active' if `deletionTimestamp` is empty"
	if n.DeletionTimestamp != nil {
		phase, detail = corev1.NamespaceTerminating, "may only be 'Terminating' if `deletionTimestamp` is not empty"
	}
	a.child("Phase").invalidIf(n.Status.Phase != phase, n.Status.Phase, detail)
}

// entryPoint checks where a load balancer is reached.
func entryPoint(a at, ip, hostname string) {
	if ip != "" {
		a.child("ip").ip(ip)
	}
	a.child("hostname").optional(hostname, dnsSubdomain)
	_, err := netip.ParseAddr(hostname)
	a.child("hostname").invalidIf(err == nil, hostname, "must be a DNS name, not an IP address")
}

func atMost(a at, count, limit int32, name string) {
	nonNegative(a, &count)
	a.invalidIf(count > limit, count, "cannot be greater than "+name)
}

func replicaCounts(a at, replicas, ready, available int32) {
	nonNegative(a.child("replicas"), &replicas)
	atMost(a.child("readyReplicas"), ready, replicas, "status.replicas")
	atMost(a.child("availableReplicas"), available, min(ready, replicas), "readyReplicas")
}

func holds(status *batchv1.JobStatus, condition batchv1.JobConditionType) bool {
	return slices.ContainsFunc(status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == condition && c.Status == corev1.ConditionTrue })
}

// jobStatus applies most rules only if a field that they concern has changed, as the server does.
func jobStatus(a at, j *batchv1.Job, old *batchv1.JobStatus) {
	status := &j.Status
	nonNegative(a.child("active"), &status.Active)
	nonNegative(a.child("ready"), status.Ready)
	a.child("failed").invalidIf(status.Failed < old.Failed, status.Failed, "cannot decrease the failed counter")
	a.child("succeeded").invalidIf(status.Succeeded < old.Succeeded && !indexed(&j.Spec), status.Succeeded, "cannot decrease the succeeded counter")

	is := func(c batchv1.JobConditionType) bool { return holds(status, c) }
	became := func(c batchv1.JobConditionType) bool { return is(c) && !holds(old, c) }
	refuse := func(wrong bool, detail string) { a.child("conditions").invalidIf(wrong, field.OmitValueType{}, detail) }
	for _, final := range []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet} {
		refuse(holds(old, final) && !is(final), "cannot disable the terminal "+string(final)+"=True condition")
	}
	refuse(is(batchv1.JobComplete) && (is(batchv1.JobFailed) || is(batchv1.JobFailureTarget)), "cannot set Complete=True beside Failed=True or FailureTarget=True")
	refuse(became(batchv1.JobFailed) && !is(batchv1.JobFailureTarget), "cannot set Failed=True condition without the FailureTarget=true condition")
	refuse(became(batchv1.JobComplete) && !is(batchv1.JobSuccessCriteriaMet), "cannot set Complete=True condition without the SuccessCriteriaMet=true condition")

	completion, start := a.child("completionTime"), a.child("startTime")
	completion.invalidIf(status.CompletionTime != nil && !is(batchv1.JobComplete), status.CompletionTime, "cannot set completionTime when there is no Complete=True condition")
	completion.requiredIf(status.CompletionTime == nil && is(batchv1.JobComplete), "completionTime is required for Complete jobs")
	completion.invalidIf(old.CompletionTime != nil && !old.CompletionTime.Equal(status.CompletionTime), status.CompletionTime, "field is immutable")
	completion.invalidIf(status.CompletionTime.Before(status.StartTime), status.CompletionTime, "must be equal to or after `startTime`")
	start.requiredIf(old.StartTime != nil && !old.StartTime.Equal(status.StartTime) && !*j.Spec.Suspend, "startTime cannot be removed for unsuspended job")
	if is(batchv1.JobComplete) || is(batchv1.JobFailed) {
		a.child("active").invalidIf(status.Active > 0, status.Active, "active>0 is invalid for finished job")
		start.requiredIf(status.StartTime == nil, "startTime is required for finished job")
	}
	if status.Ready != nil {
		a.child("ready").invalidIf(*status.Ready > status.Active, *status.Ready, "cannot set more ready pods than active")
	}
}

func signingStatus(a at, status, old *certificatesv1.CertificateSigningRequestStatus, mayDecide bool) {
	has := func(s *certificatesv1.CertificateSigningRequestStatus, condition certificatesv1.RequestConditionType) bool {
		return slices.ContainsFunc(s.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool { return c.Type == condition })
	}
	conditions := a.child("conditions")
	for _, final := range []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed} {
		conditions.forbiddenIf(has(old, final) && !has(status, final), "updates may not remove a condition of type "+string(final))
	}
	decided := false
	for i, c := range status.Conditions {
		if c.Type == certificatesv1.CertificateApproved || c.Type == certificatesv1.CertificateDenied {
			oneOf(conditions.index(i).child("status"), &c.Status, corev1.ConditionTrue)
			conditions.index(i).child("type").invalidIf(decided, c.Type, "Approved and Denied conditions are mutually exclusive")
			conditions.forbiddenIf(!mayDecide && !has(old, c.Type), "only the approval subresource may add a condition of type "+string(c.Type))
			decided = true
		}
	}
	if !equality.Semantic.DeepEqual(status.Certificate, old.Certificate) && !a.child("certificate").forbiddenIf(len(old.Certificate) > 0, "updates may not modify existing certificate content") {
		_, err := cert.ParseCertsPEM(status.Certificate)
		a.child("certificate").invalidIf(err != nil, "<certificate data>", "must hold certificates in PEM")
	}
}
