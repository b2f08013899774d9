package standin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func (w *world) syncJob(ctx context.Context, job *batchv1.Job) error {
	if ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) != batchv1.JobControllerName {
		return nil
	}
	own, err := claimParts[*corev1.Pod](ctx, w, job, pods, job.Spec.Selector, nil)
	if err != nil {
		return err
	}
	running := those(own, active)
	if end := endOf(job); end != nil {
		if ttl := job.Spec.TTLSecondsAfterFinished; ttl != nil && w.expired(job, end.LastTransitionTime.Add(seconds(*ttl))) {
			return w.remove(ctx, job)
		}
		return w.removePods(ctx, running)
	}

	next := job.DeepCopy()
	status, now := &next.Status, metav1.Now().Rfc3339Copy()
	inPhase := func(phase corev1.PodPhase) []*corev1.Pod {
		return those(own, func(p *corev1.Pod) bool { return p.Status.Phase == phase && p.DeletionTimestamp == nil })
	}
	succeeded := inPhase(corev1.PodSucceeded)
	status.Succeeded, status.Failed = max(status.Succeeded, int32(len(succeeded))), max(status.Failed, int32(len(inPhase(corev1.PodFailed))))
	if indexed(job) {
		done := indexesOf(succeeded)
		status.Succeeded, status.CompletedIndexes = int32(len(done)), ranges(done)
	}
	left := ptr.Deref(job.Spec.Completions, 0) - status.Succeeded
	if job.Spec.Completions == nil { // the first success ends such a Job, once the others have ended too
		if left = int32(len(running)); status.Succeeded == 0 {
			left = max(1, *job.Spec.Parallelism)
		}
	}
	suspended := ptr.Deref(job.Spec.Suspend, false)
	if markSuspension(status, suspended); !suspended {
		status.StartTime = cmp.Or(status.StartTime, &now)
	}

	want, deadline := int32(0), job.Spec.ActiveDeadlineSeconds
	switch {
	case status.Failed > *job.Spec.BackoffLimit:
		conclude(status, batchv1.JobFailureTarget, batchv1.JobFailed, batchv1.JobReasonBackoffLimitExceeded)
	case suspended:
	case left <= 0:
		status.CompletionTime = &now
		conclude(status, batchv1.JobSuccessCriteriaMet, batchv1.JobComplete, batchv1.JobReasonCompletionsReached)
	case deadline != nil && w.expired(job, status.StartTime.Add(seconds(*deadline))):
		conclude(status, batchv1.JobFailureTarget, batchv1.JobFailed, batchv1.JobReasonDeadlineExceeded)
	default:
		want = min(left, *job.Spec.Parallelism)
	}
	if end := endOf(next); end != nil && end.Type == batchv1.JobFailed { // the Pods that this cuts short have failed too
		status.Failed = max(status.Failed, count(own, func(p *corev1.Pod) bool { return p.Status.Phase != corev1.PodSucceeded }))
	}
	if err = w.runPods(ctx, job, running, succeeded, int(want)); w.isDue(job) || len(running) > int(want) {
		return err // the next visit tells the outcome
	}
	status.Active, status.Ready = int32(len(running)), new(count(running, ready))
	if equality.Semantic.DeepEqual(job.Status, *status) {
		return err
	}
	return errors.Join(err, w.updateStatus(ctx, next, controllerManager))
}

// endOf returns the condition with which a Job has ended, or is about to, or nil.
func endOf(job *batchv1.Job) *batchv1.JobCondition {
	for _, c := range slices.Backward(job.Status.Conditions) {
		if c.Status == corev1.ConditionTrue && c.Type != batchv1.JobSuspended {
			return &c
		}
	}
	return nil
}

// conclude adds both conditions, since the server accepts the final one only after the other.
func conclude(status *batchv1.JobStatus, interim, final batchv1.JobConditionType, reason string) {
	for _, conditionType := range []batchv1.JobConditionType{interim, final} {
		status.Conditions = append(status.Conditions, jobCondition(conditionType, corev1.ConditionTrue, reason))
	}
}

func jobCondition(conditionType batchv1.JobConditionType, status corev1.ConditionStatus, reason string) batchv1.JobCondition {
	return batchv1.JobCondition{Type: conditionType, Status: status, Reason: reason, LastProbeTime: metav1.Now(), LastTransitionTime: metav1.Now()}
}

func markSuspension(status *batchv1.JobStatus, suspended bool) {
	next := jobCondition(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed")
	if suspended {
		next = jobCondition(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended")
		status.StartTime = nil // its deadline begins again
	}
	switch i := slices.IndexFunc(status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobSuspended }); {
	case i < 0 && suspended:
		status.Conditions = append(status.Conditions, next)
	case i >= 0 && status.Conditions[i].Status != next.Status:
		status.Conditions[i] = next
	}
}

func (w *world) runPods(ctx context.Context, job *batchv1.Job, running, succeeded []*corev1.Pod, want int) error {
	if len(running) > want {
		return w.removePods(ctx, leastUsefulFirst(running)[:len(running)-want])
	}
	taken, index := indexesOf(slices.Concat(running, succeeded)), -1
	for range min(want-len(running), mostAtOnce-int(count(running, pending))) {
		pod := podFrom(job, &job.Spec.Template, nil)
		if indexed(job) {
			for found := true; found; {
				index++
				_, found = slices.BinarySearch(taken, index)
			}
			pod.Labels[batchv1.JobCompletionIndexAnnotation] = fmt.Sprint(index)
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, batchv1.JobCompletionIndexAnnotation, fmt.Sprint(index))
			pod.Spec.Hostname = fmt.Sprint(job.Name, "-", index)
			pod.GenerateName = pod.Spec.Hostname + "-"
		}
		if err := w.createPod(ctx, job, pod); err != nil {
			return err
		}
	}
	return nil
}

func indexed(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion
}

// indexesOf returns the indexes in order, each once.
func indexesOf(all []*corev1.Pod) []int {
	var indexes []int
	for _, pod := range all {
		if index, err := strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation]); err == nil {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return slices.Compact(indexes)
}

// ranges writes indexes as a Job's status does, such as "0-2,5".
func ranges(indexes []int) string {
	var parts []string
	for first := 0; first < len(indexes); {
		last := first
		for last+1 < len(indexes) && indexes[last+1] == indexes[last]+1 {
			last++
		}
		part := fmt.Sprint(indexes[first])
		if last > first {
			part += fmt.Sprint("-", indexes[last])
		}
		parts, first = append(parts, part), last+1
	}
	return strings.Join(parts, ",")
}
