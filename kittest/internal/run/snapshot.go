package run

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

func (r *run) snapshot(step int, objects []unstructured.Unstructured, p *Phase) compare.Snapshot {
	state := compare.Snapshot{}
	since := 0 // the operator's start is not judged, so what it made then counts for step 1
	if step > 1 {
		since = r.phases[step-1].End
	}
	for i := range objects {
		obj := &objects[i]
		if r.outOfSight(step, obj, p) || (r.trial.Ignore != nil && r.trial.Ignore(obj)) {
			continue
		}
		key := r.names.key(obj, objects)
		if r.Clean == nil {
			namespace, name := r.names.place(obj, objects)
			r.namesUsed.Insert(namespace, name)
			if !p.bounded && replaceable(obj, objects) && r.made(obj, since) && !slices.Contains(p.Made, key) {
				p.Made = append(p.Made, key)
			}
		}
		state.Add(key, r.normalized(obj))
	}
	slices.Sort(p.Made)
	return state
}

func (r *run) normalized(obj *unstructured.Unstructured) *unstructured.Unstructured {
	if r.Workloads && obj.GetKind() == "Deployment" {
		// Its revision tells how many edits it took to get there.
		obj = obj.DeepCopy()
		unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", "deployment.kubernetes.io/revision")
	}
	if r.trial.Normalize != nil {
		obj = obj.DeepCopy()
		r.trial.Normalize(obj)
	}
	return obj
}

// outOfSight reports whether the clean run may have had obj too, in a place where it did not look.
func (r *run) outOfSight(step int, obj *unstructured.Unstructured, p *Phase) bool {
	if r.Clean == nil || len(p.places) == len(r.Clean[step].places) {
		return false
	}
	mapping, err := r.cluster.Resolve(obj)
	return err == nil && !r.made(obj, 0) && !slices.ContainsFunc(r.Clean[step].places, func(place wire.Place) bool {
		return place.Resource.GroupResource() == mapping.Resource.GroupResource() && place.Namespace == obj.GetNamespace()
	})
}

// made reports whether the operator created obj, by a request from that index on.
func (r *run) made(obj *unstructured.Unstructured, since int) bool {
	mapping, err := r.cluster.Resolve(obj)
	return err == nil && slices.ContainsFunc(r.cluster.Tap.Requests(since), func(req wire.Request) bool {
		return testbed.CreatedAnObject(req) && req.Group == mapping.Resource.Group && req.Resource == mapping.Resource.Resource &&
			req.Namespace == obj.GetNamespace() && (req.Name == obj.GetName() || (req.Name == "" && strings.HasPrefix(obj.GetName(), req.GenerateName())))
	})
}

// replaceable reports whether an operator owes it to make obj again. It need not
// repeat finished work, and cannot bring back what a namespace or a CRD takes along.
func replaceable(obj *unstructured.Unstructured, all []unstructured.Unstructured) bool {
	switch obj.GroupVersionKind().GroupKind().String() {
	case "Namespace", "CustomResourceDefinition.apiextensions.k8s.io":
		return false
	}
	ownerHasFinished := slices.ContainsFunc(all, func(owner unstructured.Unstructured) bool {
		return metav1.IsControlledBy(obj, &owner) && finished(&owner)
	})
	return obj.GetDeletionTimestamp() == nil && !finished(obj) && !ownerHasFinished
}

// finished goes by the words in which Jobs, Pods and the kinds that are modelled on them say so.
func finished(obj *unstructured.Unstructured) bool {
	ends := []any{"Complete", "Completed", "Succeeded", "Finished"}
	phase, _, _ := unstructured.NestedString(obj.Object, "status", "phase")
	conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	return slices.Contains(ends, any(phase)) || slices.ContainsFunc(conditions, func(condition any) bool {
		fields, _ := condition.(map[string]any)
		return fields["status"] == "True" && slices.Contains(ends, fields["type"])
	})
}
