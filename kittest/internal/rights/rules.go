package rights

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/ctrlkit/ctrlkit/internal/testing/rbac"
)

func compareRights(a, b rbac.Right) int {
	return cmp.Or(cmp.Compare(a.URL, b.URL), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Verb, b.Verb))
}

// rulesFor returns rules that allow exactly these rights. Resources of one group with the same verbs share a rule.
func rulesFor(rights []rbac.Right) []rbacv1.PolicyRule {
	verbs := map[rbac.Right][]string{}
	for _, right := range slices.Compact(slices.SortedFunc(slices.Values(rights), compareRights)) {
		verb := right.Verb
		right.Verb = ""
		verbs[right] = append(verbs[right], verb)
	}
	var rules []rbacv1.PolicyRule
	for _, on := range slices.SortedFunc(maps.Keys(verbs), compareRights) {
		rule := rbacv1.PolicyRule{Verbs: verbs[on], APIGroups: []string{on.Group}}
		if on.Name != "" {
			rule.ResourceNames = []string{on.Name}
		}
		twin := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool {
			return slices.Equal(r.APIGroups, rule.APIGroups) && slices.Equal(r.Verbs, rule.Verbs) && slices.Equal(r.ResourceNames, rule.ResourceNames)
		})
		switch {
		case on.URL != "":
			rules = append(rules, rbacv1.PolicyRule{Verbs: rule.Verbs, NonResourceURLs: []string{on.URL}})
		case twin >= 0:
			rules[twin].Resources = append(rules[twin].Resources, on.Resource)
		default:
			rule.Resources = []string{on.Resource}
			rules = append(rules, rule)
		}
	}
	return rules
}

// forAnyName returns rules for the needs whatever the names and namespaces, which another run need not repeat.
func forAnyName(needs []need) []rbacv1.PolicyRule {
	var rights []rbac.Right
	for _, n := range needs {
		n.Name = ""
		rights = append(rights, n.Right)
	}
	return rulesFor(rights)
}

// plain matches what needs no quotes, in YAML or in a marker.
var plain = regexp.MustCompile(`^[a-z/][a-z0-9./-]{2,}$`)

// fields writes each list of a rule that is not empty, under the names that are given for them.
func fields(rule rbacv1.PolicyRule, names [5]string, format, comma string) []string {
	var written []string
	for i, list := range [5][]string{rule.APIGroups, rule.Resources, rule.ResourceNames, rule.NonResourceURLs, rule.Verbs} {
		items := slices.Clone(list)
		for j, item := range items {
			if !plain.MatchString(item) {
				items[j] = strconv.Quote(item)
			}
		}
		if len(items) > 0 {
			written = append(written, fmt.Sprintf(format, names[i], strings.Join(items, comma)))
		}
	}
	return written
}

func asYAML(rules []rbacv1.PolicyRule) string {
	var b strings.Builder
	for _, rule := range rules {
		fmt.Fprintf(&b, "  - {%s}\n", strings.Join(fields(rule, [5]string{"apiGroups", "resources", "resourceNames", "nonResourceURLs", "verbs"}, "%s: [%s]", ", "), ", "))
	}
	return b.String()
}

func asMarkers(rules []rbacv1.PolicyRule) string {
	var b strings.Builder
	for _, rule := range rules {
		fmt.Fprintf(&b, "  // +kubebuilder:rbac:%s\n", strings.Join(fields(rule, [5]string{"groups", "resources", "resourceNames", "urls", "verbs"}, "%s=%s", ";"), ","))
	}
	return b.String()
}

// String gives a need without its name and namespace, such as "patch deployments.apps/scale".
func (n need) String() string {
	resource, subresource, _ := strings.Cut(n.Resource, "/")
	return n.Verb + " " + n.URL + strings.TrimSuffix(strings.TrimSuffix(resource+"."+n.Group, ".")+"/"+subresource, "/")
}
