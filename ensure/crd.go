package ensure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/backoff"
)

const (
	pollInterval = 100 * time.Millisecond
	// catchUp is how long a server may go on with the former state of a CRD.
	catchUp = 5 * time.Second
)

// definition is what a round knows of a kind whose CRD is in the set.
type definition struct {
	servedAt time.Time
	written  bool
}

// mayBeBehind reports whether err may come from a server that has yet to see the CRD.
func (d definition) mayBeBehind(err error) bool {
	_, refused := errors.AsType[*apierrors.StatusError](err)
	return time.Since(d.servedAt) < catchUp && (apierrors.IsNotFound(err) || d.written && refused && !apierrors.IsForbidden(err))
}

// awaitServed returns once the client can find every served version of crd.
func (r *round) awaitServed(ctx context.Context, crd *unstructured.Unstructured) error {
	kind, key := apply.KindDefinedBy(crd), client.ObjectKeyFromObject(crd)
	for {
		served, err := r.isServed(crd)
		if err != nil {
			return err
		}
		if served {
			r.definitions[kind] = definition{servedAt: time.Now(), written: slices.ContainsFunc(r.changes, func(c Change) bool {
				return c.Op == Updated && c.Kind.GroupKind() == apply.CRD && c.Key == key
			})}
			return nil
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return fmt.Errorf("the server does not serve it yet: %w", ctx.Err())
		}
		if crd, err = r.writer.Get(ctx, crd); err != nil {
			return err
		} else if crd == nil {
			return errors.New("it was deleted before it was served")
		}
	}
}

func (r *round) isServed(crd *unstructured.Unstructured) (bool, error) {
	established := false
	for _, condition := range objectsAt(crd, "status", "conditions") {
		if condition["type"] == "NamesAccepted" && condition["status"] == "False" {
			return false, fmt.Errorf("the server refuses its names: %v", condition["message"])
		}
		established = established || condition["type"] == "Established" && condition["status"] == "True"
	}
	if !established {
		return false, nil
	}
	// Discovery follows the condition by a moment.
	for _, version := range objectsAt(crd, "spec", "versions") {
		if name, _ := version["name"].(string); version["served"] == true {
			if _, err := r.client.RESTMapper().RESTMapping(apply.KindDefinedBy(crd), name); meta.IsNoMatchError(err) {
				return false, nil
			} else if err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

func objectsAt(obj *unstructured.Unstructured, path ...string) []map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
	items, _ := value.([]any)
	objects := make([]map[string]any, len(items))
	for i, item := range items {
		objects[i], _ = item.(map[string]any)
	}
	return objects
}
