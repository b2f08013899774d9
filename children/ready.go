package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

const waitsForTurn = " waits for its turn to be changed"

var (
	jobKind         = schema.GroupKind{Group: "batch", Kind: "Job"}
	podKind         = schema.GroupKind{Kind: "Pod"}
	serviceKind     = schema.GroupKind{Kind: "Service"}
	statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
)

func (r *run) readiness(ctx context.Context, wants []want) (ctrlkit.Action, error) {
	waiting, byDefault := r.waiting, false
	failed := map[childKey]error{}
	for _, w := range wants {
		live := r.inventory.live[w.key]
		switch {
		case r.inventory.failed[w.key] != nil:
		case waiting[w.key] != "" && (live == nil || w.unserved):
		case live == nil:
			waiting[w.key] = w.key.String() + " does not exist yet"
		case live.GetDeletionTimestamp() != nil:
			waiting[w.key] = leaving(w.key, live)
		default:
			if ready, why, err := r.isReady(ctx, w, live); err != nil {
				failed[w.key] = fmt.Errorf("%s has failed: %w", w.key, err)
			} else if !ready {
				waiting[w.key] = strings.TrimSuffix(w.key.String()+" is not ready: "+why, ": ")
				byDefault = byDefault || w.kind.Ready == nil
			}
		}
	}
	// The child that holds a rollout up comes before those that wait for it.
	var waits, queued []string
	for _, key := range sortedKeys(waiting) {
		if strings.HasSuffix(waiting[key], waitsForTurn) {
			queued = append(queued, waiting[key])
		} else {
			waits = append(waits, waiting[key])
		}
	}
	r.inventory.waitsOn(append(sortedKeys(failed), sortedKeys(waiting)...))
	action := waitFor(append(waits, queued...))
	if message, _ := action.Pending(); byDefault {
		action = action.WithMessage(message + " (Kind.Ready overrides what counts as ready)")
	}
	return action, joinByKey(failed)
}

func (r *run) isReady(ctx context.Context, w want, live *unstructured.Unstructured) (ready bool, why string, err error) {
	status, _ := live.Object["status"].(map[string]any)
	if behind(status, live) {
		return false, "its status is of an earlier generation", nil
	}
	switch {
	case w.kind.Ready != nil:
		decoded, err := w.kind.decode(w.key, live)
		if err != nil {
			return false, "", err
		}
		ready, err = w.kind.Ready(decoded)
		return ready, "", err
	case w.key.kind == podKind && status["phase"] == "Failed":
		// To kstatus a Pod that has ended is current, however it ended.
		return false, "", errors.New("its phase is Failed")
	case w.key.kind == jobKind:
		// To kstatus a Job that has started is current.
		if failure := condition(status, "Failed"); failure["status"] == "True" {
			return false, "", errors.New(describe(failure))
		}
		return condition(status, "Complete")["status"] == "True", "waiting for it to complete", nil
	case behind(condition(status, "Ready"), live):
		return false, "its condition Ready is of an earlier generation", nil
	}
	if awaited := cmp.Or(awaitedOfBuiltIn(w.key.kind, live, status), r.awaitedOfCustom(ctx, w.kind, live, status)); awaited != "" {
		return false, awaited, nil
	}
	result, err := kstatus.Compute(live)
	switch {
	case err != nil:
		return false, "", errors.New("its status has an unusual shape, so set Kind.Ready: " + errkit.BlankQuotes(err.Error()))
	case result.Status == kstatus.FailedStatus:
		return false, "", errors.New(unquoted(result.Message, status))
	}
	return result.Status == kstatus.CurrentStatus, unquoted(result.Message, status), nil
}

// awaitedOfBuiltIn says what a child lacks that kstatus would call current.
func awaitedOfBuiltIn(kind schema.GroupKind, live *unstructured.Unstructured, status map[string]any) string {
	spec, _ := live.Object["spec"].(map[string]any)
	switch kind {
	case podKind:
		if status["phase"] == "Succeeded" && spec["restartPolicy"] == "Always" {
			return "it has ended, though it is meant to keep running"
		}
	case serviceKind:
		addresses, _, _ := unstructured.NestedFieldNoCopy(status, "loadBalancer", "ingress")
		if listed, _ := addresses.([]any); spec["type"] == "LoadBalancer" && len(listed) == 0 {
			return "waiting for the load balancer's address"
		}
	case statefulSetKind:
		strategy, _, _ := unstructured.NestedString(spec, "updateStrategy", "type")
		desired, _ := spec["replicas"].(int64)
		if ready, _ := status["readyReplicas"].(int64); strategy == "OnDelete" && ready < desired {
			return fmt.Sprintf("Ready: %d/%d", ready, desired)
		}
	}
	return ""
}

// awaitedOfCustom is the same for a custom resource, which kstatus calls current until it says otherwise.
func (r *run) awaitedOfCustom(ctx context.Context, k *kind, live *unstructured.Unstructured, status map[string]any) string {
	if clientgoscheme.Scheme.IsGroupRegistered(k.gvk.Group) || k.gvk.GroupKind() == apply.CRD {
		return ""
	}
	if available := condition(status, "Available"); available != nil && available["status"] != "True" && condition(status, "Ready") == nil {
		return describe(available)
	}
	if len(status) > 0 {
		return ""
	}
	hasConditions, err := r.inventory.hasConditions(ctx, k)
	if err != nil {
		// The schema of a new CRD is published a moment after its kind is served.
		if time.Since(live.GetCreationTimestamp().Time) < time.Minute {
			r.retry = ctrlkit.Merge(r.retry, ctrlkit.RequeueAfter(time.Second))
		}
		return "it has no status, and whether it will get one is unknown: " + err.Error()
	}
	if hasConditions {
		return "waiting for its controller to give it a status"
	}
	return ""
}

// unquoted names the condition whose message kstatus has passed on. That message
// may quote anything, and would reach the parent's status, spans, logs and events.
func unquoted(message string, status map[string]any) string {
	if c := findCondition(status, "message", message); c != nil {
		return describe(c)
	}
	return message
}

func describe(condition map[string]any) string {
	return fmt.Sprintf("its condition %v is %v, with reason %q", condition["type"], condition["status"], condition["reason"])
}

// behind reports whether a status or a condition describes an earlier generation.
func behind(report map[string]any, live *unstructured.Unstructured) bool {
	observed, ok := report["observedGeneration"].(int64)
	return ok && observed < live.GetGeneration()
}

func condition(status map[string]any, conditionType string) map[string]any {
	return findCondition(status, "type", conditionType)
}

func findCondition(status map[string]any, field, value string) map[string]any {
	conditions, _ := status["conditions"].([]any)
	for _, c := range conditions {
		if c, ok := c.(map[string]any); ok && c[field] == value {
			return c
		}
	}
	return nil
}

func leaving(key childKey, live *unstructured.Unstructured) string {
	text, holds := key.String()+" is being deleted", uses.HoldsOn(live)
	if len(holds) > 0 {
		text += ", and " + uses.UsersOf(live)
	}
	if others := slices.DeleteFunc(live.GetFinalizers(), func(name string) bool { return slices.Contains(holds, name) }); len(others) > 0 {
		text += ", and held by " + strings.Join(others, ", ")
	}
	return text
}

// waitsOn tells the page which children hold the pass up. It knows only objects of the parent's cluster.
func (in *inventory) waitsOn(keys []childKey) {
	for _, key := range keys {
		if in.pass != nil && in.family.Server == "" {
			in.pass.WaitsOn(ledger.Ref{Kind: key.kind.String(), Namespace: key.namespace, Name: key.name})
		}
	}
}

// waitFor is Done if there is nothing to wait for. The children's events end the wait.
func waitFor(waits []string) ctrlkit.Action {
	if len(waits) == 0 {
		return ctrlkit.Done()
	}
	return ctrlkit.Pending(child.Few(waits), 0)
}
