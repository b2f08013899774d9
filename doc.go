// Package ctrlkit runs a Kubernetes controller made of two functions: one for
// an object that should exist, and one for an object that is being deleted.
// Give a [Reconciler] to [Run], [Start] or [Register].
//
// # What the kit promises
//
// The finalizer is on the object before CreateOrUpdate sees it, and comes off
// only after Delete returned [Done] with no error. A pass never starts from a
// copy older than this controller's last write to the object, and the kit's own
// writes cause no pass. A changed status is saved, also after an error. Stopping
// lets running passes finish.
//
// # What the author owes
//
// Passes are at-least-once, and Delete may come with no CreateOrUpdate before
// it. Both functions must be safe to repeat, key what they create outside the
// cluster by the object's UID, count what is absent as deleted, and return when
// their context ends.
//
// # What can get stuck
//
// An object whose Delete never succeeds stays in Terminating, and so does one
// whose controller was uninstalled. [Release] frees such objects.
//
// # What can fail
//
// Start-up fails promptly on a bad [Config] or a cluster that cannot serve it.
// After that, a failure belongs to one pass of one object: it is reported and
// retried, and holds up no other object.
package ctrlkit
