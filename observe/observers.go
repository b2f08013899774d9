package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// observe calls every observer, and returns what they returned and how they failed.
func (s Set[T]) observe(ctx context.Context, req *ctrlkit.Request[T], stored tree) ([]part, error) {
	var parts []part
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(s.Observers)) {
		ctx, span := telemetry.Start(ctx, "observe "+name, attribute.String("observer.name", name))
		result, err := s.call(ctx, req, name, runtime.DeepCopyJSON(stored))
		if err != nil {
			// Never terminal, as a source can recover.
			err = errkit.Retried(&observerError{cause: err, text: fmt.Sprintf("observer %q: %s", name, withoutValues(err, stored, result))})
			failures = append(failures, err)
			// It may hand back previous, which must not clash with the others' news.
			result = news(stored, result)
		}
		telemetry.End(span, err)
		parts = append(parts, part{observer: name, value: result})
	}
	return parts, errors.Join(failures...)
}

func (s Set[T]) call(ctx context.Context, req *ctrlkit.Request[T], name string, previous tree) (result tree, err error) {
	defer errkit.Recover(logr.NewContext(ctx, logr.FromContextOrDiscard(ctx).WithValues("observer", name)), &err)
	defer hidePanicValue()
	returned, err := s.Observers[name](ctx, req, previous)
	result, jsonErr := toTree(returned)
	if jsonErr != nil {
		return nil, errors.Join(err, fmt.Errorf("its result does not encode as JSON: %w", jsonErr))
	}
	return result, err
}

// hidePanicValue, if deferred, lets a panic go on with its value's type in place of
// the value. A runtime error has no configuration in it.
func hidePanicValue() {
	switch value := recover().(type) {
	case nil:
	case goruntime.Error:
		panic(value)
	default:
		panic(fmt.Sprintf("a value of type %T", value))
	}
}

// observerError has a text that is fit to publish.
type observerError struct {
	cause error
	text  string
}

func (e *observerError) Error() string { return e.text }
func (e *observerError) Unwrap() error { return e.cause }

// Shorter strings are too often words of the message itself.
const shortestSecret = 6

// withoutValues returns the text of err without what parsers quote, and without
// the strings of the given configurations.
func withoutValues(err error, configs ...tree) string {
	// The server quotes names, which tell the reader what is missing or forbidden.
	pieces, fromServer := []string{err.Error()}, ""
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && (apierrors.IsNotFound(refusal) || apierrors.IsForbidden(refusal)) {
		fromServer = refusal.Error()
		pieces = strings.Split(err.Error(), fromServer)
	}
	var secrets []string
	for _, config := range configs {
		secrets = appendStrings(secrets, config)
	}
	// The longest first, or the rest of one that holds another would stay.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for i := range pieces {
		// Whole values first: one with quotes in it would not be found afterwards.
		for _, secret := range secrets {
			pieces[i] = strings.ReplaceAll(pieces[i], secret, "…")
		}
		pieces[i] = backquoted.ReplaceAllString(errkit.BlankQuotes(pieces[i]), "`…`")
	}
	return strings.Join(pieces, fromServer)
}

// YAML decoders put the value that they refuse in backquotes.
var backquoted = regexp.MustCompile("`[^`]*`")

func appendStrings(found []string, value any) []string {
	switch value := value.(type) {
	case string:
		if len(value) >= shortestSecret {
			found = append(found, value)
		}
	case tree:
		for _, child := range value {
			found = appendStrings(found, child)
		}
	case []any:
		for _, child := range value {
			found = appendStrings(found, child)
		}
	}
	return found
}
