package children

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
)

// Authors roll Pods by the resourceVersion of a Secret or ConfigMap in have. This file keeps the
// write that gives such a child its second owner, as after an upgrade or once data is there, or takes that away, from rolling them.

// dataWrites returns a digest of who has written the data when. One of the data itself would let guesses at a Secret be tested.
func dataWrites(live *unstructured.Unstructured) string {
	var writes []any
	for _, entry := range live.GetManagedFields() {
		if data := dataFields(entry); data != "" && entry.Time != nil {
			writes = append(writes, entry.Manager, entry.Time.Unix(), data)
		}
	}
	return fmt.Sprintf("%.8x", apply.Sum(map[string]any{"writes": writes}))
}

// dataFields leaves out the rest of an entry, which changes when its manager loses an owner reference.
func dataFields(entry metav1.ManagedFieldsEntry) string {
	var fields map[string]json.RawMessage
	if entry.FieldsV1 != nil {
		_ = json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) // then it names no data
	}
	return string(slices.Concat(fields["f:data"], fields["f:stringData"], fields["f:binaryData"]))
}

// isOfThisSecond reports whether the next write of an entry's manager could leave it as it is.
func isOfThisSecond(entry metav1.ManagedFieldsEntry) bool {
	return entry.Time == nil || time.Since(entry.Time.Time) < time.Second
}

func (e executor) isOwnApply(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == e.writer.Manager && entry.Operation == metav1.ManagedFieldsOperationApply
}

// keepVersion adds the annotation to a patch that changes only the owners, unless the digest might miss another's write.
func (e executor) keepVersion(patch map[string]any, key childKey, live *unstructured.Unstructured) {
	if key.kind.Group != "" || key.kind.Kind != "Secret" && key.kind.Kind != "ConfigMap" || len(patch) != 1 || patch["ownerReferences"] == nil {
		return
	}
	if entries := live.GetManagedFields(); len(entries) > 0 && !slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		return !e.isOwnApply(entry) && isOfThisSecond(entry) && dataFields(entry) != ""
	}) {
		patch["annotations"] = map[string]any{child.VersionAnnotation: shownVersion(live) + "/" + dataWrites(live)}
	}
}

// releaseVersion takes the annotation off before an apply that the digest might miss.
func (e executor) releaseVersion(ctx context.Context, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if child.Annotation(live, child.VersionAnnotation) == "" || !slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return e.isOwnApply(entry) && isOfThisSecond(entry)
	}) {
		return live, nil
	}
	return e.writer.PatchMetadata(ctx, live, map[string]any{"annotations": map[string]any{child.VersionAnnotation: nil}})
}

// shownVersion returns the resourceVersion that have shows.
func shownVersion(live *unstructured.Unstructured) string {
	if version, then, kept := strings.Cut(child.Annotation(live, child.VersionAnnotation), "/"); kept && dataWrites(live) == then {
		return version
	}
	return live.GetResourceVersion()
}
