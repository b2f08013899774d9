package errkit

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	return refusedNumber.ReplaceAllString(quoted.ReplaceAllString(text, `"`+ellipsis+`"`), "unmarshal number into")
}

// refusedNumber is the one value that encoding/json does not quote.
var refusedNumber = regexp.MustCompile(`unmarshal number \S+ into`)

// Redact rewrites the server's refusal of a write so that it names fields and
// rules but not the values sent. The result unwraps to err. Other errors, and
// nil, come back as they are.
func Redact(err error) error {
	if !errors.As(err, new(apierrors.APIStatus)) {
		return err
	}
	status := StatusOf(err)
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

type redacted struct {
	text  string
	cause error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.cause }
