package children_test

import (
	"context"
	"errors"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

var eventRule = rbacv1.PolicyRule{APIGroups: []string{"events.k8s.io"}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}}

// deletedUnderABrokenRole has a parent deleted while its controller is down, which comes back with no right to its
// children's unlisted kind. It returns the parent, and the binding that only the controller can delete.
func (r *rig) deletedUnderABrokenRole(edit func(*set)) (*widget, client.Object) {
	r.T.Helper()
	s := named("main", configMap("a"), binding(r.Namespace))
	s.Kinds = nil
	stop := r.start(s)
	p := r.ready(r.parent("p", ""))
	stop()
	r.delete(p)
	r.Server = testenv.User(r.T, r.Cluster, r.Namespace, append(parentRules, childRule, eventRule)...)
	edit(&s)
	r.start(s)
	return p, binding(r.Namespace)
}

func TestADeletionWaitsForTheRightToAKindThatTheSetMayStillDesire(t *testing.T) {
	answering := func(answer func() (ctrlkit.Action, error)) func(*set) {
		return func(s *set) {
			s.Desired = func(context.Context, *request, children.Observed) (objects, ctrlkit.Action, error) {
				action, err := answer()
				return nil, action, err
			}
		}
	}
	for name, edit := range map[string]func(*set){
		"it is desired":      func(*set) {},
		"Desired fails":      answering(func() (ctrlkit.Action, error) { return ctrlkit.Done(), errors.New("no values") }),
		"Desired is pending": answering(func() (ctrlkit.Action, error) { return ctrlkit.Pending("no values", 0), nil }),
		"Desired panics":     answering(func() (ctrlkit.Action, error) { panic("no values") }),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			p, access := r.deletedUnderABrokenRole(edit)
			r.blocked(p, "cannot list clusterrolebindings")
			testenv.Grant(t, r.Cluster, r.Server, "", rbacv1.PolicyRule{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterrolebindings"}, Verbs: childRule.Verbs})
			if r.Gone(p); r.exists(access) {
				t.Error("the ClusterRoleBinding has outlived its parent")
			}
		})
	}
}

func TestChildrenThatTheRoleDoesNotCoverAreGivenUpByOneCommand(t *testing.T) {
	r := newRig(t)
	p, _ := r.deletedUnderABrokenRole(func(*set) {})
	r.giveUp(p, "cannot list clusterrolebindings")
	r.Gone(p)
}

func TestADeletionThatIsTheFirstPassOfAReleaseDoesNotWaitForAKindThatItHasDropped(t *testing.T) {
	r := newRig(t)
	p, _ := r.deletedUnderABrokenRole(func(s *set) { *s = named("main", configMap("a")) })
	r.Gone(p)
	r.AwaitEvent(r.Namespace, "p", "ChildrenUnknown")
}
