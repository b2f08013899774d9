package errkit

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const ellipsis = "…"

// Cut returns text as valid UTF-8 of at most limit bytes.
func Cut(text string, limit int) string {
	text = strings.ToValidUTF8(text, "?")
	if len(text) <= limit {
		return text
	}
	end := limit - len(ellipsis)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}

var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// BlankQuotes blanks whatever text has in double quotes, which is where decoders put
// the value that they refuse.
func BlankQuotes(text string) string {
	return quoted.ReplaceAllString(text, `"`+ellipsis+`"`)
}

// The server's field manager prints a value of the wrong type after "got".
var wrongType = regexp.MustCompile(`(?s)(expected [a-z ()]+), got .*`)

// Redact rewrites the server's refusal of a write so that it names fields and
// rules but not the values sent. The result unwraps to err. Other errors, and
// nil, come back as they are.
func Redact(err error) error {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return err
	}
	status := refusal.Status()
	if status.Reason != metav1.StatusReasonInvalid || status.Details == nil || len(status.Details.Causes) == 0 {
		if text := wrongType.ReplaceAllString(err.Error(), "$1"); text != err.Error() {
			return &redacted{text: text, cause: err}
		}
		return err
	}
	var causes []string
	for _, cause := range status.Details.Causes {
		if cause.Type == "" && cause.Field == "" {
			causes = append(causes, cause.Message) // an admission policy, in its administrator's words
		} else {
			causes = append(causes, cause.Field+": "+withoutValue(cause))
		}
	}
	text := fmt.Sprintf("%s %q is invalid: %s", status.Details.Kind, status.Details.Name, strings.Join(causes, "; "))
	return &redacted{text: text, cause: err}
}

// RedactReply is Redact for a request whose answer may fail to decode into a Go type.
func RedactReply(err error) error {
	if err == nil || errors.As(err, new(apierrors.APIStatus)) || errors.As(err, new(*url.Error)) {
		return Redact(err)
	}
	return &redacted{text: BlankQuotes(err.Error()), cause: err}
}

// prose begins with two words, as no printed value does.
var prose = regexp.MustCompile(`^[A-Za-z]+ [A-Za-z"]`)

// withoutValue takes the value out of `<type>: <value>: <detail>`.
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

type redacted struct {
	text  string
	cause error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.cause }
