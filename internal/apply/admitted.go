package apply

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// AsAdmitted returns body with the values that a webhook gave live in place of body's,
// provided that it would give the same to a new object. It returns nil if there are none.
// Such a value is no drift, and often cannot be changed any more.
//
// It asks by a dry run under another name, whose refusal is the error.
func (w Writer) AsAdmitted(ctx context.Context, body, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	admitted := body.DeepCopy()
	admitted.SetGenerateName(body.GetName())
	admitted.SetName("")
	if err := w.Client.Create(ctx, admitted, client.DryRunAll, object.SkipConsistency, client.FieldOwner(w.Manager)); err != nil {
		return nil, err
	}
	ours := maps.Clone(ownersOf(live, w.Manager).ours)
	delete(ours, "f:metadata") // which can always be changed
	if len(ours) == 0 || live.GetAPIVersion() != body.GetAPIVersion() {
		return nil, nil
	}
	adapted := adapt(body.Object, live.Object, admitted.Object, ours).(map[string]any)
	if equal(adapted, body.Object) {
		return nil, nil
	}
	return &unstructured.Unstructured{Object: adapted}, nil
}

func adapt(want, have, admitted any, ours fieldSet) any {
	if ours == nil {
		return want
	}
	if len(ours) == 0 {
		if have != nil && equal(have, admitted) {
			return have
		}
		return want
	}
	switch want := want.(type) {
	case map[string]any:
		haveFields, _ := have.(map[string]any)
		admittedFields, _ := admitted.(map[string]any)
		result := make(map[string]any, len(want))
		for name, value := range want {
			below, _ := ours["f:"+name].(fieldSet)
			result[name] = adapt(value, haveFields[name], admittedFields[name], below)
			if haveFields[name] == nil && admittedFields[name] == nil && !isZero(value) {
				result[name] = nil // stripped; as a null it stays ours, and so is no drift
			}
		}
		return result
	case []any:
		haveItems, admittedItems := itemsByElement(have, ours), itemsByElement(admitted, ours)
		result := []any{}
		for i, e := range elementsFor(want, ours) {
			below, _ := ours[e.name].(fieldSet)
			if stripped := below != nil && haveItems[e.name] == nil && admittedItems[e.name] == nil; !stripped {
				result = append(result, adapt(want[i], haveItems[e.name], admittedItems[e.name], below))
			}
		}
		return result
	}
	return want
}

func itemsByElement(list any, set fieldSet) map[string]any {
	items, _ := list.([]any)
	byName := make(map[string]any, len(items))
	for i, e := range elementsFor(items, set) {
		byName[e.name] = items[i]
	}
	return byName
}
