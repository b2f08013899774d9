package memcluster

import (
	"maps"
	"reflect"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// outline decodes a CRD without its schemas, which are most of its size.
func outline(obj *object) *apiextensionsv1.CustomResourceDefinition {
	content := maps.Clone(obj.Object)
	spec, _ := content["spec"].(map[string]any)
	if versions, ok := spec["versions"].([]any); ok {
		spec, versions = maps.Clone(spec), slices.Clone(versions)
		for i := range versions {
			version, _ := versions[i].(map[string]any)
			version = maps.Clone(version)
			delete(version, "schema")
			versions[i] = version
		}
		spec["versions"], content["spec"] = versions, spec
	}
	return typedAs[apiextensionsv1.CustomResourceDefinition](&object{Object: content})
}

func definitionOf(resource schema.GroupResource) location {
	return location{resource: definitions, name: resource.String()}
}

func (c *Cluster) validateDefinition(obj *object) error {
	crd := outline(obj)
	_, errs := compile(obj)
	if crd.Name != crd.Spec.Names.Plural+"."+crd.Spec.Group {
		errs = append(errs, field.Invalid(fieldPath("metadata.name"), crd.Name, `must be spec.names.plural+"."+spec.group`))
	}
	if state, reason := apihelpers.GetAPIApprovalState(crd.Annotations); apihelpers.IsProtectedCommunityGroup(crd.Spec.Group) &&
		(state == apihelpers.APIApprovalMissing || state == apihelpers.APIApprovalInvalid) {
		errs = append(errs, field.Required(fieldPath("metadata.annotations").Key(apiextensionsv1.KubeAPIApprovedAnnotation), reason))
	}
	for i, stored := range crd.Status.StoredVersions {
		if !slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == stored }) {
			errs = append(errs, field.Invalid(fieldPath("status.storedVersions").Index(i), stored, "must appear in spec.versions"))
		}
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(apiextensionsv1.Kind("CustomResourceDefinition"), crd.Name, errs)
	}
	if crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter && len(crd.Status.StoredVersions) > 1 && c.webhooks == nil {
		return unsupported("conversion webhooks without Options.Webhooks, and a second stored version would need them")
	}
	for _, k := range c.kinds {
		samePlural, sameKind := k.plural == crd.Spec.Names.Plural, k.gvk.Kind == crd.Spec.Names.Kind
		if k.gvk.Group == crd.Spec.Group && (sameKind && !samePlural || samePlural && k.custom == nil) {
			return unsupported("a CRD whose names clash with those of %s", k.resource())
		}
	}
	return nil
}

func recordStoredVersion(obj *object) {
	crd := outline(obj)
	if version, err := apihelpers.GetCRDStorageVersion(crd); err == nil && !apihelpers.IsStoredVersion(crd, version) {
		crd.Status.StoredVersions = append(crd.Status.StoredVersions, version)
		obj.Object["status"] = untyped(&crd.Status)
	}
}

func markDefinitionDeleted(obj *object) {
	crd := outline(obj)
	if !apihelpers.CRDHasFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer) {
		obj.SetFinalizers(append(crd.Finalizers, apiextensionsv1.CustomResourceCleanupFinalizer))
	}
	obj.SetDeletionTimestamp(new(metav1.Now()))
	setTrue(crd, apiextensionsv1.Terminating, "InstanceDeletionPending", "its objects are being deleted")
	obj.Object["status"] = untyped(&crd.Status)
}

func setTrue(crd *apiextensionsv1.CustomResourceDefinition, condition apiextensionsv1.CustomResourceDefinitionConditionType, reason, message string) {
	apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{Type: condition, Status: apiextensionsv1.ConditionTrue, Reason: reason, Message: message})
}

// syncDefinition serves what the named CRD defines, or deletes its objects, or forgets it.
func (c *Cluster) syncDefinition(name string) {
	resource := schema.ParseGroupResource(name)
	t := c.tables[resource]
	if t != nil && t.kind.custom == nil {
		return
	}
	current := c.lookup(definitionOf(resource))
	if current == nil {
		if t != nil {
			// Objects are left only if the CRD's finalizer was forced off.
			c.withdraw(resource)
			for _, rec := range t.at(c.version, "") {
				c.remove(rec)
			}
			delete(c.tables, resource)
		}
		return
	}
	if t == nil || t.definition != current {
		c.establish(resource, current)
	}
	if !current.waitsFor(apiextensionsv1.CustomResourceCleanupFinalizer) {
		return
	}
	if t = c.tables[resource]; !t.emptied {
		t.emptied = true
		c.deleteAll(t, "")
	}
	if len(t.records) == 0 {
		// The collector must see the objects go while it can still resolve their kind.
		if slices.ContainsFunc(c.unsettled, func(ch change) bool { return ch.resource == resource && ch.after == nil }) {
			return
		}
		c.dropFinalizer(current.location, serverManager, apiextensionsv1.CustomResourceCleanupFinalizer)
	}
}

func (c *Cluster) establish(resource schema.GroupResource, definition *record) {
	if t := c.tables[resource]; t == nil || differs(t.definition.obj, definition.obj, "spec") {
		kinds, _ := compile(definition.obj) // it was validated before it was stored
		c.withdraw(resource)
		for _, k := range kinds {
			c.serve(k)
		}
		c.collectDependentsOf(kinds[0].gvk.GroupKind())
	}
	crd := outline(definition.obj)
	if !reflect.DeepEqual(crd.Status.AcceptedNames, crd.Spec.Names) || !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
		crd.Status.AcceptedNames = crd.Spec.Names
		setTrue(crd, apiextensionsv1.NamesAccepted, "NoConflicts", "no conflicts found")
		setTrue(crd, apiextensionsv1.Established, "InitialNamesAccepted", "the initial names have been accepted")
		c.edit(definition.location, serverManager, "status", func(obj *object) { obj.Object["status"] = untyped(&crd.Status) })
	}
	c.tables[resource].definition = c.lookup(definition.location)
}

// withdraw stops serving a resource. Its watches end, so that clients start them again on the new schema.
func (c *Cluster) withdraw(resource schema.GroupResource) {
	maps.DeleteFunc(c.kinds, func(gvr schema.GroupVersionResource, _ *kind) bool { return gvr.GroupResource() == resource })
	for w := range c.watchers {
		if w.request.kind.resource() == resource {
			c.endWatch(w)
		}
	}
}
