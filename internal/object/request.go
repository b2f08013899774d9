package object

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

const (
	// MaxRaces bounds the tries of a write that keeps losing to other writers.
	MaxRaces = 10
	// ClosingTimeout bounds a write that must happen although its caller's context has ended.
	ClosingTimeout = 10 * time.Second
)

// ClosingContext returns the context for such a write.
func ClosingContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), ClosingTimeout)
}

// ErrGone says that the server has no object of that UID. It is a NotFound.
var ErrGone error = &apierrors.StatusError{ErrStatus: metav1.Status{Reason: metav1.StatusReasonNotFound, Message: "the object is gone"}}

// Get reads the object that has obj's name and UID, or returns [ErrGone].
func Get(ctx context.Context, reader client.Reader, obj, into client.Object) error {
	err := reader.Get(ctx, client.ObjectKeyFromObject(obj), into)
	if apierrors.IsNotFound(err) || err == nil && into.GetUID() != obj.GetUID() {
		return ErrGone
	}
	return errkit.RedactReply(err)
}

// IgnoreGone returns err, or nil if it is [ErrGone].
func IgnoreGone(err error) error {
	if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}
