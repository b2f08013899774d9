package external

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// The reason and the form of the message are stored in clusters and can never change.
const (
	intentReason = "CreateBegun"
	intentPrefix = "no further create before "
)

// defaultCreateTimeout bounds Create under a context that has no deadline.
const defaultCreateTimeout = 5 * time.Minute

func isNotCreated(err error) bool {
	return errkit.All(err, func(err error) bool {
		_, marked := err.(notCreated) //nolint:errorlint // All does the unwrapping
		return marked
	})
}

// identity tells the resources of one object apart.
func (r Resource[T, R]) identity(ctx context.Context) string {
	return fmt.Sprint(link.StepOf(ctx).Path, " ", reflect.ValueOf(r.Find).Pointer())
}

type intentUse struct {
	pass     types.UID
	resource string
}

// checkIntent refuses a type that the kit would overwrite, or that the object cannot hold.
func (r Resource[T, R]) checkIntent(in *link.Setting, at link.Step) error {
	taken := append([]string{status.TypeReady, status.TypeReconciling, status.TypeStalled, status.TypePaused, in.Condition}, at.Conditions...)
	switch {
	case len(validation.IsQualifiedName(r.Intent)) > 0:
		return fmt.Errorf(`external.Resource: Intent %q is not a condition type: use a word such as "Creating"`, r.Intent)
	case slices.Contains(taken, r.Intent):
		return r.intentTaken()
	case !status.HoldsConditions(in.Object):
		return fmt.Errorf("external.Resource: %T cannot hold the Intent %q: give its status a []metav1.Condition", in.Object, r.Intent)
	}
	return nil
}

// checkIntentIsOurs refuses a type that someone else sets on the object, or that a hidden resource uses too.
func (r Resource[T, R]) checkIntentIsOurs(ctx context.Context, req *ctrlkit.Request[T]) error {
	if existing := r.intentOn(req.Object); existing != nil && existing["reason"] != intentReason {
		return r.intentTaken()
	}
	if r.Intent == "" {
		return nil
	}
	last, use := intentUse{}, intentUse{controller.ReconcileIDFromContext(ctx), r.identity(ctx)}
	object.Remember(link.RecordOf(req), func(m *memory) { last, m.intents = m.intents[r.Intent], object.With(m.intents, r.Intent, use) })
	if last.pass == use.pass && last != use && use.pass != "" {
		return r.intentTaken()
	}
	return nil
}

func (r Resource[T, R]) intentTaken() error {
	return fmt.Errorf("external.Resource: Intent %q is already taken: name a condition type that nothing else sets", r.Intent)
}

func (r Resource[T, R]) intentOn(obj client.Object) map[string]any {
	if r.Intent == "" {
		return nil
	}
	tree, _ := status.Of(obj) // a status that does not encode has no condition, and is reported by its save
	return tree.Condition(r.Intent)
}

// remainingWait is how long a miss still means "not yet".
func (r Resource[T, R]) remainingWait(obj client.Object) time.Duration {
	intent := r.intentOn(obj)
	if intent["reason"] != intentReason {
		return 0
	}
	message, _ := intent["message"].(string)
	until, err := time.Parse(time.RFC3339, strings.TrimPrefix(message, intentPrefix))
	if err != nil {
		// Someone has reworded it. The time of the condition is the next best thing.
		since, _ := intent["lastTransitionTime"].(string)
		until, _ = time.Parse(time.RFC3339, since)
		until = until.Add(defaultCreateTimeout + r.Lag)
	}
	return max(time.Until(until), 0)
}

func intentMessage(until time.Time) string {
	return intentPrefix + until.Add(time.Second-1).UTC().Format(time.RFC3339) // rounded up
}

func (r Resource[T, R]) setIntent(obj client.Object, until time.Time) error {
	return status.Edit(obj, func(tree status.Tree) {
		tree.SetCondition(metav1.Condition{Type: r.Intent, Status: metav1.ConditionTrue, Reason: intentReason, Message: intentMessage(until)})
	})
}

func (r Resource[T, R]) clearIntent(obj client.Object) error {
	if r.intentOn(obj)["reason"] != intentReason {
		return nil
	}
	return status.Edit(obj, func(tree status.Tree) { tree.RemoveCondition(r.Intent) })
}

// storeIntent returns nil only once the server has shown that it has the intent.
func (r Resource[T, R]) storeIntent(ctx context.Context, req *ctrlkit.Request[T], until time.Time) error {
	err := r.setIntent(req.Object, until)
	if err == nil {
		err = req.SaveStatus(ctx)
	}
	stored := client.Object(req.Object)
	if pass := link.PassOf(req); pass != nil {
		stored = pass.Status().Progress().Last
	}
	if err == nil && r.intentOn(stored)["message"] != intentMessage(until) {
		err = fmt.Errorf("the server did not keep the condition %s: check that the CRD has status.conditions", r.Intent)
	}
	if err != nil {
		return fmt.Errorf("record that a create begins: %w", errors.Join(err, r.clearIntent(req.Object)))
	}
	return nil
}
