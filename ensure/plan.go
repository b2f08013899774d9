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

var (
	crdKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
)

// holdsOthers reports whether objects of a kind must exist before others, and take
// those along when they are deleted.
func holdsOthers(kind schema.GroupKind) bool { return kind == crdKind || kind == namespaceKind }

// plan is a Set that has been checked without a request. It never changes.
type plan struct {
	name, label string
	// first has the CRDs and Namespaces.
	first, rest []member
	// pruned has each kind once, and CRDs and Namespaces last.
	pruned []schema.GroupVersionKind
	// namespaces has those that the objects lie in.
	namespaces []string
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
	p := &plan{name: s.Name, label: labelFor(s.Name)}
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
	var last []schema.GroupVersionKind
	for i, obj := range s.Kinds {
		switch body, err := apply.Body(obj, c.Scheme()); {
		case err != nil:
			errs = append(errs, fmt.Errorf("in Kinds[%d]: %w", i, err))
		case holdsOthers(identityOf(body).kind):
			last = append(last, body.GroupVersionKind())
		default:
			p.prune(body.GroupVersionKind())
		}
	}
	for _, kind := range last {
		p.prune(kind)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("set %q is invalid: %w", s.Name, err)
	}
	return p, nil
}

func (p *plan) add(m member) {
	id := identityOf(m.body)
	if holdsOthers(id.kind) {
		p.first = append(p.first, m)
		return
	}
	p.rest = append(p.rest, m)
	p.prune(m.body.GroupVersionKind())
	if id.key.Namespace != "" && !slices.Contains(p.namespaces, id.key.Namespace) {
		p.namespaces = append(p.namespaces, id.key.Namespace)
	}
}

func (p *plan) prune(kind schema.GroupVersionKind) {
	if !slices.ContainsFunc(p.pruned, func(k schema.GroupVersionKind) bool { return k.GroupKind() == kind.GroupKind() }) {
		p.pruned = append(p.pruned, kind)
	}
}
