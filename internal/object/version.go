package object

import "k8s.io/apimachinery/pkg/util/resourceversion"

// Gone stands for the end of an object, and covers every resourceVersion of it.
const Gone = "gone"

// Covers reports whether have is known to be want or later. Versions that cannot
// be ordered, as an aggregated server may hand out, cover only themselves.
func Covers(have, want string) bool {
	if have == "" || want == "" {
		return false
	}
	if have == want || have == Gone {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(have, want)
	return err == nil && order > 0
}
