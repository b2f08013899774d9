package kittest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// WaitFor returns the object with obj's kind, namespace and name once it exists
// and ok accepts it. A nil ok accepts anything, and obj is left as it is.
// WaitFor follows a watch, so ok sees every version from now on. A timeout
// fails the test with the last one.
func WaitFor[T client.Object](t testing.TB, c *Cluster, obj T, ok func(T) bool) T {
	t.Helper()
	var found T
	err := c.await(obj, "to be as wanted", func(live *unstructured.Unstructured) (bool, error) {
		if live == nil {
			return false, nil
		}
		encoded, err := live.MarshalJSON()
		if err != nil {
			return false, err
		}
		found = reflect.New(reflect.TypeOf(obj).Elem()).Interface().(T)
		if err := json.Unmarshal(encoded, found); err != nil {
			return false, fmt.Errorf("it does not decode into %T: %w", obj, err)
		}
		return ok == nil || ok(found), nil
	})
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	return found
}

// WaitGone returns once obj no longer exists. If obj has a UID, a namesake does
// not count. A timeout fails the test with the object's last state.
func WaitGone(t testing.TB, c *Cluster, obj client.Object) {
	t.Helper()
	err := c.await(obj, "to go", func(live *unstructured.Unstructured) (bool, error) {
		return live == nil || (obj.GetUID() != "" && obj.GetUID() != live.GetUID()), nil
	})
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
}

// await shows done each state of obj, nil for absent, until it returns true.
func (c *Cluster) await(obj client.Object, goal string, done func(*unstructured.Unstructured) (bool, error)) error {
	gvk, key, err := c.identify(obj)
	if err != nil {
		return err
	}
	ctx, end := c.beginWait()
	defer end()
	var (
		last     *unstructured.Unstructured
		finished bool
		problem  error
	)
	for !finished && ctx.Err() == nil {
		err := c.follow(ctx, gvk, key, func(live *unstructured.Unstructured) bool {
			last = live
			finished, problem = done(live)
			return finished
		})
		if err != nil && ctx.Err() == nil {
			problem = err
			time.Sleep(50 * time.Millisecond) // the server may be restarting
		}
	}
	if finished {
		return nil
	}
	state := "it does not exist"
	if last != nil {
		state = "its last state:\n" + toYAML(last)
	}
	return errors.Join(c.gaveUp(ctx, "%s %s %s; %s", gvk.Kind, strings.TrimPrefix(key.String(), "/"), goal, state), problem)
}

// beginWait returns the context for one wait. It ends at the timeout, or at a
// loop, which stops a fake clock so that the timeout would never come.
func (c *Cluster) beginWait() (ctx context.Context, end func()) {
	// Not the test's context, which has ended by the time that a cleanup waits.
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	if testbed.Bubble() == "" {
		return ctx, cancel
	}
	const slack = 10 // for tests with many objects
	ctx, looping := context.WithCancelCause(ctx)
	guard := c.testbed().GuardAgainstLoops(slack, looping)
	return ctx, func() {
		guard.Remove()
		cancel()
	}
}

// gaveUp says why the context of a wait has ended, and what the wait was for.
func (c *Cluster) gaveUp(ctx context.Context, format string, args ...any) error {
	wanted := fmt.Sprintf(format, args...)
	if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
		return fmt.Errorf("%w\ngave up waiting for %s", cause, wanted)
	}
	return fmt.Errorf("waited %v for %s", c.timeout, wanted)
}

// identify rejects at once what could otherwise only time out, or be gone from the start.
func (c *Cluster) identify(obj client.Object) (gvk schema.GroupVersionKind, key client.ObjectKey, err error) {
	mapping, err := c.testbed().Resolve(obj)
	if err != nil {
		return gvk, key, err
	}
	gvk, key = mapping.GroupVersionKind, client.ObjectKeyFromObject(obj)
	namespaced := mapping.Scope.Name() == meta.RESTScopeNameNamespace
	switch {
	case key.Name == "":
		err = fmt.Errorf("the %s to wait for has no name", gvk.Kind)
	case namespaced && key.Namespace == "":
		err = fmt.Errorf("%s %s needs a namespace", gvk.Kind, key.Name)
	case !namespaced:
		key.Namespace = ""
	}
	return gvk, key, err
}

// follow lists one object and then watches it, until see returns true or the watch ends.
func (c *Cluster) follow(ctx context.Context, gvk schema.GroupVersionKind, key client.ObjectKey, see func(*unstructured.Unstructured) bool) error {
	list := listOf(gvk)
	only := []client.ListOption{client.InNamespace(key.Namespace), client.MatchingFields{"metadata.name": key.Name}}
	if err := c.client.List(ctx, list, only...); err != nil {
		return err
	}
	var live *unstructured.Unstructured
	if len(list.Items) > 0 {
		live = &list.Items[0]
	}
	if see(live) {
		return nil
	}
	from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}}
	events, err := c.client.Watch(ctx, list, append(only, from)...)
	if err != nil {
		return err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		live, _ := event.Object.(*unstructured.Unstructured)
		switch event.Type {
		case watch.Error:
			return fmt.Errorf("the watch failed: %v", event.Object)
		case watch.Bookmark:
			continue
		case watch.Deleted:
			live = nil
		}
		if see(live) {
			return nil
		}
	}
	return errors.New("the watch ended")
}

func listOf(gvk schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	return list
}
