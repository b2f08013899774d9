// Package dag builds a reconciler out of steps that depend on each other, and
// takes them down in reverse.
//
// A step starts as soon as the steps that it comes after are finished in this
// pass, so independent steps run concurrently. A step that is pending, fails or
// panics holds back its dependents and nothing else, also while it rests. Each step works on its own
// copy of the object, with the status changes of the steps before it.
//
// Every step runs on every pass: it must be safe to repeat, and its Delete must
// count what is absent as deleted. A Delete that is never Done keeps the steps
// before it from being deleted.
//
// # Results
//
// A step that returns Done or RequeueAfter lets its dependents start. In deletion only Done lets the steps before it
// go. The graph merges the actions and joins the errors, each with its step's name. A failing step costs no other its
// timer.
//
// # Status
//
// The changes of all steps, failed ones too, are saved in the pass's one status write. Request.SaveStatus in a step
// also saves those of the finished steps. Two independent steps that set one field differently are an error that names
// both. To pass on a secret, put its Secret's name in the status and read it through Request.Reader, since the cache
// may not have it yet.
//
// # Conditions
//
// A step's Condition is True with the reason Reconciled once it has finished. Otherwise it is False, with Pending,
// Failed, Deleting, DeleteFailed or Deleted. It is removed when the step is torn down. The conditions in a nested graph
// follow when that is held back or torn down.
//
// # Retiring a step
//
// Take it out of every other step's After, and ship one release in which its TearDownIf is always true. Remove it once
// every object has been done under that release, since its data and Secrets wait for that. A set of children in the
// object's own cluster can simply be removed. If a teardown is called off, what a BeforeDelete had made is deleted, and
// the next teardown runs it again. A step that is only held back does not call its teardown off.
package dag
