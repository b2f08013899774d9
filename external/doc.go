// Package external keeps one thing outside the cluster for each object: a machine, a
// bucket, a DNS record. It is the reason for most finalizers.
//
// A [Resource] promises that what exists is never created again, that nothing is left
// behind when the object goes, and that both hold across a crash, also with a provider
// that picks the IDs and shows new things late.
//
// The author owes it a Find that recognizes the thing by the object's UID, for instance
// through a tag, and a Lag that is no shorter than the provider's.
//
// # The deadline
//
// Each create costs two writes to the object. Lag counts from when Create has returned, or after a crash from when the
// pass's Timeout would have ended, and one sighting does not end it. An error that is wrapped in [NotCreated] does.
// Find may return that too, for an operation that is known to have failed, but never for a search that was merely
// refused. The ledger knows a resource by the name of its step, so two resources must be two steps.
//
// # Importing
//
// Let Find look for an ID from the spec, and let Create fail while one is set. If that ID comes to differ from the one
// in the status, fail in Find, so that a corrected typing error deletes nothing.
package external
