package decode

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxShared bounds each table of a sharer. Dropping a table only ends the sharing.
const maxShared = 256

// sharer makes the cached objects of one informer point to one copy of what nearly all of
// them have alike: their managedFields, which often outweigh the rest. Readers get deep copies.
type sharer struct {
	mu     sync.Mutex
	texts  map[string]string
	fields map[string]*metav1.FieldsV1
}

// share changes obj, which must have no reader yet.
func (s *sharer) share(obj metav1.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.texts == nil || len(s.texts) > maxShared || len(s.fields) > maxShared {
		s.texts, s.fields = map[string]string{}, map[string]*metav1.FieldsV1{}
	}
	entries := obj.GetManagedFields()
	if len(entries) < cap(entries) {
		entries = append(make([]metav1.ManagedFieldsEntry, 0, len(entries)), entries...) // a decoder leaves room to grow
		obj.SetManagedFields(entries)
	}
	for i := range entries {
		e := &entries[i]
		e.Manager, e.APIVersion, e.FieldsType, e.Subresource = s.text(e.Manager), s.text(e.APIVersion), s.text(e.FieldsType), s.text(e.Subresource)
		e.Operation = metav1.ManagedFieldsOperationType(s.text(string(e.Operation)))
		if e.FieldsV1 == nil {
			continue
		}
		if known := s.fields[string(e.FieldsV1.GetRawBytes())]; known != nil {
			e.FieldsV1 = known
		} else {
			s.fields[e.FieldsV1.GetRawString()] = e.FieldsV1
		}
	}
	finalizers := obj.GetFinalizers()
	for i, name := range finalizers {
		finalizers[i] = s.text(name)
	}
}

func (s *sharer) text(text string) string {
	if known, ok := s.texts[text]; ok {
		return known
	}
	s.texts[text] = text
	return text
}
