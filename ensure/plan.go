package ensure

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
)

// plan is a Set that has been checked without a request. It never changes.
type plan struct {
	name, label string
	// home has the namespace in which the program runs, if it runs in a Pod.
	home []string
	// stages has the members of each stage in their order.
	stages [apply.Stages][]member
	// pruned has each kind once that is looked through, and named those of Kinds.
	pruned, named []schema.GroupVersionKind
}

type member struct {
	body      *unstructured.Unstructured
	mandatory bool
}

func (s Set) plan(c client.Client) (*plan, error) {
	if s.Name == "" {
		return nil, errors.New("the set has no Name: give it one, which tells its objects from those of other sets")
	}
	if c == nil {
		return nil, fmt.Errorf("set %q: the client is nil", s.Name)
	}
	p := &plan{name: s.Name, label: labelFor(s.Name), home: ownHome()}
	var errs []error
	places := map[identity]string{}
	for i, obj := range slices.Concat(s.Mandatory, s.Suggested) {
		mandatory, place := i < len(s.Mandatory), fmt.Sprintf("Mandatory[%d]", i)
		if !mandatory {
			place = fmt.Sprintf("Suggested[%d]", i-len(s.Mandatory))
		}
		body, err := apply.Body(obj, c.Scheme())
		switch {
		case err != nil:
			errs = append(errs, fmt.Errorf("%s: %w", place, err))
		case body.GetName() == "":
			errs = append(errs, fmt.Errorf("%s: the %s has no name", place, body.GetKind()))
		case places[identityOf(body)] != "":
			errs = append(errs, fmt.Errorf("%s: %s is listed twice, first as %s: remove one", place, identityOf(body), places[identityOf(body)]))
		default:
			places[identityOf(body)] = place
			p.add(member{body: body, mandatory: mandatory})
		}
	}
	for i, obj := range s.Kinds {
		if body, err := apply.Body(obj, c.Scheme()); err != nil {
			errs = append(errs, fmt.Errorf("in Kinds[%d]: %w", i, err))
		} else {
			p.pruned, p.named = withKind(p.pruned, body.GroupVersionKind()), withKind(p.named, body.GroupVersionKind())
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("set %q is invalid: %w", s.Name, err)
	}
	return p, nil
}

func (p *plan) add(m member) {
	kind := identityOf(m.body).kind
	p.stages[apply.StageOf(kind)] = append(p.stages[apply.StageOf(kind)], m)
	if isRecorded(kind) {
		p.pruned = withKind(p.pruned, m.body.GroupVersionKind())
	}
}

func (p *plan) members() []member { return slices.Concat(p.stages[:]...) }

func hasKind(kinds []schema.GroupVersionKind, kind schema.GroupKind) bool {
	return slices.ContainsFunc(kinds, func(k schema.GroupVersionKind) bool { return k.GroupKind() == kind })
}

// withKind adds a kind unless it is there at some version.
func withKind(kinds []schema.GroupVersionKind, kind schema.GroupVersionKind) []schema.GroupVersionKind {
	if hasKind(kinds, kind.GroupKind()) {
		return kinds
	}
	return append(slices.Clip(kinds), kind)
}

// isRecorded reports whether a kind is looked through though Kinds does not name it. Of those that hold data that
// is only claims, whose namespace must not be forgotten: a role need not allow a list of the others.
func isRecorded(kind schema.GroupKind) bool { return !apply.HoldsData(kind) || kind == apply.Claim }
