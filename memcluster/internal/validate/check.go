package validate

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// at is a field of the object under validation, and where its faults are collected.
type at struct {
	path *field.Path
	errs *field.ErrorList
}

func (a at) child(name string, more ...string) at { return at{a.path.Child(name, more...), a.errs} }
func (a at) index(i int) at                       { return at{a.path.Index(i), a.errs} }
func (a at) key(name string) at                   { return at{a.path.Key(name), a.errs} }
func (a at) root() at                             { return at{nil, a.errs} }

func (a at) add(errs ...*field.Error) { *a.errs = append(*a.errs, errs...) }

func (a at) requiredIf(missing bool, detail string) bool {
	if missing {
		a.add(field.Required(a.path, detail))
	}
	return missing
}

func (a at) forbiddenIf(wrong bool, detail string) bool {
	if wrong {
		a.add(field.Forbidden(a.path, detail))
	}
	return wrong
}

func (a at) invalidIf(wrong bool, value any, detail string) bool {
	if wrong {
		a.add(field.Invalid(a.path, value, detail))
	}
	return wrong
}

func (a at) immutable(value, old any) {
	a.add(apivalidation.ValidateImmutableField(value, old, a.path)...)
}

// format lists what is wrong with a string.
type format func(string) []string

var (
	dnsLabel      format = validation.IsDNS1123Label
	dnsSubdomain  format = validation.IsDNS1123Subdomain
	qualifiedName format = content.IsLabelKey
	labelValue    format = content.IsLabelValue
	dataKey       format = validation.IsConfigMapKey
)

func (a at) matches(value string, f format) {
	for _, problem := range f(value) {
		a.add(field.Invalid(a.path, value, problem))
	}
}

func (a at) optional(value string, f format) {
	if value != "" {
		a.matches(value, f)
	}
}

// required takes no format if any text will do.
func (a at) required(value string, formats ...format) {
	a.requiredIf(value == "", "")
	for _, f := range formats {
		a.optional(value, f)
	}
}

func (a at) labels(set map[string]string) { a.add(metavalidation.ValidateLabels(set, a.path)...) }

func (a at) selector(s *metav1.LabelSelector) {
	a.add(metavalidation.ValidateLabelSelector(s, metavalidation.LabelSelectorValidationOptions{}, a.path)...)
}

func (a at) ip(value string) {
	a.add(validation.IsValidIPForLegacyField(a.path, value, false, nil)...)
}

func (a at) port(number int32) { between(a, &number, 1, 65535) }

func (a at) portOrName(port intstr.IntOrString) {
	if port.Type == intstr.Int {
		a.port(port.IntVal)
		return
	}
	a.matches(port.StrVal, validation.IsValidPortName)
}

// amount checks a number or a percentage, and returns it as written, or 0 for nil.
func (a at) amount(value *intstr.IntOrString) int {
	switch {
	case value == nil:
		return 0
	case value.Type == intstr.Int:
		nonNegative(a, &value.IntVal)
		return int(value.IntVal)
	}
	a.matches(value.StrVal, validation.IsValidPercent)
	percent, _ := strconv.Atoi(strings.TrimSuffix(value.StrVal, "%")) // a fault was just reported
	return percent
}

// share is amount for what cannot exceed the whole.
func (a at) share(value *intstr.IntOrString) int {
	n := a.amount(value)
	a.invalidIf(n > 100 && value.Type == intstr.String, value, "must not be greater than 100%")
	return n
}

// relativePath is for a file inside a volume.
func (a at) relativePath(value string) {
	a.invalidIf(strings.HasPrefix(value, "/"), value, "must be a relative path")
	a.noBacksteps(value)
}

func (a at) noBacksteps(value string) {
	a.invalidIf(slices.Contains(strings.Split(value, "/"), ".."), value, "must not contain '..'")
}

type integer interface{ int32 | int64 }

func between[T integer](a at, value *T, low, high T) {
	if value != nil && (*value < low || *value > high) {
		a.add(field.Invalid(a.path, *value, fmt.Sprintf("must be between %d and %d, inclusive", low, high)))
	}
}

func nonNegative[T integer](a at, value *T) {
	if value != nil {
		a.add(apivalidation.ValidateNonnegativeField(int64(*value), a.path)...)
	}
}

func positive[T integer](a at, value *T) {
	if value != nil {
		a.invalidIf(*value <= 0, *value, "must be greater than 0")
	}
}

// oneOf accepts nil.
func oneOf[T ~string](a at, value *T, allowed ...T) {
	if value != nil && !slices.Contains(allowed, *value) {
		a.add(field.NotSupported(a.path, *value, allowed))
	}
}

// seen finds the repeats in a list.
type seen[T comparable] map[T]bool

func (s seen[T]) again(value T) bool {
	was := s[value]
	s[value] = true
	return was
}

func (s seen[T]) once(a at, value T) {
	if s.again(value) {
		a.add(field.Duplicate(a.path, value))
	}
}

// chosen returns the JSON names of the pointer fields that are set in a struct of alternatives.
func chosen(union any) []string {
	var names []string
	for f, value := range reflect.ValueOf(union).Fields() {
		if value.Kind() == reflect.Pointer && !value.IsNil() {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			names = append(names, name)
		}
	}
	return names
}

// exactlyOne checks what chosen returned.
func (a at) exactlyOne(what string, names []string) {
	if a.requiredIf(len(names) == 0, "must specify a "+what) {
		return
	}
	for _, name := range names[1:] {
		a.child(name).forbiddenIf(true, "may not specify more than 1 "+what)
	}
}
