package defaults

import (
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func namespace(n *corev1.Namespace) {
	if n.Name != "" {
		metav1.SetMetaDataLabel(&n.ObjectMeta, corev1.LabelMetadataName, n.Name)
	}
	value(&n.Status.Phase, corev1.NamespaceActive)
}

func secret(s *corev1.Secret) {
	value(&s.Type, corev1.SecretTypeOpaque)
	for key, text := range s.StringData {
		if s.Data == nil {
			s.Data = map[string][]byte{}
		}
		s.Data[key] = []byte(text)
	}
	s.StringData = nil
}

func limit(item *corev1.LimitRangeItem) {
	if item.Type == corev1.LimitTypeContainer {
		inherit(&item.Default, item.Max)
		inherit(&item.DefaultRequest, item.Default)
		inherit(&item.DefaultRequest, item.Min)
	}
	roundUp(item.Max, item.Min, item.Default, item.DefaultRequest, item.MaxLimitRequestRatio)
}

func binding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	value(&role.APIGroup, rbacv1.GroupName)
	each(subjects, func(s *rbacv1.Subject) {
		if s.Kind == rbacv1.UserKind || s.Kind == rbacv1.GroupKind {
			value(&s.APIGroup, rbacv1.GroupName)
		}
	})
}

func priorityLevel(spec *flowcontrolv1.PriorityLevelConfigurationSpec) {
	if exempt := spec.Exempt; exempt != nil {
		pointer(&exempt.NominalConcurrencyShares, 0)
		pointer(&exempt.LendablePercent, 0)
	}
	if limited := spec.Limited; limited != nil {
		pointer(&limited.NominalConcurrencyShares, 30)
		pointer(&limited.LendablePercent, 0)
		if queuing := limited.LimitResponse.Queuing; queuing != nil {
			value(&queuing.HandSize, 8)
			value(&queuing.Queues, 64)
			value(&queuing.QueueLengthLimit, 50)
		}
	}
}

func deviceRequests(requests []resourcev1.DeviceRequest) {
	amount := func(mode *resourcev1.DeviceAllocationMode, count *int64) {
		value(mode, resourcev1.DeviceAllocationModeExactCount)
		if *mode == resourcev1.DeviceAllocationModeExactCount {
			value(count, 1)
		}
	}
	for _, request := range requests {
		if exactly := request.Exactly; exactly != nil {
			amount(&exactly.AllocationMode, &exactly.Count)
		}
		each(request.FirstAvailable, func(sub *resourcev1.DeviceSubRequest) { amount(&sub.AllocationMode, &sub.Count) })
	}
}
