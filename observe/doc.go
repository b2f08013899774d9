// Package observe gathers an object's configuration from objects that others own,
// and stores it in one field of that object.
//
// Each observer reads its sources with Request.Track and returns its part. The
// parts are merged, and written only when the result has changed. As the first step
// of a dag, a [Set] lets later steps read the configuration from their own object,
// and keeps the last good one for them while a source is broken.
//
// A value may come from a Secret, so events, logs and spans get paths alone. The
// field itself is open to whoever may read the object.
//
// # Merging
//
// Results pass through JSON. Maps are merged by key, lists are compared whole, and a null is no value. A stored value
// that does not decode counts as empty.
//
//   - If all observers succeed, the field becomes their merged results.
//   - If one fails, and a whole configuration was stored before, the field gains what all returned and loses no key.
//     Later steps go on, but none is torn down. The retry comes after as long as the failure has lasted, from 1 s to 5
//     minutes, or after 10 s for a type with no conditions.
//   - If one fails before any was stored, or two disagree on a path, the field stays and later steps wait.
//
// No failure of an observer is terminal. Delete calls no observer and leaves the field, so that other steps can clean
// up with it.
//
// # The field
//
// Declare it as a runtime.RawExtension that preserves unknown fields, or as a struct or map that the results fit. Each
// change is saved before a later step sees it, and a new path is first tried by a dry run. If the type or the CRD would
// drop or refuse any of it, nothing is stored and the pass fails. A field under spec needs patch access to the object.
//
// # Reports
//
// All sets of an object share the condition ConfigObservationDegraded. It is False with the reason Reconciled, or True
// with ObserverFailed, ObserversDisagree, NotStored or Incomplete. The event ObservedConfigChanged names the paths that
// have changed. An observer's error is reported without what it has in double quotes or backquotes, and without any
// string of six or more bytes from the configuration. Of a panic only the type is reported, unless it is a runtime
// error. For a credential, store a fingerprint.
package observe
