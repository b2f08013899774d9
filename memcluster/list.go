package memcluster

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	listvalidation "k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (c *Cluster) serveGet(r *request) (reply, error) {
	if _, err := c.reached(r.query.Get("resourceVersion")); err != nil {
		return reply{}, err
	}
	current := c.lookup(r.locate(r.name))
	if current == nil {
		return reply{}, r.notFound()
	}
	obj, err := c.view(r, current)
	if err != nil {
		return reply{}, err
	}
	return reply{http.StatusOK, r.present(obj)}, nil
}

func (c *Cluster) serveList(r *request) (reply, error) {
	opts, err := r.readListOptions()
	if err != nil {
		return reply{}, err
	}
	if opts.Watch {
		w, err := c.watch(r, opts)
		return reply{http.StatusOK, w}, err
	}
	objects, meta, err := c.list(r, opts)
	if err != nil {
		return reply{}, err
	}
	return reply{http.StatusOK, r.presentList(objects, meta)}, nil
}

func (r *request) readListOptions() (*internalversion.ListOptions, error) {
	opts := &internalversion.ListOptions{}
	if err := r.readQuery(opts); err != nil {
		return nil, err
	}
	if err := invalidOptions("ListOptions", listvalidation.ValidateListOptions(opts, true)); err != nil {
		return nil, err
	}
	if r.query.Has("shardSelector") {
		return nil, unsupported("shardSelector")
	}
	if opts.LabelSelector == nil {
		opts.LabelSelector = labels.Everything()
	}
	if opts.FieldSelector == nil {
		opts.FieldSelector = fields.Everything()
	}
	for _, term := range opts.FieldSelector.Requirements() {
		if _, ok := r.kind.selectable[term.Field]; !ok && term.Field != "metadata.name" && term.Field != "metadata.namespace" {
			return nil, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return opts, nil
}

// selects reports whether the selectors match obj, which is in the request's version.
func (r *request) selects(opts *internalversion.ListOptions, obj *object) bool {
	if !opts.LabelSelector.Empty() && !opts.LabelSelector.Matches(labels.Set(obj.GetLabels())) {
		return false
	}
	if opts.FieldSelector.Empty() {
		return true
	}
	set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
	for label, path := range r.kind.selectable {
		if value := valueAt(obj, path); value != nil {
			set[label] = fmt.Sprint(value)
		} else if r.kind.custom == nil {
			set[label] = omittedFields[label]
		}
	}
	if r.kind.selectable["source"] != "" && set["source"] == "" {
		set["source"] = set["reportingComponent"] // an Event from the newer API has no source
	}
	return opts.FieldSelector.Matches(set)
}

// omittedFields has the values that selectors see for built-in fields that are absent and no strings.
var omittedFields = map[string]string{"spec.unschedulable": "false", "spec.hostNetwork": "false", "status.successful": "0", "status.replicas": "0"}

func parseVersion(text string) (uint64, error) {
	if text == "" {
		return 0, nil
	}
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", field.ErrorList{field.Invalid(field.NewPath("resourceVersion"), text, "must be a number")})
	}
	return version, nil
}

// reached parses a resource version and checks that it is not in the future.
func (c *Cluster) reached(text string) (uint64, error) {
	version, err := parseVersion(text)
	if err != nil || version <= c.version {
		return version, err
	}
	tooLarge := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", version, c.version), 1)
	tooLarge.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
	return 0, tooLarge
}

func expired(version, oldest uint64) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", version, oldest))
}

// list returns one page. All pages of a list show the cluster as it was at the first.
func (c *Cluster) list(r *request, opts *internalversion.ListOptions) ([]*object, metav1.ListMeta, error) {
	version, after, err := c.listStart(opts)
	if err != nil {
		return nil, metav1.ListMeta{}, err
	}
	t := c.tables[r.kind.stored.resource()]
	if version < t.oldest {
		return nil, metav1.ListMeta{}, expired(version, t.oldest)
	}
	objects, err := c.viewAll(r, slices.DeleteFunc(t.at(version, r.namespace), func(rec *record) bool { return rec.key() <= after }))
	if err != nil {
		return nil, metav1.ListMeta{}, err
	}
	objects = slices.DeleteFunc(objects, func(obj *object) bool { return !r.selects(opts, obj) })
	meta := metav1.ListMeta{ResourceVersion: formatVersion(version)}
	// At version 0 a real server answers from its cache, whole.
	if remaining := int64(len(objects)) - opts.Limit; opts.Limit > 0 && remaining > 0 && opts.ResourceVersion != "0" {
		objects = objects[:opts.Limit]
		last := location{namespace: objects[opts.Limit-1].GetNamespace(), name: objects[opts.Limit-1].GetName()}
		meta.Continue = base64.RawURLEncoding.EncodeToString([]byte(meta.ResourceVersion + " " + last.key()))
		if opts.LabelSelector.Empty() && opts.FieldSelector.Empty() {
			meta.RemainingItemCount = &remaining
		}
	}
	return objects, meta, nil
}

// listStart returns the version that a list shows and the key after which it starts.
func (c *Cluster) listStart(opts *internalversion.ListOptions) (version uint64, after string, err error) {
	if opts.Continue != "" {
		if opts.ResourceVersion != "" && opts.ResourceVersion != "0" {
			return 0, "", apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
		}
		token, err := base64.RawURLEncoding.DecodeString(opts.Continue)
		text, after, found := strings.Cut(string(token), " ")
		version, versionErr := c.reached(text)
		if err != nil || !found || versionErr != nil {
			return 0, "", apierrors.NewBadRequest("invalid continue token")
		}
		return version, after, nil
	}
	if version, err = c.reached(opts.ResourceVersion); err != nil {
		return 0, "", err
	}
	exact := opts.ResourceVersionMatch == metav1.ResourceVersionMatchExact || opts.ResourceVersionMatch == "" && opts.Limit > 0
	if version == 0 || !exact {
		version = c.version
	}
	return version, "", nil
}

func (r *request) presentList(objects []*object, meta metav1.ListMeta) any {
	if r.asTable {
		return r.table(objects, meta)
	}
	items := make([]any, len(objects))
	for i, obj := range objects {
		items[i] = r.present(obj)
		if r.kind.custom == nil && !r.metadataOnly {
			// Items of built-in kinds come without their type, which code under test must not count on.
			item := maps.Clone(obj.Object)
			delete(item, "apiVersion")
			delete(item, "kind")
			items[i] = item
		}
	}
	list := map[string]any{"apiVersion": r.kind.gvk.GroupVersion().String(), "kind": r.kind.listKind, "metadata": meta, "items": items}
	if r.metadataOnly {
		list["apiVersion"], list["kind"] = metav1.SchemeGroupVersion.String(), "PartialObjectMetadataList"
	}
	return list
}
