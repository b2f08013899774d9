package memcluster

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/ctrlkit/ctrlkit/internal/testing/rbac"
)

func (c *Cluster) issuer() string { return cmp.Or(c.settings.Issuer, "https://kubernetes.default.svc") }

// audiences are those for which the cluster itself accepts a token.
func (c *Cluster) audiences() []string {
	if len(c.settings.Audiences) == 0 {
		return []string{c.issuer()}
	}
	return c.settings.Audiences
}

// token is what the cluster remembers of one that it issued, in place of checking a signature.
type token struct {
	account   *record
	bound     *record // nil, or a further object with which the token ends
	audiences []string
	expires   time.Time
}

func (c *Cluster) issueToken(r *request, asked *authenticationv1.TokenRequest) error {
	spec := &asked.Spec
	if len(spec.Audiences) == 0 {
		spec.Audiences = c.audiences()
	}
	now := time.Now()
	t := token{account: c.lookup(r.locate(r.name)), audiences: spec.Audiences, expires: now.Add(time.Duration(*spec.ExpirationSeconds) * time.Second)}
	if t.account == nil {
		return r.notFound()
	}
	if seconds := *spec.ExpirationSeconds; seconds < 600 || seconds > 1<<32 {
		return apierrors.NewInvalid(asked.GroupVersionKind().GroupKind(), "", field.ErrorList{field.Invalid(fieldPath("spec.expirationSeconds"), seconds, "must be from 10 minutes to 2^32 seconds")})
	}
	if ref := spec.BoundObjectRef; ref != nil {
		at := location{corev1.Resource(strings.ToLower(ref.Kind) + "s"), r.namespace, ref.Name}
		if ref.Kind == "Node" {
			at.namespace = ""
		}
		switch t.bound = c.lookup(at); {
		case !slices.Contains([]string{"Node", "Pod", "Secret"}, ref.Kind):
			return apierrors.NewBadRequest(fmt.Sprintf("cannot bind token to object of type %s; name a Node, Pod or Secret", ref.Kind))
		case t.bound == nil:
			return apierrors.NewNotFound(at.resource, ref.Name)
		case ref.UID != "" && ref.UID != t.bound.obj.GetUID():
			return r.conflict("the UID in the bound object reference (%s) does not match the UID in record", ref.UID)
		}
	}
	payload, err := json.Marshal(map[string]any{
		"iss": c.issuer(), "sub": serviceaccount.MakeUsername(r.namespace, r.name), "aud": t.audiences, "iat": now.Unix(), "nbf": now.Unix(), "exp": t.expires.Unix(),
		"jti":           fmt.Sprint(len(c.tokens)),
		"kubernetes.io": map[string]any{"namespace": r.namespace, "serviceaccount": map[string]any{"name": r.name, "uid": t.account.obj.GetUID()}},
	})
	if err != nil {
		return err
	}
	encode := base64.RawURLEncoding.EncodeToString
	// In place of a signature comes what nobody can guess.
	text := encode([]byte(`{"alg":"RS256"}`)) + "." + encode(payload) + "." + encode([]byte(rand.Text()))
	if !r.dryRun {
		c.tokens[text] = t
	}
	asked.Name, asked.CreationTimestamp = r.name, metav1.NewTime(now)
	asked.Status = authenticationv1.TokenRequestStatus{Token: text, ExpirationTimestamp: metav1.NewTime(t.expires)}
	return nil
}

// authenticate returns the owner of a token, and those of the wanted audiences that it is for.
func (c *Cluster) authenticate(text string, wanted []string) (user.Info, []string, error) {
	t, known := c.tokens[text]
	gone := func(rec *record) bool {
		return rec != nil && (c.lookup(rec.location) == nil || c.lookup(rec.location).obj.GetUID() != rec.obj.GetUID())
	}
	audiences := slices.DeleteFunc(slices.Clone(wanted), func(audience string) bool { return !slices.Contains(t.audiences, audience) })
	switch {
	case !known:
		return nil, nil, errors.New("invalid bearer token")
	case time.Now().After(t.expires):
		return nil, nil, errors.New("service account token has expired")
	case gone(t.account) || gone(t.bound):
		return nil, nil, errors.New("service account token has been invalidated")
	case len(audiences) == 0:
		return nil, nil, fmt.Errorf("token audiences %q is invalid for the target audiences %q", t.audiences, wanted)
	}
	return &user.DefaultInfo{
		Name: serviceaccount.MakeUsername(t.account.namespace, t.account.name), UID: string(t.account.obj.GetUID()),
		Groups: append(serviceaccount.MakeGroupNames(t.account.namespace), user.AllAuthenticated),
	}, audiences, nil
}

func (c *Cluster) reviewToken(review *authenticationv1.TokenReview) error {
	if review.Spec.Token == "" {
		return apierrors.NewBadRequest("token is required for TokenReview in authentication")
	}
	wanted := review.Spec.Audiences
	if len(wanted) == 0 {
		wanted = c.audiences()
	}
	if who, audiences, err := c.authenticate(review.Spec.Token, wanted); err != nil {
		review.Status = authenticationv1.TokenReviewStatus{Error: err.Error()}
	} else {
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: rbac.UserInfo(who), Audiences: audiences}
	}
	return nil
}

// identify returns who makes a request, or whom they impersonate. The caller is whom a server in front of the cluster
// has authenticated, or nil if there is none: then all credentials but the cluster's own tokens are the administrator's.
func (c *Cluster) identify(caller user.Info, header http.Header) (user.Info, error) {
	text, bears := strings.CutPrefix(header.Get("Authorization"), "Bearer ")
	_, issued := c.tokens[text]
	switch anonymous := caller != nil && caller.GetName() == user.Anonymous; {
	case issued && (caller == nil || anonymous):
		var err error
		if caller, _, err = c.authenticate(text, c.audiences()); err != nil {
			return nil, apierrors.NewUnauthorized(err.Error())
		}
	case caller == nil:
		caller = rbac.Admin
	case anonymous && (bears || c.settings.NoAnonymous):
		return nil, apierrors.NewUnauthorized("Unauthorized")
	}
	return c.policy().Identify(caller, header)
}
