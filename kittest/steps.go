package kittest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/manifest"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Step is one thing that the user does in a [Trial].
type Step = func(ctx context.Context, c client.Client) error

// Apply returns a step that applies objects on the server side, in their order.
// Each source is YAML, or the path of a .yaml, .yml or .json file. An object that
// needs a namespace and has none goes to "default". A field that its kind lacks is an error.
func Apply(sources ...string) Step {
	return eachObject("applying", sources, func(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
		return send(ctx, c, obj, types.ApplyYAMLPatchType, client.ForceOwnership)
	})
}

// Patch returns a step that merges objects into those of the same names, as a
// JSON merge patch: a list is replaced, and null removes a field. The sources are as for [Apply].
func Patch(sources ...string) Step {
	return eachObject("patching", sources, func(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
		return send(ctx, c, obj, types.MergePatchType)
	})
}

// Delete returns a step that deletes the objects that the sources name, with their
// dependents in the background, as kubectl does. The sources are as for [Apply].
func Delete(sources ...string) Step {
	return eachObject("deleting", sources, func(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
		return c.Delete(ctx, obj, client.PropagationPolicy(metav1.DeletePropagationBackground))
	})
}

// Sleep returns a step in which time passes, to reach a timer that settling does not. d must be within Options.Timeout.
func Sleep(d time.Duration) Step {
	return func(ctx context.Context, _ client.Client) error {
		if err := testbed.Sleep(ctx, d); err != nil {
			return fmt.Errorf("sleeping for %v: %w; raise Options.Timeout", d, err)
		}
		return nil
	}
}

// Within returns a step that is judged d after it was taken, settled or not. It
// is for an operator that never rests, such as one that makes a Job every minute.
// It only works as a step of a [Trial].
func Within(d time.Duration, step Step) Step {
	return func(ctx context.Context, c client.Client) error {
		switch {
		case d <= 0 || step == nil:
			return errors.New("kittest.Within needs a time above zero and a step; Sleep(0) is a step that does nothing")
		case !run.Bound(ctx, d):
			return errors.New("kittest.Within only works as a step of a Trial, with the context that Explore gives it")
		}
		return step(ctx, c)
	}
}

func send(ctx context.Context, c client.Client, obj *unstructured.Unstructured, patchType types.PatchType, opts ...client.PatchOption) error {
	body, err := obj.MarshalJSON()
	if err != nil {
		return err
	}
	opts = append(opts, client.FieldOwner("kittest"), client.FieldValidation(metav1.FieldValidationStrict))
	return c.Patch(ctx, obj, client.RawPatch(patchType, body), opts...)
}

func eachObject(doing string, sources []string, act func(context.Context, client.Client, *unstructured.Unstructured) error) Step {
	return func(ctx context.Context, c client.Client) error {
		objects, err := readSources(sources)
		if err != nil {
			return fmt.Errorf("%s: %w", doing, err)
		}
		for _, obj := range objects {
			namespaced, err := c.IsObjectNamespaced(obj)
			if err != nil {
				return fmt.Errorf("%s %s %s: %w; add its CRD to Options.CRDs", doing, obj.GetKind(), obj.GetName(), err)
			}
			if namespaced && obj.GetNamespace() == "" {
				obj.SetNamespace(metav1.NamespaceDefault)
			}
			if err := act(ctx, c, obj.DeepCopy()); err != nil {
				return fmt.Errorf("%s %s %s: %w", doing, obj.GetKind(), obj.GetName(), err)
			}
		}
		return nil
	}
}

func readSources(sources []string) (objects []*unstructured.Unstructured, err error) {
	if len(sources) == 0 {
		return nil, errors.New("no source was given; pass YAML or the path of a file")
	}
	for i, source := range sources {
		name, text := fmt.Sprintf("source %d", i+1), []byte(source)
		if !strings.Contains(source, "\n") && slices.Contains(manifestExtensions, filepath.Ext(source)) {
			name = source
			if text, err = os.ReadFile(source); err != nil {
				return nil, fmt.Errorf("%w; give a path relative to the package under test", err)
			}
		}
		found, err := readObjects(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w; a source is YAML, indented with spaces, or the path of a .yaml, .yml or .json file", name, err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func readObjects(text []byte) (objects []*unstructured.Unstructured, err error) {
	documents, err := manifest.Documents(text)
	if err != nil {
		return nil, err
	}
	for number := 1; ; number++ {
		document, err := documents.Read()
		switch {
		case errors.Is(err, io.EOF) && len(objects) == 0:
			return nil, errors.New("it holds no object")
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		}
		obj := &unstructured.Unstructured{}
		switch err := utilyaml.Unmarshal(document, &obj.Object); {
		case err != nil:
			return nil, fmt.Errorf("document %d: %w", number, err)
		case len(obj.Object) == 0:
			continue
		case obj.GetAPIVersion() == "" || obj.GetKind() == "" || obj.GetName() == "":
			return nil, fmt.Errorf("document %d needs apiVersion, kind and metadata.name", number)
		}
		objects = append(objects, obj)
	}
}
