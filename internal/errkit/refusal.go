package errkit

import (
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsRefusal reports whether the server stored nothing, and would answer the same again.
func IsRefusal(err error) bool { return RefusesContent(err) || apierrors.IsForbidden(err) }

// RefusesContent reports whether the server objects to what was sent, and not to who sent it.
func RefusesContent(err error) bool {
	return BreaksARule(err) || apierrors.IsBadRequest(err) || IsTooLarge(err)
}

// IsTooLarge reports whether an object is more than the server stores. Below the server's own limit
// that is a 500 with the text of etcd's ErrRequestTooLarge, or of gRPC's limit on a message.
func IsTooLarge(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) && status.Status().Code == http.StatusInternalServerError {
		return strings.Contains(err.Error(), "request is too large") || strings.Contains(err.Error(), "message larger than max")
	}
	return apierrors.IsRequestEntityTooLargeError(err)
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
