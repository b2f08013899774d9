package compare

import (
	"fmt"
	"maps"
	"slices"
)

// Churn says, by key, how many objects a run has made and lost since its start.
type Churn map[string]Turnover

// Turnover counts the objects under one key, each UID once.
type Turnover struct {
	Made      int  // by the operator
	Deleted   int  // by the operator
	Gone      int  // at anyone's hands, or terminating
	HoldsData bool // to make it again does not bring back what it held
	Reused    bool // it is an old claim, which a new Pod mounts
}

// Most returns the greatest of each count.
func Most(runs ...Churn) Churn {
	most := Churn{}
	for _, run := range runs {
		for key, t := range run {
			m := most[key]
			most[key] = Turnover{Made: max(m.Made, t.Made), Deleted: max(m.Deleted, t.Deleted), Gone: max(m.Gone, t.Gone), Reused: m.Reused || t.Reused}
		}
	}
	return most
}

// Leeway says how far a fault has given an operator reason to replace things.
type Leeway int

const (
	// NoLeeway is for an operator that had the same work to do as in the clean run.
	NoLeeway Leeway = iota
	// HalfDone is for a step that came upon half-done work. Anything but data may be replaced, as a Pod that is not yet ready is.
	HalfDone
	// Sabotaged is for a run in which someone deleted an object. Only the data that the operator itself deletes counts.
	Sabotaged
)

// Beyond lists what c has made or deleted more often than limit, and old data that has outlived
// its Pod. The operator may delete what it left to the garbage collector there.
func (c Churn) Beyond(limit Churn, leeway Leeway) (found []Difference) {
	for _, key := range slices.Sorted(maps.Keys(c)) {
		got, want := c[key], limit[key]
		deleted := got.Deleted
		if got.HoldsData && leeway != Sabotaged {
			deleted = got.Gone
		}
		switch {
		case leeway != NoLeeway && !got.HoldsData:
		case deleted > want.Gone:
			found = append(found, excess(key, "deleted", want.Gone, deleted))
		case leeway == Sabotaged:
		case got.Made > want.Made:
			found = append(found, excess(key, "made", want.Made, got.Made))
		case got.Reused && !want.Reused && got.Gone < want.Gone:
			// The operator saw enough of a state to remove the Pod, and not enough to remove its data.
			found = append(found, Difference{key: key, path: "kept for a new Pod", want: "deleted, and made afresh", got: "kept, and a new Pod has the old data", churn: true})
		}
	}
	return found
}

// Merge adds the differences in churn to those in the objects, but for objects that are missing or left over.
func Merge(differences, churn []Difference) []Difference {
	return slices.Concat(slices.DeleteFunc(churn, func(c Difference) bool {
		return slices.ContainsFunc(differences, func(d Difference) bool { return d.key == c.key && d.path == "" })
	}), differences)
}

func excess(key, verb string, want, got int) Difference {
	often := func(n int) string {
		if n < 3 {
			return []string{"never " + verb, verb + " once", verb + " twice"}[n]
		}
		return fmt.Sprintf("%s %d times", verb, n)
	}
	return Difference{key: key, path: verb + " too often", want: often(want), got: often(got), churn: true}
}
