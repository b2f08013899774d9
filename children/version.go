package children

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
)

// Authors roll Pods by the resourceVersion of a Secret or ConfigMap in have. This file keeps the
// write that gives such a child its second owner, as after an upgrade, or takes that away, from rolling them.

// versionAnnotation holds the version before that write, and a digest of who had written the data when.
// It is stored in clusters. A digest of the data itself would let guesses at a Secret be tested.
const versionAnnotation = "ctrlkit.dev/data-version"

// dataWrites returns that digest, and the second of the last such write.
func dataWrites(live *unstructured.Unstructured) (digest string, last time.Time) {
	var writes []any
	for _, entry := range live.GetManagedFields() {
		if entry.FieldsV1 == nil || entry.Time == nil {
			continue
		}
		// The rest of an entry changes when its manager loses an owner reference.
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) // then it names no data
		if data := slices.Concat(fields["f:data"], fields["f:stringData"], fields["f:binaryData"]); len(data) > 0 {
			if writes = append(writes, entry.Manager, entry.Time.Unix(), string(data)); entry.Time.After(last) {
				last = entry.Time.Time
			}
		}
	}
	return fmt.Sprintf("%.8x", apply.Sum(map[string]any{"writes": writes})), last
}

// keepVersion adds the annotation to a patch that changes only the owners.
func keepVersion(patch map[string]any, key childKey, live *unstructured.Unstructured) {
	if key.kind.Group != "" || key.kind.Kind != "Secret" && key.kind.Kind != "ConfigMap" || len(patch) != 1 || patch["ownerReferences"] == nil {
		return
	}
	// A further write within the same second could not be told from the last.
	if digest, last := dataWrites(live); !last.IsZero() && time.Since(last) >= time.Second {
		patch["annotations"] = map[string]any{versionAnnotation: shownVersion(live) + "/" + digest}
	}
}

// shownVersion returns the resourceVersion that have shows.
func shownVersion(live *unstructured.Unstructured) string {
	if version, then, kept := strings.Cut(child.Annotation(live, versionAnnotation), "/"); kept {
		if now, _ := dataWrites(live); now == then {
			return version
		}
	}
	return live.GetResourceVersion()
}
