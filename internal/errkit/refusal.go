package errkit

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsRefusal reports whether the server stored nothing, and would answer the same again.
func IsRefusal(err error) bool { return RefusesContent(err) || apierrors.IsForbidden(err) }

// RefusesContent reports whether the server objects to what was sent, and not to who sent it.
func RefusesContent(err error) bool {
	return BreaksARule(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}

// BreaksARule reports whether validation or admission has refused a request. Admission
// may answer 400 or 403 as other parts of the server do, and only the text tells them
// apart; see ToStatusErr in k8s.io/apiserver/pkg/admission/plugin/webhook/errors and
// the dispatcher in k8s.io/apiserver/pkg/admission/plugin/policy/validating.
func BreaksARule(err error) bool {
	if apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
		return strings.Contains(err.Error(), "denied the request") || strings.Contains(err.Error(), "denied request")
	}
	return apierrors.IsInvalid(err)
}
