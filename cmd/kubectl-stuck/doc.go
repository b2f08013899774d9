// Command kubectl-stuck is a kubectl plugin that says why objects are stuck in Terminating, and what to do about it.
// It asks only the API server, so it works for any operator's objects, also when that operator has gone.
//
//	kubectl stuck                                  everything that is being deleted
//	kubectl stuck namespace/shop                   one namespace, down to the causes
//	kubectl stuck secret/login -n shop             one object
//	kubectl stuck widgets --release FINALIZER      what taking a finalizer off would give up
//
// It only reads, unless --release comes with --yes.
//
// It takes kubectl's names for kinds and its connection flags, such as --context and --as. --limit bounds the entries
// under each line: 10 by default, and 0 for all. The exit code is 1 for an error, and 0 whatever is stuck.
//
// It lists metadata, in pages, and gets a whole object only to show its conditions: never a Secret or ConfigMap. Kinds
// that you may not list are named at the end. Control characters are printed escaped.
//
// # Releasing a finalizer
//
// A release skips the operator's cleanup, and cannot be undone. What that means depends on the object's ledger:
//
//   - an external resource: it stays at its provider
//   - a set of children: the garbage collector deletes those that the object owns, in any order; the rest stay
//   - a hold: it comes off, unless a user remains; a used object that was deleted then goes
//   - nothing, or there is none: the plugin cannot tell what is left behind
//
// Other finalizers stay. --yes calls Release, and needs its permissions. It selects afresh, and first prints every
// object whatever the limit: keep that output, since the ledgers go too.
//
// Only objects that are being deleted are released. To uninstall and keep what the others stand for, stop the operator
// and add --include-live.
//
// It refuses:
//
//   - Kubernetes' own finalizers: kubernetes, orphan, foregroundDeletion, and those under kubernetes.io or k8s.io;
//   - a hold whose user remains, or whose users it cannot list in all namespaces;
//   - an object that a live user still holds;
//   - a finalizer that no object has;
//   - -n with -A, or for a kind that has no namespace.
//
// # JSON
//
// -o json prints one object.
//
//   - items: the trees
//   - unlisted: each kind that could not be listed: resource, forbidden, error, and listedIn if one namespace could
//   - release: finalizer, dryRun, and the counts selected, released and live (spared)
//   - summary: the closing sentence, if any
//
// Each node has a type, a text whose wording may change, and whichever of these apply.
//
//   - type: object, finalizer, condition, api, note or more; in a release also external, set or hold
//   - object: apiVersion, kind, namespace, name, deletionTimestamp
//   - finalizer, managers: its name, and the field managers that added it
//   - condition: type, status, reason, message
//   - cause: NoController, DeleteFailed, Deleting, Paused, BadLedger, Finalizer, Hold, NotDeleted, Cycle, GracePeriod,
//     Kubernetes, APIUnavailable or Unlisted
//   - advice: a list of text and command
//   - children, more: the nodes below; how many were left out
//
// # Limits
//
//   - It cannot see whether an operator runs. It infers that from ctrlkit's conditions, so one that stopped after a
//     failed Delete still shows as failing.
//   - For a claim that a Pod keeps, it points to kubectl describe and does not name the Pod.
//   - It follows a chain for 32 objects, and then gives the command that goes on.
package main
