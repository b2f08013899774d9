package children

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

type describer interface {
	describe(*link.Setting, link.Step) link.Description
}

func init() { link.Describes(describer.describe) }

var propagations = []metav1.DeletionPropagation{"", metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan}

var errNoRetain = errors.New("holds data, and the set has no Retain: set one that returns true to keep such a child, or false to let it be deleted")

// describe names no cleanup, since the garbage collector takes the children of a parent that has no finalizer.
func (s Set[T]) describe(in *link.Setting, at link.Step) link.Description {
	part := link.Part{Step: at.Path, Set: s.Name, IsRemote: s.Cluster != nil}
	wrong := func(format string, args ...any) {
		part.Problems = append(part.Problems, fmt.Errorf("children.Set %q: %w", s.Name, fmt.Errorf(format, args...)))
	}
	switch {
	case s.Name == "":
		wrong("it has no Name: give it one that the parent's other sets do not have")
	case strings.ContainsFunc(s.Name, func(r rune) bool { return !unicode.IsPrint(r) }):
		wrong("its Name must be printable: remove the other characters")
	default:
		part.Claims = []link.Claim{{Field: "children.Set.Name", Value: s.Name, Advice: ", by renaming the set that has no children yet, or that is being torn down"}}
	}
	if s.Desired == nil {
		wrong("it has no Desired: set a function that returns the children")
	}
	if len(s.Kinds) == 0 && !in.MayRemember() {
		wrong("it has no Kinds: list every kind that Desired returns, or set Config.Finalizer, with which they are recorded")
	}
	for i, k := range s.Kinds {
		if k.Update < InPlace || k.Update > RecreateIfImmutable {
			wrong("its Kinds[%d].Update must be InPlace, Recreate, OnDelete or RecreateIfImmutable", i)
		}
		if !slices.Contains(propagations, k.Propagation) {
			wrong("its Kinds[%d].Propagation must be empty, Background, Foreground or Orphan", i)
		}
		if k.MaxUnavailable < 0 {
			wrong("its Kinds[%d].MaxUnavailable is negative: use 0 for no limit", i)
		}
		if object.IsNil(k.Object) {
			wrong("its Kinds[%d] has no Object: set an empty one, such as &corev1.Secret{}", i)
		} else if in.Scheme == nil {
			continue
		} else if kind, err := object.KindOf(k.Object, in.Scheme); err != nil {
			wrong("its Kinds[%d] must be a type in the scheme, or carry its apiVersion and kind: %w", i, err)
		} else if slices.Contains(part.Kinds, kind) {
			wrong("it lists %s twice in Kinds: remove Kinds[%d]", kind.Kind, i)
		} else {
			part.Kinds = append(part.Kinds, kind)
		}
	}
	data := slices.IndexFunc(part.Kinds, func(kind schema.GroupVersionKind) bool { return apply.HoldsData(kind.GroupKind()) })
	if part.ListsData = data >= 0; part.ListsData && s.Retain == nil {
		wrong("it lists %s, which %w", part.Kinds[data].Kind, errNoRetain)
	}
	if s.Cluster != nil {
		part.Cleanup, part.Kinds = "the Delete of a set with a Cluster", nil // its entry needs the server
	}
	return link.Description{part}
}
