package main

import (
	"crypto/x509"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
)

var anonymous = &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}

// credentials are those that the program accepts. The cluster itself knows the tokens of its service accounts.
type credentials struct {
	clientCAs *x509.CertPool      // nil: no certificate counts
	tokens    authenticator.Token // may be nil
}

// guard tells the cluster who calls.
func (c credentials) guard(cluster http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, accepted := c.identify(r)
		if !accepted {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = w.Write([]byte(`{"apiVersion":"v1","kind":"Status","status":"Failure","message":"Unauthorized","reason":"Unauthorized","code":401}`)) // the client may have left
			return
		}
		as(who, cluster).ServeHTTP(w, r)
	})
}

func as(who user.Info, cluster http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cluster.ServeHTTP(w, r.WithContext(apirequest.WithUser(r.Context(), who)))
	})
}

func (c credentials) identify(r *http.Request) (who user.Info, accepted bool) {
	chain := r.TLS.PeerCertificates
	certified := c.clientCAs != nil && len(chain) > 0
	if certified && c.trusts(chain) {
		return authenticated(&user.DefaultInfo{Name: chain[0].Subject.CommonName, Groups: chain[0].Subject.Organization}), true
	}
	token, bears := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if bears && c.tokens != nil {
		if answer, known, err := c.tokens.AuthenticateToken(r.Context(), token); known && err == nil {
			return authenticated(answer.User), true
		}
	}
	return anonymous, bears || !certified
}

func (c credentials) trusts(chain []*x509.Certificate) bool {
	options := x509.VerifyOptions{Roots: c.clientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err == nil && chain[0].Subject.CommonName != ""
}

func authenticated(who user.Info) user.Info {
	if slices.Contains(who.GetGroups(), user.AllAuthenticated) {
		return who
	}
	return &user.DefaultInfo{Name: who.GetName(), UID: who.GetUID(), Groups: append(slices.Clone(who.GetGroups()), user.AllAuthenticated)}
}
