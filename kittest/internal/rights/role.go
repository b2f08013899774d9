// Package rights learns which RBAC rights an operator's requests need, and holds it to a role.
//
// It does so in the operator's transport, and stores no object. So a Role may name a namespace
// that does not exist yet, and a server that tests share is left as it was.
package rights

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ctrlkit/ctrlkit/internal/testing/rbac"
)

// A need is a right in one namespace or, if that is empty, in the whole cluster.
type need struct {
	rbac.Right
	namespace string
}

// Manifests are the RBAC objects of an operator. A Role stands as a ClusterRole with its
// own Kind, and a ClusterRoleBinding as a RoleBinding, since each pair has the same fields.
type Manifests struct {
	Roles    []rbacv1.ClusterRole
	Bindings []rbacv1.RoleBinding
}

// Role is all that an operator may do. It remembers what has been used, and may serve many clusters at once.
type Role struct {
	source string
	grants []grant

	mu      sync.Mutex
	used    map[need]bool
	advised map[need]bool // what it lacks, and only some clusters ask for
}

type grant struct {
	title      string // such as "ClusterRole manager-role"
	rules      []rbacv1.PolicyRule
	namespaced bool
	namespace  string // if empty, any: kustomize or kubectl will fill it in
	// home is the namespace of the ServiceAccount, where that is sure to be the one that is filled in.
	home string
}

// NewRole counts the roles that are bound to a ServiceAccount or, if there is no binding, all of them.
func NewRole(source string, m Manifests) (*Role, error) {
	r := &Role{source: source, used: map[need]bool{}, advised: map[need]bool{}}
	if err := m.check(); err != nil {
		return nil, err
	}
	holders := map[string][]string{} // of each role, as far as it reaches
	for _, role := range m.Roles {
		g := grant{title: role.Kind + " " + role.Name, namespaced: role.Kind == "Role", namespace: role.Namespace}
		var err error
		if g.rules, err = m.rulesOf(role); err != nil {
			return nil, fmt.Errorf("%s: %w", g.title, err)
		}
		if len(m.Bindings) == 0 {
			r.grants = append(r.grants, g)
		}
		for _, b := range m.Bindings {
			accounts := accountsOf(b)
			elsewhere := role.Kind == "Role" && role.Namespace != "" && b.Namespace != "" && role.Namespace != b.Namespace
			if len(accounts) > 0 && !elsewhere && b.RoleRef.Kind == role.Kind && b.RoleRef.Name == role.Name {
				bound := g
				if bound.namespaced = b.Kind == "RoleBinding"; b.Namespace != "" {
					bound.namespace = b.Namespace
				}
				bound.home = homeOf(b)
				r.grants = append(r.grants, bound)
				key := fmt.Sprint(bound.title, bound.namespaced, bound.namespace)
				holders[key] = append(holders[key], accounts...)
			}
		}
	}
	switch {
	case len(m.Roles) == 0:
		return nil, errors.New("it holds no Role and no ClusterRole")
	case len(r.grants) == 0:
		return nil, errors.New("it has bindings, and none gives one of its roles to a ServiceAccount; mend them, or name the file of the role alone")
	}
	// An operator with no right across the cluster works wherever it is installed, which a test chooses.
	if !slices.ContainsFunc(r.grants, func(g grant) bool { return !g.namespaced }) {
		for i := range r.grants {
			r.grants[i].home = ""
		}
	}
	if err := checkOneHoldsAll(slices.Collect(maps.Values(holders))); err != nil {
		return nil, err
	}
	return r, nil
}

func homeOf(b rbacv1.RoleBinding) string {
	for _, s := range b.Subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			return s.Namespace
		}
	}
	return ""
}

// accountsOf leaves out their namespaces, which kustomize may yet fill in.
func accountsOf(b rbacv1.RoleBinding) (names []string) {
	for _, s := range b.Subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			names = append(names, s.Name)
		}
	}
	return names
}

// checkOneHoldsAll keeps the rights of another account, such as an operand's, from passing as the operator's.
func checkOneHoldsAll(holders [][]string) error {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(holders...))))
	holdsAll := func(account string) bool {
		return !slices.ContainsFunc(holders, func(some []string) bool { return !slices.Contains(some, account) })
	}
	if len(all) == 0 || slices.ContainsFunc(all, holdsAll) {
		return nil
	}
	return fmt.Errorf("it gives different roles to several ServiceAccounts (%s); name a file or folder with only the operator's", strings.Join(all, ", "))
}

// check refuses what no cluster would hold, and would here allow more than a cluster does.
func (m Manifests) check() error {
	rules := map[[3]string][]rbacv1.PolicyRule{}
	for _, role := range m.Roles {
		key := [3]string{role.Kind, role.Name}
		if role.Kind == "Role" {
			key[2] = role.Namespace
		}
		if earlier, twice := rules[key]; twice && !equality.Semantic.DeepEqual(earlier, role.Rules) {
			return fmt.Errorf("%s %s is there twice with different rules, and a cluster keeps only one; remove the other, or name one file", role.Kind, role.Name)
		}
		rules[key] = role.Rules
	}
	for _, b := range m.Bindings {
		if b.Kind == "ClusterRoleBinding" && b.RoleRef.Kind == "Role" {
			return fmt.Errorf("ClusterRoleBinding %s names a Role, which a cluster refuses; make it a RoleBinding, or the role a ClusterRole", b.Name)
		}
	}
	return nil
}

func (m Manifests) rulesOf(role rbacv1.ClusterRole) ([]rbacv1.PolicyRule, error) {
	for i, rule := range role.Rules {
		if len(rbac.RightsOf(rule)) == 0 {
			return nil, fmt.Errorf(`rule %d allows nothing; it needs verbs, and apiGroups and resources or else nonResourceURLs (the core group is "")`, i+1)
		}
	}
	if role.AggregationRule == nil {
		return role.Rules, nil
	}
	var gathered []rbacv1.PolicyRule
	for _, picks := range role.AggregationRule.ClusterRoleSelectors {
		selector, err := metav1.LabelSelectorAsSelector(&picks)
		if err != nil {
			return nil, err
		}
		for _, other := range m.Roles {
			if other.Kind == role.Kind && selector.Matches(labels.Set(other.Labels)) {
				gathered = append(gathered, other.Rules...)
			}
		}
	}
	return gathered, nil
}

func (g grant) reaches(n need) bool {
	// Leader election runs in the namespace that the test gives it.
	elects := n.Resource == "leases" || n.Group == "" && n.Resource == "events"
	if g.namespaced && g.namespace == "" && g.home != "" && !elects {
		return n.namespace == g.home
	}
	return !g.namespaced || n.namespace != "" && (g.namespace == "" || g.namespace == n.namespace)
}

func (r *Role) allows(n need) bool {
	return slices.ContainsFunc(r.grants, func(g grant) bool { return g.reaches(n) && n.HeldIn(g.rules) })
}

// allowsSomewhere reports whether any one namespace would do.
func (r *Role) allowsSomewhere(right rbac.Right) bool {
	return slices.ContainsFunc(r.grants, func(g grant) bool { return right.HeldIn(g.rules) })
}

// use is allows, and remembers that the rules which allow it have served.
func (r *Role) use(n need) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.used[n] && r.allows(n) {
		r.used[n] = true
	}
	return r.used[n]
}

// useIfEnforced is for a right that OwnerReferencesPermissionEnforcement asks for.
func (r *Role) useIfEnforced(n need) {
	if !r.use(n) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.advised[n] = true
	}
}

// Advice says what the role can do without, and what it would need on other clusters. It may be empty.
func (r *Role) Advice() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.used) == 0 {
		return "" // no operator has run
	}
	advice := r.unused()
	if rules := forAnyName(slices.Collect(maps.Keys(r.advised))); len(rules) > 0 {
		advice += "where OwnerReferencesPermissionEnforcement is on, as on OpenShift, the operator's owner references also need:\n" + asYAML(rules) + asMarkers(rules)
	}
	return advice
}

func (r *Role) unused() string {
	var b strings.Builder
	for _, g := range r.grants {
		var idle []rbac.Right
		for _, rule := range g.rules {
			idle = append(idle, slices.DeleteFunc(rbac.RightsOf(rule), func(right rbac.Right) bool { return r.hasUsed(g, right) })...)
		}
		if len(idle) > 0 {
			fmt.Fprintf(&b, "%s:\n%s", g.title, asYAML(rulesFor(idle)))
		}
	}
	if b.Len() == 0 {
		return ""
	}
	return fmt.Sprintf("no run used these rules of %s; they can go, unless a path that no step takes needs them:\n%s", r.source, &b)
}

func (r *Role) hasUsed(g grant, right rbac.Right) bool {
	alone := rulesFor([]rbac.Right{right})
	for n := range r.used {
		if g.reaches(n) && n.HeldIn(alone) {
			return true
		}
	}
	return false
}
