// Package ensure keeps a set of default objects in a cluster, without trampling
// an administrator's edits.
//
// A missing object is created. For one that exists, the annotation
// ctrlkit.dev/auto-update says who decides. A mandatory object is overwritten
// whatever it says. A suggested one is overwritten while it is "true", and an
// administrator takes the object over by setting it to "false". An object that
// leaves the set is deleted, but only if this set marked it and the annotation is
// still "true".
//
// Replicas may ensure one set at once. A call with nothing to do writes nothing.
//
// # Who decides
//
// Where a suggested object's annotation is absent or malformed, it is overwritten only if the set made it and it is at
// generation 1. Otherwise it is left, and marked "false". A value in your own manifest is replaced. Overwriting is a
// server-side apply, by the same rules as for a child. A change to an immutable field is an error: rename the object.
//
// # Pruning
//
// Each object records the set's kinds and namespaces, and the namespace of each Pod that keeps it. So a later release
// prunes a kind that it no longer has, and installations that run in different namespaces leave each other's objects
// alone: the last to drop a shared one deletes it. Others are told apart only by the namespaces of their objects. If you
// move the program to another namespace, remove the annotation ctrlkit.dev/ensure-reach from its objects, or they are
// kept for the old installation. A set with no object in any namespace fails if those with its label are of several.
//
// Nothing of a kind is pruned in a round in which one of that kind failed, and in a set with workloads a failure also
// keeps what those can refer to. What holds data is pruned only if Kinds names it, nothing failed, and neither a listed
// object nor a claim of the set would go with it. Everything else in such a Namespace does go. Without
// access to all namespaces, pruning looks where the set has, or has recorded, an object.
//
// # Loading
//
// [Load] takes several YAML documents, anchors, JSON, List kinds and plain arrays. Scalars are read as kubectl reads
// them, so yes is a boolean. From an exported object it drops what belongs to its old cluster: status, owners,
// finalizers, the marks of kubectl, Kubernetes and this kit, cluster IPs, a Job's generated selector, a claim's
// provisioned volume, an aggregated role's rules, and UIDs in references. A nodePort stays, since it may have been
// chosen.
package ensure
