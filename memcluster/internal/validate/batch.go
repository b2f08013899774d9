package validate

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

func indexed(spec *batchv1.JobSpec) bool {
	return ptr.Deref(spec.CompletionMode, "") == batchv1.IndexedCompletion
}

// jobSpec checks what a Job and a CronJob's template have in common.
func jobSpec(a at, spec *batchv1.JobSpec) {
	nonNegative(a.child("parallelism"), spec.Parallelism)
	nonNegative(a.child("completions"), spec.Completions)
	nonNegative(a.child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds)
	nonNegative(a.child("backoffLimit"), spec.BackoffLimit)
	nonNegative(a.child("backoffLimitPerIndex"), spec.BackoffLimitPerIndex)
	nonNegative(a.child("maxFailedIndexes"), spec.MaxFailedIndexes)
	nonNegative(a.child("ttlSecondsAfterFinished"), spec.TTLSecondsAfterFinished)
	oneOf(a.child("completionMode"), spec.CompletionMode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion)
	a.child("backoffLimitPerIndex").requiredIf(spec.MaxFailedIndexes != nil && spec.BackoffLimitPerIndex == nil, "when maxFailedIndexes is specified")
	if indexed(spec) {
		a.child("completions").requiredIf(spec.Completions == nil, "when completion mode is Indexed")
	} else {
		const detail = "requires indexed completion mode"
		a.child("backoffLimitPerIndex").invalidIf(spec.BackoffLimitPerIndex != nil, spec.BackoffLimitPerIndex, detail)
		a.child("maxFailedIndexes").invalidIf(spec.MaxFailedIndexes != nil, spec.MaxFailedIndexes, detail)
		a.child("successPolicy").invalidIf(spec.SuccessPolicy != nil, spec.SuccessPolicy, detail)
	}
	if spec.ManagedBy != nil {
		a.child("managedBy").invalidIf(!strings.Contains(*spec.ManagedBy, "/"), *spec.ManagedBy, `must be a domain-prefixed path (such as "acme.io/foo")`)
	}
	template(a.child("template"), &spec.Template)
	restarts, replacements := []corev1.RestartPolicy{corev1.RestartPolicyNever}, []batchv1.PodReplacementPolicy{batchv1.Failed}
	if spec.PodFailurePolicy == nil {
		restarts, replacements = append(restarts, corev1.RestartPolicyOnFailure), append(replacements, batchv1.TerminatingOrFailed)
	} else {
		for i, rule := range spec.PodFailurePolicy.Rules {
			a := a.child("podFailurePolicy", "rules").index(i)
			oneOf(a.child("action"), &rule.Action, batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionFailIndex, batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionIgnore)
			a.invalidIf((rule.OnExitCodes == nil) == (len(rule.OnPodConditions) == 0), rule, "needs exactly one of onExitCodes and onPodConditions")
		}
	}
	oneOf(a.child("template", "spec", "restartPolicy"), &spec.Template.Spec.RestartPolicy, restarts...)
	oneOf(a.child("podReplacementPolicy"), spec.PodReplacementPolicy, replacements...)
}

// JobLabels returns the labels by which a Job without a manual selector knows its Pods.
func JobLabels(j metav1.Object) labels.Set {
	uid := string(j.GetUID())
	return labels.Set{batchv1.JobNameLabel: j.GetName(), "job-name": j.GetName(), batchv1.ControllerUidLabel: uid, "controller-uid": uid}
}

func job(a at, j, old *batchv1.Job) {
	spec := &j.Spec
	jobSpec(a, spec)
	selects(a, spec.Selector, &spec.Template)
	if old != nil {
		jobUpdate(a, spec, old)
	}
	if *spec.ManualSelector || spec.Selector == nil {
		return
	}
	generated := JobLabels(j)
	if old != nil && old.Spec.Template.Labels[batchv1.ControllerUidLabel] == "" { // a Job cannot be asked to gain these
		delete(generated, batchv1.ControllerUidLabel)
		delete(generated, batchv1.JobNameLabel)
	}
	for _, key := range slices.Sorted(maps.Keys(generated)) {
		a.child("template", "metadata", "labels").key(key).invalidIf(spec.Template.Labels[key] != generated[key], spec.Template.Labels, fmt.Sprintf("must be '%s'", generated[key]))
	}
	if selector, err := metav1.LabelSelectorAsSelector(spec.Selector); err == nil {
		a.child("selector").invalidIf(!selector.Matches(generated), spec.Selector, "`selector` not auto-generated")
	}
}

func jobUpdate(a at, spec *batchv1.JobSpec, before *batchv1.Job) {
	old := &before.Spec
	if !indexed(spec) {
		a.child("completions").immutable(spec.Completions, old.Completions)
	} else if !ptr.Equal(spec.Completions, old.Completions) {
		a.child("completions").invalidIf(!ptr.Equal(spec.Completions, spec.Parallelism), spec.Completions, "can only be modified in tandem with spec.parallelism")
	}
	a.child("selector").immutable(spec.Selector, old.Selector)
	a.child("completionMode").immutable(spec.CompletionMode, old.CompletionMode)
	a.child("podFailurePolicy").immutable(spec.PodFailurePolicy, old.PodFailurePolicy)
	a.child("backoffLimitPerIndex").immutable(spec.BackoffLimitPerIndex, old.BackoffLimitPerIndex)
	a.child("managedBy").immutable(spec.ManagedBy, old.ManagedBy)
	a.child("successPolicy").immutable(spec.SuccessPolicy, old.SuccessPolicy)

	// A Job that is suspended and has never run may still be told where to run.
	t := spec.Template
	if *old.Suspend && before.Status.StartTime == nil {
		was := &old.Template
		t.Labels, t.Annotations, t.Spec.Affinity = was.Labels, was.Annotations, withNodeAffinityOf(t.Spec.Affinity, was.Spec.Affinity)
		t.Spec.NodeSelector, t.Spec.Tolerations, t.Spec.SchedulingGates = was.Spec.NodeSelector, was.Spec.Tolerations, was.Spec.SchedulingGates
	}
	a.child("template").immutable(t, old.Template)
}

func cronJob(root at, c, old *batchv1.CronJob) {
	a, spec := root.child("spec"), &c.Spec
	// The controller adds eleven characters to name each Job.
	root.child("metadata", "name").invalidIf(old == nil && len(c.Name) > 52, c.Name, "must be no more than 52 characters")
	a.child("schedule").required(spec.Schedule, schedule)
	if zone := spec.TimeZone; zone != nil {
		_, err := time.LoadLocation(*zone)
		a.child("timeZone").invalidIf(err != nil || *zone == "" || strings.EqualFold(*zone, "Local"), *zone, "unknown time zone")
	}
	nonNegative(a.child("startingDeadlineSeconds"), spec.StartingDeadlineSeconds)
	nonNegative(a.child("successfulJobsHistoryLimit"), spec.SuccessfulJobsHistoryLimit)
	nonNegative(a.child("failedJobsHistoryLimit"), spec.FailedJobsHistoryLimit)
	oneOf(a.child("concurrencyPolicy"), &spec.ConcurrencyPolicy, batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	a, job := a.child("jobTemplate", "spec"), &spec.JobTemplate.Spec
	jobSpec(a, job)
	a.child("selector").invalidIf(job.Selector != nil, job.Selector, "`selector` will be auto-generated")
	a.child("manualSelector").invalidIf(ptr.Deref(job.ManualSelector, false), true, "must not be true")
}

// cronField is the range of one of the five fields of a schedule, with the names of its values from low on.
type cronField struct {
	low, high int
	names     string
}

var cronFields = []cronField{{0, 59, ""}, {0, 23, ""}, {1, 31, ""}, {1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"}, {0, 6, "sun mon tue wed thu fri sat"}}

func schedule(text string) []string {
	if every, ok := strings.CutPrefix(text, "@every "); ok {
		if _, err := time.ParseDuration(every); err != nil {
			return []string{err.Error()}
		}
		return nil
	}
	if slices.Contains(strings.Fields("@yearly @annually @monthly @weekly @daily @midnight @hourly"), text) {
		return nil
	}
	fields := strings.Fields(text)
	if len(fields) != len(cronFields) {
		return []string{fmt.Sprintf("expected exactly 5 fields, found %d; a time zone belongs in timeZone", len(fields))}
	}
	for i, f := range cronFields {
		for part := range strings.SplitSeq(fields[i], ",") {
			if !f.accepts(part) {
				return []string{fmt.Sprintf("%q is not a value, range or step within %d-%d", part, f.low, f.high)}
			}
		}
	}
	return nil
}

func (f cronField) accepts(part string) bool {
	span, step, stepped := strings.Cut(part, "/")
	if n, err := strconv.Atoi(step); stepped && (err != nil || n <= 0) {
		return false
	}
	if span == "*" || span == "?" {
		return true
	}
	number := func(text string) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		}
		return f.low + slices.Index(strings.Fields(f.names), strings.ToLower(text)) // below the range if it is no name
	}
	from, to, isRange := strings.Cut(span, "-")
	if !isRange {
		to = from
	}
	return f.low <= number(from) && number(from) <= number(to) && number(to) <= f.high
}
