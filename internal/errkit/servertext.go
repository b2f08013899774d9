package errkit

import (
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// This file has every place where the kit goes by the text of an error, for lack of a code. Each
// links to the source of that text, and is tested on the oldest and the newest supported server.

// StatusOf returns the server's answer in err, or a zero one.
func StatusOf(err error) metav1.Status {
	var answer apierrors.APIStatus
	if errors.As(err, &answer) {
		return answer.Status()
	}
	return metav1.Status{}
}

func says(err error, texts ...string) bool {
	message := StatusOf(err).Message
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(message, text) })
}

// ByAdmission reports whether a webhook or a policy has refused a request. They may answer with any code, and name fields.
//
// https://github.com/kubernetes/apiserver/blob/master/pkg/admission/plugin/webhook/errors/statuserror.go
// https://github.com/kubernetes/apiserver/blob/master/pkg/admission/plugin/policy/validating/dispatcher.go
func ByAdmission(err error) bool { return says(err, "denied the request", "denied request") }

// IsTooLarge reports whether an object is more than the server stores. Below the server's own limit
// that is a 500 with the text of etcd, or of gRPC's limit on a message.
//
// https://github.com/etcd-io/etcd/blob/main/api/v3rpc/rpctypes/error.go
// https://github.com/grpc/grpc-go/blob/master/stream.go
func IsTooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) ||
		StatusOf(err).Code == http.StatusInternalServerError && says(err, "request is too large", "message larger than max")
}

// LooksImmutable reports whether a refusal is about a field that cannot change. The last three texts are
// those that the authors of webhooks and of validation rules choose.
//
// https://github.com/kubernetes/apimachinery/blob/master/pkg/api/validation/objectmeta.go
// https://github.com/kubernetes/kubernetes/blob/master/pkg/apis/core/validation/validation.go
// https://github.com/kubernetes/kubernetes/blob/master/pkg/apis/apps/validation/validation.go
// https://github.com/kubernetes/kubernetes/blob/master/pkg/apis/rbac/validation/validation.go
func LooksImmutable(err error) bool {
	return says(err, "immutable", "may not change", "updates to", "cannot change", "cannot be changed", "cannot be updated", "cannot be modified")
}

// RepeatsNodePort matches the refusal of a Service that comes as an internal error.
//
// https://github.com/kubernetes/kubernetes/blob/master/pkg/registry/core/service/storage/alloc.go
func RepeatsNodePort(err error) bool {
	return apierrors.IsInternalError(err) && says(err, "duplicate nodePort")
}

// RefusesVersion matches the refusal to create an object that has a resourceVersion.
//
// https://github.com/kubernetes/apiserver/blob/master/pkg/storage/errors.go
func RefusesVersion(err error) bool { return says(err, "resourceVersion") }

// GivesNoReason matches the answer of older servers to an apply that would create what the role may only patch.
//
// https://github.com/kubernetes/apiserver/blob/release-1.29/pkg/endpoints/handlers/update.go
func GivesNoReason(err error) bool {
	return apierrors.IsForbidden(err) && strings.HasSuffix(StatusOf(err).Message, "is forbidden: ")
}

// NoLongerFitsSchema matches the 500 that every apply gets for a stored object that its CRD no longer describes.
//
// https://github.com/kubernetes/apimachinery/blob/master/pkg/util/managedfields/internal/structuredmerge.go
func NoLongerFitsSchema(err error) bool { return says(err, "failed to create typed live object") }

var removedVersion = regexp.MustCompile(`invalid group/version: ([\w./-]+)`)

// RemovedVersion returns the version of a CRD, if any, for which an apply has failed because managedFields still name it.
//
// https://github.com/kubernetes/apiextensions-apiserver/blob/master/pkg/apiserver/conversion/converter.go
func RemovedVersion(err error) (apiVersion string) {
	if match := removedVersion.FindStringSubmatch(StatusOf(err).Message); match != nil {
		return match[1]
	}
	return ""
}

var repeatedKey = regexp.MustCompile(`\.(\w+): duplicate entries for key`)

// ListsWithRepeats returns the names of the lists in which an apply has two items with one key.
//
// https://github.com/kubernetes-sigs/structured-merge-diff/blob/master/typed/validate.go
func ListsWithRepeats(err error) (names []string) {
	if says(err, "typed patch object") {
		for _, match := range repeatedKey.FindAllStringSubmatch(StatusOf(err).Message, -1) {
			names = append(names, match[1])
		}
	}
	return names
}

// WasNotSent reports whether client-go's rate limiter has held a request back for good.
// It does so as soon as it sees that the context would end first.
//
// https://github.com/kubernetes/client-go/blob/master/rest/request.go
func WasNotSent(err error) bool {
	return err != nil && strings.Contains(err.Error(), "client rate limiter Wait returned an error")
}

// wrongType finds the value that the server's field manager prints when it has the wrong type.
//
// https://github.com/kubernetes-sigs/structured-merge-diff/blob/master/typed/validate.go
var wrongType = regexp.MustCompile(`(?s)(expected [a-z ()]+), got .*`)

// prose begins with two words, as no printed value does.
var prose = regexp.MustCompile(`^[A-Za-z]+ [A-Za-z"]`)

// withoutValue takes the value out of `<type>: <value>: <detail>`.
//
// https://github.com/kubernetes/apimachinery/blob/master/pkg/util/validation/field/errors.go
func withoutValue(cause metav1.StatusCause) string {
	kind, rest, _ := strings.Cut(cause.Message, ": ")
	switch field.ErrorType(cause.Type) {
	case field.ErrorTypeRequired, field.ErrorTypeForbidden, field.ErrorTypeTooLong, field.ErrorTypeTooMany:
		// These print no value, though a diff may follow on further lines.
		line, _, _ := strings.Cut(cause.Message, "\n")
		return line
	}
	var value json.RawMessage
	decoder := json.NewDecoder(strings.NewReader(rest))
	var detail string
	if decoder.Decode(&value) == nil {
		detail = strings.TrimPrefix(rest[decoder.InputOffset():], ": ")
		if value[0] == '"' {
			detail = strings.ReplaceAll(detail, string(value), `"`+ellipsis+`"`)
		}
	} else if prose.MatchString(rest) {
		detail = rest // a validation rule's own message
	} else if end := strings.LastIndex(rest, ": "); end >= 0 && !strings.ContainsAny(rest[end:], `"}`) {
		detail = rest[end+len(": "):] // older servers print Go syntax
	} else if !strings.ContainsAny(rest, `"{`) {
		detail = rest
	}
	if detail == "" {
		return kind
	}
	return kind + ": " + detail
}
