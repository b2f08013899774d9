package errkit

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsRefusal reports whether the server stored nothing, and would answer the same again.
func IsRefusal(err error) bool { return RefusesContent(err) || apierrors.IsForbidden(err) }

// RefusesContent reports whether the server objects to what was sent, and not to who
// sent it. Admission may answer 403 as authorization does, and only the text tells
// them apart; see ToStatusErr in k8s.io/apiserver/pkg/admission/plugin/webhook/errors
// and the dispatcher in k8s.io/apiserver/pkg/admission/plugin/policy/validating.
func RefusesContent(err error) bool {
	if apierrors.IsForbidden(err) {
		return strings.Contains(err.Error(), "denied the request") || strings.Contains(err.Error(), "denied request")
	}
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}
