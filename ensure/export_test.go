package ensure

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// EnsureFrom is Ensure in a Pod of a namespace.
func (s Set) EnsureFrom(ctx context.Context, c client.Client, namespace string) ([]Change, error) {
	p, err := s.plan(c)
	if err != nil {
		return nil, err
	}
	p.home = []string{namespace}
	return p.ensure(ctx, c)
}
