package ledger

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// Version is that of the format.
	Version = 2
	// MaxSize bounds a ledger, in bytes. The server allows all annotations of an object four times as much.
	MaxSize = 64 << 10
)

// Key returns the annotation that goes with a finalizer. It is stored in clusters and can never change.
func Key(finalizer string) string {
	return fmt.Sprintf("%s%.5x", Prefix, sha256.Sum256([]byte(finalizer)))
}

// stored is a ledger with what tells it from a copy.
type stored struct {
	Version int `json:"v"`
	Of      struct {
		Ref
		UID types.UID `json:"uid"`
	} `json:"of"`
	Ledger
}

// Book reads and writes the ledgers of one controller.
type Book struct {
	kind schema.GroupKind
	// keys has the annotation of each finalizer, the current one first.
	keys []string
}

// NewBook takes the controller's kind, and its finalizer followed by the former ones.
func NewBook(kind schema.GroupKind, finalizers []string) Book {
	b := Book{kind: kind}
	for _, finalizer := range finalizers {
		b.keys = append(b.keys, Key(finalizer))
	}
	return b
}

// KeysOn returns the annotations of this controller that obj has, whatever is in them.
func (b Book) KeysOn(obj metav1.Object) (keys []string) {
	for _, key := range b.keys {
		if _, has := obj.GetAnnotations()[key]; has {
			keys = append(keys, key)
		}
	}
	return keys
}

// Same reports whether two copies of an object have the same text in this controller's annotations.
func (b Book) Same(one, other metav1.Object) bool {
	return !slices.ContainsFunc(b.keys, func(key string) bool { return one.GetAnnotations()[key] != other.GetAnnotations()[key] })
}

// Read returns the ledger of obj. One that was copied from another object does not count, and one from
// a namesake is that of a restore. The error says what is wrong with one that cannot be read, and what to do.
func (b Book) Read(obj metav1.Object) (l Ledger, found bool, err error) {
	for _, key := range b.KeysOn(obj) {
		s, err := decode(obj.GetAnnotations()[key])
		switch {
		case err != nil:
			return Ledger{}, false, fmt.Errorf("the annotation %s cannot be read, as %w: run the release of the operator that wrote it, or put back its last good value; "+
				"or remove it, and it is begun again from what is true now", key, err)
		case s.Of.Ref != RefTo(b.kind, obj):
		case s.Of.UID != obj.GetUID():
			return s.restoredFrom(s.Of.UID), true, nil
		default:
			return s.Ledger, true, nil
		}
	}
	return Ledger{}, false, nil
}

// plainUID lets through only what is safe in a command that a message suggests.
var plainUID = regexp.MustCompile(`^[\w.-]{0,128}$`)

// decode quotes none of the text in its errors, which end up in conditions and logs.
func decode(text string) (s stored, err error) {
	if len(text) > MaxSize {
		return s, fmt.Errorf("it has %d bytes and the limit is %d", len(text), MaxSize)
	}
	var header struct {
		Version int `json:"v"`
	}
	if json.Unmarshal([]byte(text), &header) != nil || header.Version < Version {
		return s, errors.New("it is not the JSON of a ledger")
	}
	if header.Version > Version {
		return s, fmt.Errorf("it has the version %d and this release knows %d", header.Version, Version)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&s) != nil {
		return s, errors.New("it has an entry that this release does not know")
	}
	if s.Of.Kind == "" || s.Of.Name == "" || !plainUID.MatchString(string(s.Of.UID+s.FormerUID+s.RestoredFrom)) {
		return s, errors.New("it does not say which object it is for")
	}
	claimed := map[Ref]bool{}
	for _, claim := range s.Uses {
		if claimed[claim.Ref] || !claim.IsValid() || !slices.Contains([]State{Pending, Held, Carried}, claim.State) {
			return s, errors.New("one of its claims is invalid")
		}
		claimed[claim.Ref] = true
	}
	if slices.ContainsFunc(s.Dropped, func(ref Ref) bool { return !ref.IsValid() }) {
		return s, errors.New("one of its claims is invalid")
	}
	return s, s.checkSets()
}

// IsValid reports whether an object can have that name.
func (r Ref) IsValid() bool {
	return r.Kind != "" && r.Name != "" && len(content.IsPathSegmentName(r.Name))+len(content.IsPathSegmentName(r.Namespace)) == 0
}

// Changes are annotations to set, with nil for one to remove, as in a merge patch.
type Changes map[string]*string

// Changes returns what makes l the ledger of obj, which is nothing if it is so already. A nil l removes it.
func (b Book) Changes(obj metav1.Object, l *Ledger) (Changes, error) {
	changes := Changes{}
	for _, key := range b.KeysOn(obj) {
		changes[key] = nil
	}
	if l == nil {
		return changes, nil
	}
	s := stored{Version: Version, Ledger: l.Clone()}
	s.Of.Ref, s.Of.UID = RefTo(b.kind, obj), obj.GetUID()
	slices.SortFunc(s.Uses, func(a, b Claim) int { return a.Compare(b.Ref) })
	data, err := json.Marshal(s)
	if len(data) > MaxSize {
		err = fmt.Errorf("its ledger would have %d bytes and the limit is %d: let it use fewer than its %d objects", len(data), MaxSize, len(s.Uses))
	}
	if changes[b.keys[0]] = new(string(data)); obj.GetAnnotations()[b.keys[0]] == string(data) {
		delete(changes, b.keys[0])
	}
	return changes, cmp.Or(err, s.checkSets())
}

// ApplyTo makes the changes in obj.
func (c Changes) ApplyTo(obj metav1.Object) {
	annotations := obj.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	for key, value := range c {
		if delete(annotations, key); value != nil {
			annotations[key] = *value
		}
	}
	obj.SetAnnotations(annotations)
}

// OfAnyController sums up the ledgers that are on obj: its claims, and whether a teardown has begun.
// It takes from each what it understands, since another controller may be of a later release.
func OfAnyController(obj metav1.Object) (claims []Ref, teardown bool) {
	for key, text := range obj.GetAnnotations() {
		var s stored
		if !strings.HasPrefix(key, Prefix) || json.Unmarshal([]byte(text), &s) != nil || s.Of.UID != obj.GetUID() {
			continue
		}
		for _, claim := range s.Uses {
			claims = append(claims, claim.Ref)
		}
		teardown = teardown || s.Teardown != ""
	}
	return claims, teardown
}
