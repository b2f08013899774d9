package child

import (
	"cmp"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// giveUpAnnotation is set by people. It names a cluster whose children the parent may leave behind.
const giveUpAnnotation = "ctrlkit.dev/give-up-cluster"

// ClusterName writes a server for people and for that annotation.
func ClusterName(server string) string { return cmp.Or(server, "local") }

// HasGivenUp reports whether the parent may leave its children in a cluster.
func HasGivenUp(parent client.Object, server string) bool {
	return parent.GetAnnotations()[giveUpAnnotation] == ClusterName(server)
}

// OrGiveUp adds to an error the one command that lets the parent go on without its children in a cluster.
func (p Parent) OrGiveUp(err error, server string) error {
	return fmt.Errorf("%w; to go on and leave the children there: %s", err, object.AnnotateCommand(p.Kind.GroupKind(), p.Key, giveUpAnnotation, ClusterName(server)))
}

// LeftBehind says what a parent gives up, and how to find it.
func (p Parent) LeftBehind(set, server string) string {
	return fmt.Sprintf("Gave up the children of set %q in the cluster %s; they have the label %s=%s", set, ClusterName(server), UIDLabel, p.UID)
}
