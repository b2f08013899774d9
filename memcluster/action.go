package memcluster

import (
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// serveAction answers a POST whose body is acted on and not stored.
func (c *Cluster) serveAction(r *request) (reply, error) {
	if r.method != http.MethodPost || r.kind.action && r.name != "" {
		return reply{}, errNoSuchMethod
	}
	obj, err := r.readWrite("CreateOptions")
	if err != nil {
		return reply{}, err
	}
	if obj, err = c.callWebhooks(r, obj, nil); err != nil {
		return reply{}, err
	}
	typed := r.bodyKind().typed(obj)
	answer := reply{http.StatusCreated, typed}
	done := &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess, Code: http.StatusCreated}
	switch o := typed.(type) {
	case *corev1.Binding:
		answer.body, err = done, c.bind(r, o)
	case *policyv1.Eviction:
		answer.body, err = done, c.evict(r, o)
	case *authenticationv1.TokenRequest:
		err = c.issueToken(r, o)
	case *authenticationv1.TokenReview:
		err = c.reviewToken(o)
	default:
		err = c.policy().Review(r.user, typed)
	}
	return answer, err
}
