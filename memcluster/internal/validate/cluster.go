package validate

import (
	"crypto/x509"
	"encoding/pem"
	"math"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func node(a at, n, old *corev1.Node) {
	taints := seen[string]{}
	for i, taint := range n.Spec.Taints {
		a := a.child("metadata", "taints").index(i)
		a.child("key").matches(taint.Key, qualifiedName)
		a.child("value").matches(taint.Value, labelValue)
		taintEffect(a.child("effect"), taint.Effect)
		taints.once(a, taint.Key+":"+string(taint.Effect))
	}
	if old != nil {
		const detail = `node updates may not change it except from "" to valid`
		a.child("spec", "providerID").forbiddenIf(old.Spec.ProviderID != "" && n.Spec.ProviderID != old.Spec.ProviderID, detail)
		a.child("spec", "podCIDRs").forbiddenIf(len(old.Spec.PodCIDRs) > 0 && !slices.Equal(n.Spec.PodCIDRs, old.Spec.PodCIDRs), detail)
	}
}

func priorityClass(a at, class *schedulingv1.PriorityClass) {
	if class.Name == "system-node-critical" || class.Name == "system-cluster-critical" {
		return
	}
	if !a.child("metadata", "name").forbiddenIf(strings.HasPrefix(class.Name, "system-"), "priority class names with 'system-' prefix are reserved for system use only") {
		a.child("value").forbiddenIf(class.Value > 1e9, "maximum allowed value of a user defined priority is 1000000000")
	}
}

func signingRequest(a at, spec *certificatesv1.CertificateSigningRequestSpec) {
	sound := false
	if block, _ := pem.Decode(spec.Request); block != nil && block.Type == "CERTIFICATE REQUEST" {
		request, err := x509.ParseCertificateRequest(block.Bytes)
		sound = err == nil && request.CheckSignature() == nil
	}
	a.child("request").invalidIf(!sound, field.OmitValueType{}, "must be a signed CERTIFICATE REQUEST in PEM")
	a.child("usages").requiredIf(len(spec.Usages) == 0, "")
	domain, path, _ := strings.Cut(spec.SignerName, "/")
	a.child("signerName").invalidIf(!strings.Contains(domain, ".") || path == "", spec.SignerName, "must be a fully qualified domain and path of the form 'example.com/signer-name'")
	between(a.child("expirationSeconds"), spec.ExpirationSeconds, 600, math.MaxInt32)
}

func policyRules(list at, rules []rbacv1.PolicyRule, namespaced bool) {
	for i, rule := range rules {
		a := list.index(i)
		a.child("verbs").requiredIf(len(rule.Verbs) == 0, "verbs must contain at least one value")
		if len(rule.NonResourceURLs) > 0 {
			a.child("nonResourceURLs").invalidIf(namespaced, rule.NonResourceURLs, "namespaced rules cannot apply to non-resource URLs")
			a.child("nonResourceURLs").invalidIf(len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0, rule.NonResourceURLs, "rules cannot apply to both regular resources and non-resource URLs")
			continue
		}
		a.child("apiGroups").requiredIf(len(rule.APIGroups) == 0, "resource rules must supply at least one api group")
		a.child("resources").requiredIf(len(rule.Resources) == 0, "resource rules must supply at least one resource")
	}
}

func binding(a at, role rbacv1.RoleRef, subjects []rbacv1.Subject, namespaced bool) {
	kinds := []string{"ClusterRole"}
	if namespaced {
		kinds = append(kinds, "Role")
	}
	oneOf(a.child("roleRef", "apiGroup"), &role.APIGroup, rbacv1.GroupName)
	oneOf(a.child("roleRef", "kind"), &role.Kind, kinds...)
	a.child("roleRef", "name").required(role.Name, content.IsPathSegmentName)
	for i, s := range subjects {
		a := a.child("subjects").index(i)
		a.child("name").required(s.Name)
		oneOf(a.child("kind"), &s.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
		switch s.Kind {
		case rbacv1.ServiceAccountKind:
			a.child("name").optional(s.Name, dnsSubdomain)
			oneOf(a.child("apiGroup"), &s.APIGroup, "")
			a.child("namespace").requiredIf(!namespaced && s.Namespace == "", "")
		case rbacv1.UserKind, rbacv1.GroupKind:
			oneOf(a.child("apiGroup"), &s.APIGroup, rbacv1.GroupName)
		}
	}
}

func sameRole(a at, role, old rbacv1.RoleRef) {
	a.child("roleRef").invalidIf(role != old, role, "cannot change roleRef")
}

func namespaceFinalizers(a at, finalizers []corev1.FinalizerName) {
	for _, name := range finalizers {
		a.matches(string(name), qualifiedName)
		standard := name == corev1.FinalizerKubernetes || name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
		a.invalidIf(!standard && !strings.Contains(string(name), "/"), name, "name is neither a standard finalizer name nor is it fully qualified")
	}
}
