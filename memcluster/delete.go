package memcluster

import (
	"errors"
	"net/http"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	kjson "sigs.k8s.io/json"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
)

func (r *request) readDeleteOptions() (*metav1.DeleteOptions, error) {
	opts := &metav1.DeleteOptions{}
	if len(r.body) == 0 {
		if err := r.readQuery(opts); err != nil {
			return nil, err
		}
	} else if data, err := r.jsonBody(); err != nil {
		return nil, err
	} else if err := kjson.UnmarshalCaseSensitivePreserveInts(data, opts); err != nil {
		return nil, badRequest(err)
	}
	r.dryRun, r.deleteOptions = len(opts.DryRun) > 0, opts
	return opts, invalidOptions("DeleteOptions", metavalidation.ValidateDeleteOptions(opts))
}

func (c *Cluster) serveDelete(r *request) (reply, error) {
	opts, err := r.readDeleteOptions()
	if err != nil {
		return reply{}, err
	}
	if r.kind.resource() == namespaces && c.settings.Plugins.On(memconfig.NamespaceLifecycle) &&
		slices.Contains([]string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}, r.name) {
		return reply{}, apierrors.NewForbidden(namespaces, r.name, errors.New("this namespace may not be deleted"))
	}
	current := c.lookup(r.locate(r.name))
	if current == nil {
		return reply{}, r.notFound()
	}
	if err := c.admitDelete(r, current); err != nil {
		return reply{}, err
	}
	last, gone := c.delete(current, opts)
	code := http.StatusOK
	if orphan := opts.OrphanDependents; !gone && orphan != nil && !*orphan { //nolint:staticcheck // old clients still send it
		code = http.StatusAccepted
	}
	if !gone || r.kind.returnsDeleted {
		obj, err := c.view(r, last)
		if err != nil {
			return reply{}, err
		}
		return reply{code, r.present(obj)}, nil
	}
	return reply{code, &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusSuccess,
		Details:  &metav1.StatusDetails{Name: r.name, Group: r.kind.gvk.Group, Kind: r.kind.plural, UID: last.obj.GetUID()},
	}}, nil
}

func (c *Cluster) serveDeleteCollection(r *request) (reply, error) {
	opts, err := r.readDeleteOptions()
	if err != nil {
		return reply{}, err
	}
	listOpts, err := r.readListOptions()
	if err != nil {
		return reply{}, err
	}
	objects, meta, err := c.list(r, listOpts)
	if err != nil {
		return reply{}, err
	}
	for _, obj := range objects {
		r.name = obj.GetName()
		if current := c.lookup(r.locate(r.name)); current != nil {
			if err := c.admitDelete(r, current); err != nil {
				return reply{}, err
			}
			c.delete(current, opts)
		}
	}
	return reply{http.StatusOK, r.presentList(objects, meta)}, nil
}

func (c *Cluster) admitDelete(r *request, current *record) error {
	if err := r.checkPreconditions(current, r.deleteOptions.Preconditions); err != nil {
		return err
	}
	old, err := c.view(r, current)
	if err != nil {
		return err
	}
	if _, err := c.callWebhooks(r, nil, old); err != nil {
		return err
	}
	if !c.stillCurrent(r, current.location, current) {
		return errStale
	}
	return nil
}

func (r *request) checkPreconditions(current *record, want *metav1.Preconditions) error {
	switch obj := current.obj; {
	case want == nil:
	case want.UID != nil && *want.UID != obj.GetUID():
		return r.conflict("the UID in the precondition (%s) does not match the UID in record (%s)", *want.UID, obj.GetUID())
	case want.ResourceVersion != nil && *want.ResourceVersion != obj.GetResourceVersion():
		return r.conflict("the ResourceVersion in the precondition (%s) does not match the ResourceVersion in record (%s)", *want.ResourceVersion, obj.GetResourceVersion())
	}
	return nil
}

// delete removes an object, or marks it if something keeps it. It returns the object's last state.
func (c *Cluster) delete(current *record, opts *metav1.DeleteOptions) (last *record, gone bool) {
	k, dryRun := c.tables[current.resource].kind.nativeTo(current), len(opts.DryRun) > 0
	obj := k.view(current).DeepCopy()
	kept := markDeleted(k, obj, opts)
	switch {
	case !kept && dryRun:
		return current, true
	case !kept:
		if current.resource == pods && !reflect.DeepEqual(obj.Object, current.obj.Object) {
			current = c.put(k, obj) // watchers see even a Pod that goes at once as terminating first
		}
		c.remove(current)
		return &record{obj: withVersion(current.obj, c.version), writtenAs: current.writtenAs}, true
	case dryRun:
		return &record{obj: obj, writtenAs: k}, false
	case reflect.DeepEqual(obj.Object, current.written.Object):
		return current, false
	}
	return c.put(k, obj), false
}

// markDeleted makes obj a terminating object, and reports whether anything keeps it from going now.
func markDeleted(k *kind, obj *object, opts *metav1.DeleteOptions) (kept bool) {
	first := obj.GetDeletionTimestamp() == nil
	switch resource := k.resource(); {
	case resource == definitions && first:
		markDefinitionDeleted(obj)
		return true
	case resource == namespaces && first:
		obj.SetDeletionTimestamp(new(metav1.Now()))
		setValue(obj, "status.phase", string(corev1.NamespaceTerminating))
		setCollectorFinalizers(k, obj, opts)
		return true
	case resource == namespaces && len(namespaceFinalizers(obj)) > 0:
		return true
	}

	since, grace := time.Now(), int64(0)
	if k.resource() == pods {
		grace = gracePeriod(obj, opts)
	}
	if !first {
		had := int64(0)
		if seconds := obj.GetDeletionGracePeriodSeconds(); seconds != nil {
			had = *seconds
		}
		if had > 0 && (opts.GracePeriodSeconds == nil || grace >= had) {
			return true
		}
		// A later delete can only shorten the wait.
		since, grace = obj.GetDeletionTimestamp().Add(-time.Duration(had)*time.Second), min(grace, had)
	}
	setCollectorFinalizers(k, obj, opts)
	obj.SetDeletionTimestamp(new(metav1.NewTime(since.Add(time.Duration(grace) * time.Second))))
	obj.SetDeletionGracePeriodSeconds(&grace)
	if first && obj.GetGeneration() > 0 {
		obj.SetGeneration(obj.GetGeneration() + 1)
	}
	return grace > 0 || len(obj.GetFinalizers()) > 0
}

// gracePeriod is the time that a Pod's node gets to stop it. A Pod that runs nowhere needs none.
func gracePeriod(obj *object, opts *metav1.DeleteOptions) int64 {
	pod := typedAs[corev1.Pod](obj)
	seconds := int64(corev1.DefaultTerminationGracePeriodSeconds)
	idle := pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	switch {
	case idle && pod.DeletionTimestamp == nil:
		return 0
	case opts.GracePeriodSeconds != nil:
		seconds = *opts.GracePeriodSeconds
	case pod.Spec.TerminationGracePeriodSeconds != nil:
		seconds = *pod.Spec.TerminationGracePeriodSeconds
	}
	if seconds < 0 {
		return 1
	}
	return seconds
}

// setCollectorFinalizers leaves on obj the finalizer, if any, that tells the collector the propagation policy.
func setCollectorFinalizers(k *kind, obj *object, opts *metav1.DeleteOptions) {
	had := obj.GetFinalizers()
	finalizers := slices.DeleteFunc(slices.Clone(had), func(name string) bool {
		return name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
	})
	switch propagation(k, had, opts) {
	case metav1.DeletePropagationOrphan:
		finalizers = append(finalizers, metav1.FinalizerOrphanDependents)
	case metav1.DeletePropagationForeground:
		finalizers = append(finalizers, metav1.FinalizerDeleteDependents)
	}
	if !sets.New(had...).Equal(sets.New(finalizers...)) {
		setFinalizers(obj, finalizers)
	}
}

func propagation(k *kind, finalizers []string, opts *metav1.DeleteOptions) metav1.DeletionPropagation {
	switch orphan := opts.OrphanDependents; { //nolint:staticcheck // old clients still send it
	case k.uncollected, orphan != nil && !*orphan:
		return metav1.DeletePropagationBackground
	case orphan != nil:
		return metav1.DeletePropagationOrphan
	case opts.PropagationPolicy != nil:
		return *opts.PropagationPolicy
	case slices.Contains(finalizers, metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	case slices.Contains(finalizers, metav1.FinalizerOrphanDependents), k.orphans:
		return metav1.DeletePropagationOrphan
	}
	return metav1.DeletePropagationBackground
}

// setFinalizers omits an empty list, as encoding an ObjectMeta does.
func setFinalizers(obj *object, finalizers []string) {
	if len(finalizers) == 0 {
		finalizers = nil
	}
	obj.SetFinalizers(finalizers)
}
