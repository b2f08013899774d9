// Package ctrlkit runs a Kubernetes controller made of two functions: one for
// an object that should exist, and one for an object that is being deleted.
// Give a [Reconciler] to [Run], [Start] or [Register].
//
// The kit adds and removes the finalizer, saves the status, retries, and lets running
// passes finish at a stop. In return, both functions must be safe to repeat.
// The [contract] says in full what the kit promises, what you owe, what can get stuck and
// what can fail.
//
// # Saving the status
//
// A save is one write, under a deadline of its own (10 s). After a conflict, objects merge by key, conditions by type,
// and other lists as a whole. A new lastTransitionTime alone is no change. If the server is down, later passes start
// with the unsaved changes, and a stop gives them a last try. If the status is refused or too large, the condition
// alone is saved, with the reason; if it is the condition that is refused, the rest is saved without it. If the CRD
// refuses observedGeneration, Reconciling or Stalled for an object, that object goes without. Messages are cut at 4,096
// bytes. A joined error is terminal, or transient, only if each of its parts is.
//
// # Who goes first
//
// Within each of the three priorities, namespaces take turns, and in a namespace the oldest goes first. Once a lower
// priority has waited for 10 s, it gets one turn in four. So with k namespaces waiting at its priority and n objects in
// its own, an object is served within 10 s and 8·k·n passes. Behind a flood of edits that is over 10 s old, every other
// turn goes to the newest, which can double that.
//
// # Other writers
//
// Each object that the controller writes has a bucket of 10 tokens, which gains one every 10 s. When someone else has
// changed the object, undoing that or failing costs a token, and any other write a twentieth. So a peer that writes its
// own fields twice a second is never slowed. If a Contested event names ctrlkit.dev/status, the other writer is a
// second controller built on this kit.
//
// # Events and logs
//
// For each object and reason, the first 3 distinct warnings and 25 normal events are sent at once, and then the newest
// every 3 minutes. Repeats are counted in a series. Events are cut at 1,024 bytes, and a stop waits up to 3 s for the
// last. The kit logs to the logger in its context, or else the manager's, or else that of ctrl.SetLogger or
// slog.Default. If no global logger is set after 27 s, Start makes it slog.Default, since controller-runtime takes one
// only in the first 30 s.
//
// # When the cluster misbehaves
//
//   - Start fails after 8 s with no answer, and at once for a missing CRD or permission. So does a pass that reads a
//     missing or forbidden kind, until that is mended.
//   - Discovery that hangs is given up after 20 s, a streamed list after 5 s of silence, and a silent watch 30 s after
//     its timeout.
//   - A restore of etcd is followed, if the revision was raised and compacted as etcd's manual says.
//   - When the lease is lost, passes are cancelled. A cancelled pass still saves its status, unless the process exits
//     first, but sets no condition and releases no finalizer.
//   - A watch for Track or a set ends a minute after the last object that needs it has gone.
//
// [contract]: https://github.com/ctrlkit/ctrlkit/blob/main/docs/lifecycle.md#what-the-kit-promises
package ctrlkit
