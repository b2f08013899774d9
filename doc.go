// Package ctrlkit runs a Kubernetes controller made of two functions: one for
// an object that should exist, and one for an object that is being deleted.
// Give a [Reconciler] to [Run], [Start] or [Register].
//
// The kit adds and removes the finalizer, saves the status, retries, and lets running
// passes finish at a stop. In return, both functions must be safe to repeat.
// The [contract] says in full what the kit promises, what you owe, what can get stuck and
// what can fail.
//
// [contract]: https://github.com/ctrlkit/ctrlkit/blob/main/docs/lifecycle.md#what-the-kit-promises
package ctrlkit
