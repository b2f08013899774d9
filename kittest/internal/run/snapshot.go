package run

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// takeStock adds to p what a step has led to.
func (r *run) takeStock(step int, objects []unstructured.Unstructured, deletedAtRest bool, p *Phase) error {
	p.State = r.snapshot(step, objects, p)
	p.State.Follow(r.latest)
	p.Orphans = r.orphans(deletedAtRest)
	if p.Churn = r.churn(objects); !p.Bounded {
		p.Failing = r.failing(step, objects)
	}
	if err := r.markReused(p.Churn, objects); err != nil {
		return err
	}
	r.latest, r.latestAt = p.State, time.Now()
	if r.trial.Check != nil && !r.script.Unchecked {
		p.CheckErr = r.call(&user{}, r.trial.Check)
	}
	return nil
}

func (r *run) snapshot(step int, objects []unstructured.Unstructured, p *Phase) compare.Snapshot {
	state := compare.Snapshot{}
	since := 0 // the operator's start is not judged, so what it made then counts for step 1
	if step > 1 {
		since = r.phases[step-1].End
	}
	for i := range objects {
		obj := &objects[i]
		if r.outOfSight(step, obj, p) || r.ignores(obj) {
			continue
		}
		key := r.names.key(obj, objects)
		if r.Clean == nil {
			namespace, name := r.names.place(obj, objects)
			r.namesUsed.Insert(namespace, name)
			if !obj.GetCreationTimestamp().After(r.begunAt) && !r.made(obj, 0) {
				p.Standard = append(p.Standard, key)
			}
			if !p.Bounded && replaceable(obj, objects) && r.made(obj, since) && !r.inUse(obj) && !slices.Contains(p.Made, key) {
				p.Made = append(p.Made, key)
			}
		}
		var events [][]byte
		if mapping, err := r.cluster.Resolve(obj); err == nil {
			events = r.history.of(mapping.Resource.Resource)
			if _, own := p.Changes[mapping.Resource.Resource]; own && !r.made(obj, 0) {
				p.Own = append(p.Own, key)
			}
		}
		uid := obj.GetUID()
		state.Add(key, r.normalized(obj), func(conditionType string) bool { return wasTrue(events, uid, conditionType) })
	}
	slices.Sort(p.Made)
	return state
}

func (r *run) ignores(obj *unstructured.Unstructured) bool {
	return (r.Workloads && isRevision(obj)) || (r.trial.Ignore != nil && r.trial.Ignore(obj))
}

// isRevision reports whether obj is a workload's record of its edits, which a fault rightly changes.
func isRevision(obj *unstructured.Unstructured) bool {
	owner := metav1.GetControllerOfNoCopy(obj)
	return (obj.GetKind() == "ControllerRevision" || obj.GetKind() == "ReplicaSet") && owner != nil && owner.APIVersion == "apps/v1"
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
