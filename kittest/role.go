package kittest

import (
	"fmt"
	"os"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/kittest/internal/rights"
)

// Rules returns the least RBAC rules that allow every request that the operator has made, for any name
// and in any namespace. That includes what a server asks beyond the request's own verb: create for an apply
// that made its object, list beside a watch that streams one, and all that a role which the operator wrote gives.
func (c *Cluster) Rules() []rbacv1.PolicyRule {
	for _, r := range c.tap.Requests(0) {
		if r.Fault != "" && r.Resource != "" { // it may not have got as far as the guard
			c.guard.Note(r)
		}
	}
	return c.guard.Rules()
}

// shareRole takes the role out of opts, to be read once for all of Explore's runs, and logs at the end what none has used.
// In a run, what the role lacks is not refused. The run fails all the same, and can then name every rule that is missing.
func shareRole(t *testing.T, opts *Options) (holdTo func(*Cluster), err error) {
	role, err := loadRole(opts.Role)
	opts.Role = ""
	if role != nil {
		t.Cleanup(func() {
			// A trial that has failed may have left many paths untaken.
			if advice := role.Advice(); advice != "" && !t.Failed() {
				t.Log("kittest: " + advice)
			}
		})
	}
	return func(c *Cluster) { c.guard.Role, c.guard.Lenient = role, true }, err
}

// loadRole returns nil for an empty path.
func loadRole(path string) (*rights.Role, error) {
	if path == "" {
		return nil, nil
	}
	files := []string{path}
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		files, err = manifestsIn(path)
	}
	if err != nil {
		return nil, fmt.Errorf("Options.Role: %w; name a file or folder, relative to the package under test", err)
	}
	var found rights.Manifests
	err = eachDocument(files, func(_ string, kind metav1.TypeMeta, document []byte) error {
		// A field that is misspelt, such as resourceName, would otherwise allow more than was meant.
		switch {
		case kind.GroupVersionKind().Group == "" && slices.Contains([]string{"Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"}, kind.Kind):
			return fmt.Errorf("a %s has the apiVersion %q; set it to %s", kind.Kind, kind.APIVersion, rbacv1.SchemeGroupVersion)
		case kind.GroupVersionKind().Group != rbacv1.GroupName:
		case kind.Kind == "Role" || kind.Kind == "ClusterRole":
			found.Roles = append(found.Roles, rbacv1.ClusterRole{})
			return yaml.UnmarshalStrict(document, &found.Roles[len(found.Roles)-1])
		case kind.Kind == "RoleBinding" || kind.Kind == "ClusterRoleBinding":
			found.Bindings = append(found.Bindings, rbacv1.RoleBinding{})
			return yaml.UnmarshalStrict(document, &found.Bindings[len(found.Bindings)-1])
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("Options.Role: %w", err)
	}
	role, err := rights.NewRole(path, found)
	if err != nil {
		return nil, fmt.Errorf("Options.Role: %s: %w", path, err)
	}
	return role, nil
}
