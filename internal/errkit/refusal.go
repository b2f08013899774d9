package errkit

import apierrors "k8s.io/apimachinery/pkg/api/errors"

// IsRefusal reports whether the server stored nothing, and would answer the same again.
func IsRefusal(err error) bool { return RefusesContent(err) || apierrors.IsForbidden(err) }

// RefusesContent reports whether the server objects to what was sent, and not to who sent it.
func RefusesContent(err error) bool {
	return BreaksARule(err) || apierrors.IsBadRequest(err) || IsTooLarge(err)
}

// BreaksARule reports whether validation or admission has refused a request.
func BreaksARule(err error) bool {
	return apierrors.IsInvalid(err) || (apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)) && ByAdmission(err)
}
