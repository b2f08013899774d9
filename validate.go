package ctrlkit

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/nils"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// check adds to found everything that is wrong with r and c, and resolves T's kind.
func (c Config[T]) check(found *problems, r Reconciler[T], scheme *runtime.Scheme) kind[T] {
	if nils.Is(r) {
		found.add("Reconciler", "is nil: pass one, such as ctrlkit.Funcs")
	}
	if c.Name != "" && (len(validation.IsQualifiedName(c.Name)) > 0 || strings.Contains(c.Name, "/")) {
		found.add("Name", "%q cannot name the source of events: use at most 63 letters, digits, '-', '_' and '.'", c.Name)
	}
	c.checkFinalizers(found)
	c.checkNumbers(found)
	for i, watch := range c.Watches {
		if err := watch.check(scheme); err != nil {
			found.add(fmt.Sprintf("Watches[%d]", i), "%w", err)
		}
	}
	if c.Condition != "" && len(validation.IsQualifiedName(c.Condition)) > 0 {
		found.add("Condition", "%q is not a condition type: use a word such as \"Ready\"", c.Condition)
	}

	k := kind[T]{goType: reflect.TypeFor[T]()}
	var example client.Object = c.Object
	if !nils.Is(c.Object) {
		k.goType = reflect.TypeOf(c.Object)
	}
	if k.goType.Kind() != reflect.Pointer {
		found.add("T", "%s is not a pointer to an object: use a type such as *corev1.ConfigMap", k.goType)
		return k
	}
	if nils.Is(c.Object) {
		example = k.new()
	}
	var err error
	if k.GroupVersionKind, err = kindOf(example, scheme); err != nil {
		field := "Scheme"
		if carriesKind(example) {
			field = "Object"
		}
		found.add(field, "%w", err)
	}
	if c.Condition != "" && !status.HoldsConditions(example) {
		found.add("Condition", "%T has no status.conditions: give its status a []metav1.Condition, or leave Condition empty", example)
	}
	return k
}

func (c Config[T]) checkFinalizers(found *problems) {
	if c.Finalizer != "" {
		if !strings.Contains(c.Finalizer, "/") {
			found.add("Finalizer", "%q has no domain: use a name such as \"example.com/cleanup\", and keep one that is in use in FormerFinalizers", c.Finalizer)
		} else if reasons := validation.IsQualifiedName(c.Finalizer); len(reasons) > 0 {
			found.add("Finalizer", "%q is not a name such as \"example.com/cleanup\": %s", c.Finalizer, reasons[0])
		}
	}
	for _, former := range c.FormerFinalizers {
		switch former {
		case "":
			found.add("FormerFinalizers", "has an empty name: remove it")
		case c.Finalizer:
			found.add("FormerFinalizers", "%q is the current Finalizer: list earlier names only", former)
		case metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents:
			found.add("FormerFinalizers", "%q belongs to the garbage collector: remove it", former)
		}
	}
}

func (c Config[T]) checkNumbers(found *problems) {
	if c.Workers < 0 {
		found.add("Workers", "%d is negative: use 0 for the default", c.Workers)
	}
	for _, d := range []struct {
		field string
		value time.Duration
	}{
		{"Timeout", c.Timeout}, {"Debounce", c.Debounce}, {"ShutdownGrace", c.ShutdownGrace},
		{"Backoff.Min", c.Backoff.Min}, {"Backoff.Max", c.Backoff.Max},
	} {
		if d.value < 0 {
			found.add(d.field, "%s is negative: use 0 for the default", d.value)
		}
	}
	if c.Backoff.Max > 0 && c.Backoff.Min > c.Backoff.Max {
		found.add("Backoff", "Min (%s) is above Max (%s): lower Min or raise Max", c.Backoff.Min, c.Backoff.Max)
	}
}

// checkScope is check for the fields that only Start and Run take.
func (c Config[T]) checkScope(found *problems) {
	for _, namespace := range c.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			found.add("Namespaces", "%q is not a namespace name: correct it, or leave the list empty for all", namespace)
		}
	}
	if c.Selector != nil {
		if _, selects := c.Selector.Requirements(); !selects {
			found.add("Selector", "selects nothing: leave it nil for everything")
		}
	}
}

// refuseScope is checkScope for Register.
func (c Config[T]) refuseScope(found *problems) {
	for _, f := range []struct {
		field   string
		set     bool
		instead string
	}{
		{"Scheme", c.Scheme != nil, "set manager.Options.Scheme"},
		{"Namespaces", len(c.Namespaces) > 0, "set manager.Options.Cache.DefaultNamespaces"},
		{"Selector", c.Selector != nil, "set a Label in manager.Options.Cache.ByObject, and a LeaderElectionID per shard"},
		{"Manager", c.Manager != nil, "pass those options to manager.New"},
		{"Setup", c.Setup != nil, "call it with the manager yourself"},
	} {
		if f.set {
			found.add(f.field, "is for Start and Run: with Register, %s", f.instead)
		}
	}
}

// kindOf is the kind of obj, with an error that names the fix.
func kindOf(obj client.Object, scheme *runtime.Scheme) (schema.GroupVersionKind, error) {
	if carriesKind(obj) {
		gvk := obj.GetObjectKind().GroupVersionKind()
		if gvk.Kind == "" || gvk.Version == "" {
			return gvk, fmt.Errorf("the %T has no kind: give one whose apiVersion and kind are set", obj)
		}
		return gvk, nil
	}
	gvk, err := apiutil.GVKForObject(obj, scheme)
	if runtime.IsNotRegisteredError(err) {
		err = fmt.Errorf("%T is not in the scheme: add it with its package's AddToScheme", obj)
	}
	return gvk, err
}
