// Package compare tells whether two runs of an operator left the same objects.
// It learns from several runs without faults which values are arbitrary.
package compare

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// Snapshot is a cluster at one moment. Its keys name objects alike in every
// run, so objects with generated names share one.
type Snapshot map[string][]object

type object struct {
	summary string            // the outline, for a reader
	outline map[string]string // deletion, finalizers and the conditions' statuses, by path
	fields  map[string]string // all else, by path
	kept    map[string]bool   // for each field that the snapshot before had too, whether its value is the same
	secret  bool
	wasTrue func(conditionType string) bool
}

// Add puts obj under key. wasTrue tells whether one of its conditions has been True at any time.
func (s Snapshot) Add(key string, obj *unstructured.Unstructured, wasTrue func(conditionType string) bool) {
	o := outlineOf(obj)
	o.wasTrue = wasTrue
	o.fields = fieldsOf(obj, o.secret)
	s[key] = append(s[key], o)
	slices.SortStableFunc(s[key], func(a, b object) int { return strings.Compare(a.summary, b.summary) })
}

// Outline says in a few words what is under key: whether it is terminating, its finalizers and its conditions.
func (s Snapshot) Outline(key string) string { return summarize(s[key]) }

// Follow notes which values have changed since an earlier snapshot of the same run.
func (s Snapshot) Follow(earlier Snapshot) {
	for key, group := range s {
		if len(group) != 1 || len(earlier[key]) != 1 {
			continue
		}
		group[0].kept = map[string]bool{}
		for path, value := range group[0].fields {
			if before, ok := earlier[key][0].fields[path]; ok {
				group[0].kept[path] = value == before
			}
		}
	}
}

func outlineOf(obj *unstructured.Unstructured) object {
	o := object{outline: map[string]string{}, secret: obj.GetAPIVersion() == "v1" && obj.GetKind() == "Secret"}
	parts := []string{"present"}
	if obj.GetDeletionTimestamp() != nil {
		parts[0], o.outline["metadata.deletionTimestamp"] = "terminating", "set"
	}
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		slices.Sort(finalizers)
		o.outline["metadata.finalizers"] = fmt.Sprint(finalizers)
		parts = append(parts, fmt.Sprint("finalizers ", finalizers))
	}
	var statuses []string
	conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	for _, condition := range conditions {
		if fields, ok := condition.(map[string]any); ok {
			statuses = append(statuses, fmt.Sprintf("%v=%v", fields["type"], fields["status"]))
		}
	}
	slices.Sort(statuses)
	for _, status := range statuses {
		conditionType, _, _ := strings.Cut(status, "=")
		o.outline[conditionPath(conditionType)] += status
	}
	o.summary = strings.Join(append(parts, statuses...), ", ")
	return o
}

func conditionPath(conditionType string) string { return "status.conditions[" + conditionType + "]" }

// cleared reports whether path is that of a condition which is False, and has been True.
func (o object) cleared(path string) bool {
	conditionType, isFalse := strings.CutSuffix(o.outline[path], "=False")
	return isFalse && path == conditionPath(conditionType) && o.wasTrue(conditionType)
}

// bookkeeping is the metadata that the key or the outline covers, or that counts writes.
var bookkeeping = []string{
	"name", "namespace", "uid", "resourceVersion", "generation", "managedFields",
	"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "finalizers",
}

func fieldsOf(obj *unstructured.Unstructured, secret bool) map[string]string {
	f := flattener{fields: map[string]string{}, generation: obj.GetGeneration()}
	obj = obj.DeepCopy()
	delete(obj.Object, "apiVersion")
	for _, name := range bookkeeping {
		unstructured.RemoveNestedField(obj.Object, "metadata", name)
	}
	for key := range obj.GetAnnotations() {
		if ledger.IsBookkeeping(key) || key == child.VersionAnnotation { // these tell how the run went, and what they are for shows elsewhere
			unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", key)
		}
	}
	// Decoded, a file with one password in it can still be compared for the rest.
	if data, ok := obj.Object["data"].(map[string]any); ok && secret {
		for key, value := range data {
			if decoded, err := base64.StdEncoding.DecodeString(fmt.Sprint(value)); err == nil {
				data[key] = string(decoded)
			}
		}
	}
	f.add("", obj.Object)
	return f.fields
}

// A flattener lists an object's values by path. What is empty counts as absent.
type flattener struct {
	fields     map[string]string
	generation int64
}

var (
	plainKey = regexp.MustCompile(`^[\w-]+$`)
	uid      = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	moment   = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)
)

// HideUIDs replaces each UID in text with "UID".
func HideUIDs(text string) string {
	if strings.Count(text, "-") < 4 {
		return text
	}
	return uid.ReplaceAllString(text, "UID")
}

func (f flattener) add(path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, field := range value {
			f.add(join(path, HideUIDs(key)), f.relative(key, field))
		}
	case []any:
		f.addList(path, value)
	case string:
		f.fields[path] = value
	default:
		f.fields[path] = fmt.Sprint(value)
	}
}

// relative hides how many writes it took to get to the present generation.
func (f flattener) relative(key string, value any) any {
	generation, isNumber := value.(int64)
	switch {
	case key != "observedGeneration" || !isNumber:
		return value
	case generation == f.generation:
		return "the current generation"
	}
	return "another generation"
}

func join(path, key string) string {
	if !plainKey.MatchString(key) {
		return path + "[" + key + "]"
	}
	return strings.TrimPrefix(path+"."+key, ".")
}

// addList ignores order, which often comes from a Go map or from the order of events.
func (f flattener) addList(path string, items []any) {
	if len(items) == 0 {
		return
	}
	for _, key := range []string{"name", "type"} {
		if named := indexBy(key, items); len(named) == len(items) {
			for name, item := range named {
				f.add(path+"["+name+"]", item)
			}
			return
		}
	}
	if _, nested := items[0].(map[string]any); !nested {
		var texts []string
		for _, item := range items {
			texts = append(texts, encode(item))
		}
		slices.Sort(texts)
		f.fields[path] = "[ " + strings.Join(texts, " ") + " ]"
		return
	}
	rank := func(item any) string { return moment.ReplaceAllString(HideUIDs(encode(item)), "") }
	slices.SortStableFunc(items, func(a, b any) int { return strings.Compare(rank(a), rank(b)) })
	for i, item := range items {
		f.add(fmt.Sprintf("%s[%d]", path, i), item)
	}
}

func indexBy(key string, items []any) map[string]any {
	named := map[string]any{}
	for _, item := range items {
		fields, _ := item.(map[string]any)
		if name, ok := fields[key].(string); ok {
			named[HideUIDs(name)] = item
		}
	}
	return named
}

func encode(value any) string {
	text, _ := json.Marshal(value) // it was decoded from JSON
	return string(text)
}
