package run

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// A census follows objects by their UIDs, to tell how many have been made and deleted under each name.
type census struct {
	mu         sync.Mutex
	objects    map[types.UID]*resident
	namespaces []unstructured.Unstructured // all that there have been, which name what was in them
	orphans    []orphan                    // since the last count
}

type resident struct {
	obj           *unstructured.Unstructured // until it has a key
	key           string                     // empty if the trial ignores it
	made, deleted bool                       // by the operator
	settled       bool                       // it was there at the end of a step
	holdsData     bool
}

// An orphan is an object that the operator made for an owner that had gone. The collector deletes it at once.
type orphan struct {
	obj   *unstructured.Unstructured
	owner metav1.OwnerReference
}

// resident is called under the lock.
func (c *census) resident(obj *unstructured.Unstructured) *resident {
	if c.objects == nil {
		c.objects = map[types.UID]*resident{}
	}
	if c.objects[obj.GetUID()] == nil {
		c.objects[obj.GetUID()] = &resident{obj: obj, holdsData: holdsData(obj)}
		if obj.GetKind() == "Namespace" {
			c.namespaces = append(c.namespaces, *obj)
		}
	}
	return c.objects[obj.GetUID()]
}

func holdsData(obj *unstructured.Unstructured) bool {
	return slices.Contains([]string{"PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition.apiextensions.k8s.io"},
		obj.GroupVersionKind().GroupKind().String())
}

// relay takes the operator's requests to the server.
func (r *run) relay(request wire.Request, req *http.Request, send wire.Send) (*http.Response, error) {
	if !request.Mutates() {
		if server := r.laggard.Load(); server != nil && server.resource == request.Resource {
			return server.answer(request, req, send)
		}
		return send(req)
	}
	req = req.WithContext(context.WithValue(req.Context(), byOperator{}, true))
	switch {
	case !request.IsWrite() || request.DryRun:
	case request.Subresource == "eviction":
		return r.countDeletes(url.URL{Path: path.Dir(req.URL.Path)}, req, send)
	case request.Subresource != "":
	case req.Method == http.MethodDelete:
		return r.countDeletes(*req.URL, req, send)
	default:
		return r.countCreate(req, send)
	}
	return send(req)
}

// countDeletes reads what is about to be deleted, since the answer does not tell whether it was terminating already.
func (r *run) countDeletes(target url.URL, req *http.Request, send wire.Send) (*http.Response, error) {
	get := r.cluster.Raw.Get().AbsPath(target.Path).SetHeader("Accept", "application/json")
	for _, selector := range []string{"labelSelector", "fieldSelector"} {
		if value := target.Query().Get(selector); value != "" {
			get = get.Param(selector, value)
		}
	}
	before, readErr := get.DoRaw(r.ctx)
	resp, err := send(req)
	if err != nil || readErr != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return resp, err
	}
	r.census.mu.Lock()
	defer r.census.mu.Unlock()
	for _, obj := range decodeObjects(before) {
		if obj.GetDeletionTimestamp() == nil {
			r.census.resident(&obj).deleted = true
		}
	}
	return resp, nil
}

func (r *run) countCreate(req *http.Request, send wire.Send) (*http.Response, error) {
	resp, err := send(req)
	if err != nil || resp.StatusCode != http.StatusCreated {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	for _, obj := range decodeObjects(body) {
		orphaned := r.orphaned(&obj)
		r.census.mu.Lock()
		if orphaned {
			r.census.orphans = append(r.census.orphans, orphan{obj: &obj, owner: obj.GetOwnerReferences()[0]})
		} else {
			r.census.resident(&obj).made = true
		}
		r.census.mu.Unlock()
	}
	return resp, nil
}

// decodeObjects reads an object or a list. The in-memory cluster always answers in JSON.
func decodeObjects(data []byte) []unstructured.Unstructured {
	switch decoded, _, _ := unstructured.UnstructuredJSONScheme.Decode(data, nil, nil); decoded := decoded.(type) {
	case *unstructured.Unstructured:
		return []unstructured.Unstructured{*decoded}
	case *unstructured.UnstructuredList:
		return decoded.Items
	}
	return nil
}

// orphaned reports whether obj has owners, and all of them have gone.
func (r *run) orphaned(obj *unstructured.Unstructured) bool {
	owners := obj.GetOwnerReferences()
	return len(owners) > 0 && !slices.ContainsFunc(owners, func(ref metav1.OwnerReference) bool {
		owner := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}}
		err := r.cluster.Client.Get(r.ctx, client.ObjectKey{Namespace: obj.GetNamespace(), Name: ref.Name}, owner)
		return !apierrors.IsNotFound(err) && (err != nil || owner.UID == ref.UID)
	})
}

// churn counts up to the end of a step, at which these objects exist.
func (r *run) churn(objects []unstructured.Unstructured) compare.Churn {
	c := &r.census
	c.mu.Lock()
	defer c.mu.Unlock()
	alive := sets.New[types.UID]()
	for i := range objects {
		if c.resident(&objects[i]).settled = true; objects[i].GetDeletionTimestamp() == nil {
			alive.Insert(objects[i].GetUID())
		}
	}
	churn := compare.Churn{}
	for uid, o := range c.objects {
		if o.obj != nil && !r.ignores(o.obj) {
			o.key = r.names.key(o.obj, c.namespaces)
		}
		if o.obj = nil; o.key == "" {
			continue
		}
		t := churn[o.key]
		if t.HoldsData = o.holdsData; o.made {
			t.Made++
		}
		if o.deleted {
			t.Deleted++
		}
		if !alive.Has(uid) {
			t.Gone++
		}
		churn[o.key] = t
	}
	return churn
}

// orphans describes what the operator has made in this step for an owner that has gone, if the user
// deleted something from a cluster at rest. In any other case, a pass may have begun before the deletion.
func (r *run) orphans(deletedAtRest bool) (found []string) {
	c := &r.census
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, o := range c.orphans {
		if owner := c.objects[o.owner.UID]; deletedAtRest && owner != nil && owner.settled && !owner.deleted && !r.ignores(o.obj) {
			found = append(found, r.names.key(o.obj, c.namespaces))
		}
	}
	c.orphans = nil
	slices.Sort(found)
	return slices.Compact(found)
}
