// Soak runs replicas of an operator on a control plane of its own, kills them,
// restarts the API server and spoils their requests, and then checks a ledger of
// the external resources that they managed.
//
// Its forms:
//
//	make soak                                    # the full form, for three operators side by side
//	go run ./hack/soak -seed 7 -operators sound  # another seed, one operator
//	go test ./hack/soak                          # the short form
//
// Each operator gets an etcd and a kube-apiserver of its own, on loopback. The exit status is 0 only if every planned
// life and fault took place and each operator got its expected verdict. After a failure the replicas' logs are kept,
// and their folder is printed. On a machine that is busy with other work, leaders may lose the short lease again and
// again before they reach the last objects, which are then reported as stuck. Run the soak alone, or raise -lease.
//
// # Method
//
// The operator keeps one external resource for each object. Three replicas run under leader election with a lease of 4
// seconds (-lease), and one that ends is replaced.
//
//   - sound: on the root package alone: it looks the resource up by UID, creates it if there is none, and destroys it
//     in Delete
//   - whole: a dag of an external.Resource and a children.Set, with Uses on a Secret that is deleted just before the
//     object; searches show a new resource only after 300 ms
//   - no-finalizer, no-election: sound with one guard switched off
//
// The ledger is the provider of those resources, and lives in the soak's own process. Every create makes a new
// resource, so it hides no mistake. Handlers tell it when they begin and end.
//
// The users take 24 names through life after life: create, up to two edits, delete. Two changes in three wait for
// Ready, and the rest race the operator. A quarter of the objects have a foreign finalizer that goes while the operator
// removes its own. A quarter get one by server-side apply while the operator adds its own, and keep it until the
// operator has let go.
//
// The faults, and when they strike:
//
//   - kill -9 of the leader: inside one of its next 40 calls to the ledger, after the effect and before the reply, or
//     up to 50 ms later
//   - SIGTERM to the leader: at such a call, or up to 50 ms later
//   - a restart of the API server: likewise; it stays down for up to a lease
//   - 429, 500, a lost reply: each for 3% of a replica's requests once it has started, those for the lease too, and
//     once among a leader's first writes; only writes to objects are counted
//   - an expired watch: up to once on a standby and twice on a leader, after its events were held back for up to a
//     second; only a leader's are counted
//   - a provider that does the work and reports a failure: 3% of the calls; and a fifth of the Delete passes are
//     pending
//
// The seed fixes each object's story, the order and trigger of the kills and restarts, and each replica's dice. The
// scheduler decides the rest, so two runs of one seed differ in detail.
//
// The violations, and how they show:
//
//   - a leaked resource: it is still in the ledger when every object has gone
//   - a doubled resource: one UID got a second resource, even if both were destroyed
//   - a false Ready: when a user has waited for it, Ready is true on the current generation, but the resource that the
//     status names is missing, another object's or out of date
//   - a stuck object: it is not Ready, released or gone within 3 minutes, or a Secret or a child of whole is left at
//     the end; this ends the run
//   - a call without credentials: the Secret that an object of whole uses has gone by the end of a call
//   - a resurrected object: a UID that no user created, or CreateOrUpdate after Delete for one UID
//   - a vanished object: it is gone before its user has deleted it
//   - a foreign finalizer lost: it is missing, or the object is gone, before its owner removed it
//   - overlapping passes: a handler begins for a name while another runs, in any process
//   - a crash: a replica panics, even if it recovers; exits unasked; or does not exit after SIGTERM
//
// Tests make the detectors fire. With a guard switched off, the soak demands the damage: no-finalizer must leak, and
// no-election must overlap.
//
// # What it does not show
//
// No operator here uses observe or ensure; those meet their faults under Explore. The soak also stays clear of two
// limits, and measures overlap narrowly:
//
//   - It does not freeze a leader for longer than its lease, and the ledger refuses calls that arrive from a killed
//     process. With a provider that may carry out such a call late, key creates by UID.
//   - Its users delete an object that has no finalizer yet with a resourceVersion precondition, so the server cannot
//     lose a finalizer to that race.
//   - Overlap is measured between handlers. A deposed leader may still finish a status write, which its resourceVersion
//     guards.
package main
