package memcluster

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// One of apimachinery's error handlers sleeps until 1 ms after the last error.
// If that was on the real clock, a fake one, which starts in 2000, has decades
// to wait. Only during init can the list be changed without a race.
func init() {
	if !testing.Testing() {
		return
	}
	utilruntime.ErrorHandlers = slices.DeleteFunc(utilruntime.ErrorHandlers, func(h utilruntime.ErrorHandler) bool {
		name := runtime.FuncForPC(reflect.ValueOf(h).Pointer()).Name()
		return strings.HasPrefix(name, "k8s.io/apimachinery/") && strings.Contains(name, "backoffError")
	})
}
