package apply

import (
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// NeedsReplacing reports whether an update was refused for a reason that only a new object gets round. A
// webhook or a policy has to say that something is immutable: it may as well be protecting the object, or be out of order.
func NeedsReplacing(err error) bool {
	return errkit.BreaksARule(err) && !Raced(err) && !errors.Is(err, errInTheWay) && (!errkit.ByAdmission(err) || errkit.LooksImmutable(err))
}

// refusesResult reports whether the server objects to what a write would have left.
func refusesResult(err error) bool {
	return errkit.RefusesContent(err) && !Raced(err) || errkit.RepeatsNodePort(err)
}

// byValidation reports whether such a refusal is the server's own.
func byValidation(err error) bool {
	return apierrors.IsInvalid(err) && !Raced(err) && !errkit.ByAdmission(err) || errkit.RepeatsNodePort(err)
}

// isAboutSize reports whether a refusal is for lack of room, which others' fields must not make.
func isAboutSize(err error) bool {
	return slices.ContainsFunc(causesOf(err), func(cause metav1.StatusCause) bool {
		return cause.Type == metav1.CauseTypeTooLong || cause.Type == metav1.CauseTypeTooMany
	})
}

// causesOf returns what the server objects to. A webhook may give no field.
func causesOf(err error) []metav1.StatusCause {
	switch status := errkit.StatusOf(err); {
	case errkit.RepeatsNodePort(err):
		return []metav1.StatusCause{{Field: "spec.ports"}}
	case status.Details != nil && len(status.Details.Causes) > 0:
		return status.Details.Causes
	case status.Message != "":
		return []metav1.StatusCause{{Message: status.Message}}
	}
	return nil
}

// sharesACause reports whether two refusals object to one field in the same way.
func sharesACause(a, b error) bool {
	others := causesOf(b)
	return slices.ContainsFunc(causesOf(a), func(cause metav1.StatusCause) bool {
		return slices.ContainsFunc(others, func(other metav1.StatusCause) bool {
			return cause.Field == other.Field && cause.Type == other.Type && (cause.Field != "" || cause.Message == other.Message)
		})
	})
}

// checkHeadless refuses to give a headless Service an address. The server would accept the apply, and keep it headless.
func checkHeadless(body, live *unstructured.Unstructured, manager string) error {
	want, _ := body.Object["spec"].(map[string]any)
	have, _ := live.Object["spec"].(map[string]any)
	if have["clusterIP"] != "None" || body.GroupVersionKind().GroupKind().String() != "Service" || want["type"] == "ExternalName" {
		return nil
	}
	ours := ownersOf(live, manager).below("f:spec").ours
	if !isZero(want["clusterIP"]) || !isZero(want["clusterIPs"]) || ours["f:clusterIP"] == nil && ours["f:clusterIPs"] == nil {
		return nil
	}
	return apierrors.NewInvalid(body.GroupVersionKind().GroupKind(), body.GetName(), field.ErrorList{
		field.Forbidden(field.NewPath("spec", "clusterIP"), "a headless Service stays so, as the field is immutable"),
	})
}
