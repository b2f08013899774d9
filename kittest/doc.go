// Package kittest tests Kubernetes operators, whether or not they use ctrlkit.
//
// [InMemory] and [Real] give a test a [Cluster], and one test body runs on
// either. The operator gets [Cluster.Config], whose requests are recorded and
// can be made to fail; the test uses [Cluster.Client] and waits with [WaitFor],
// [WaitGone] and [Cluster.Settle]. [Cluster.Start] runs a whole operator, and
// [Cluster.Run] a single reconciler, pass by pass if need be.
//
// [Explore] finds the bugs that only a crash, a failed write or a stale cache
// brings out, by trying each in turn on a fake clock. [Manager] makes its
// operator from a kubebuilder project's set-up code, [Apply], [Patch] and [Delete]
// make its steps from YAML, and [Outside] extends its faults to external systems.
//
// An in-memory cluster and all helpers work inside [testing/synctest]. For that,
// importing this package removes the 1 ms pause from apimachinery's global error
// handlers, which on a fake clock would last for decades. It also sets klog's
// output, to drop what client-go says of the faults in Explore's runs.
//
// # Waits
//
// A wait that times out fails the test with the last state that it saw. A hot loop stops a fake clock, so there a wait
// also fails at over 2,000 writes to one object or 50,000 requests in a second. A loop that sends nothing hangs a wait
// until go test times out; Explore reports it after two real minutes.
//
// # Faults
//
// These names begin Explore's subtests. Each is followed by where it is tried and what happens.
//
//   - refused: each write; the operator gets a 500, and the server sees nothing
//   - reply-lost: each write; the server acts, and the operator gets a network error
//   - crash-before, crash-after: each write; the operator loses its connection and its memory, and is started again
//   - watch-held: each write and step; one resource's events come 65 seconds late, then one by one
//   - watch-expired: each write and step; those events never come, and the informer has to list again
//   - downtime-before, downtime-after: each write before the last step; a crash, and the operator is back only after
//     the user's next step
//   - downtime: each step; the operator is down while the user acts
//   - next-step-at: each write before the last step; the user's next step lands just before the write, with the
//     operator up
//   - deleted: each object that the operator made; someone deletes it; Namespaces, CRDs, claims in use, and what has
//     completed or belongs to an owner that has, are spared
//   - stale-restart: the end of each step; a crash, after which the operator's own kind is served for 65 seconds as it
//     was in the step before
//   - after_<fault>/<fault>: a fixed sample; a second fault follows one that was survived
//
// The sample has about 128 pairs, or two for each first fault if that is more. It prefers the writes by which the
// operator recovers. Where the second fault fails in the same way alone, the report shows that alone.
//
// A fault that never fired is skipped, and does not count as survived. So is one that keeps a step from succeeding, as
// when the step needs a child of the absent operator, or a webhook fails it while any watch is behind. Of identical
// writes in a step, the first three are tried.
//
// A fault can bring a step forward, onto the half-done work of the one before. Put a [Sleep] between the two where that
// rightly ends otherwise, as before a step that pauses an object.
//
// # The stale restart
//
// An informer's first list accepts any version, so a restarted operator can get its cache from an API server that lags.
// It then sees what it has already dealt with: an older spec, or the deleted namesake of a new object, whose cleanup
// destroys the new one's data.
//
// This needs a cluster with several API servers, and a first list that is not streamed. Servers stream by default in
// Kubernetes 1.32 and from 1.34, if their etcd is recent enough, and client-go asks for it from v0.35.
//
// The kinds that lag, one at a time, are the custom ones that the operator watches and a step writes, or else the
// built-in ones. Up to 16 versions of the step before are tried. Only a read with resourceVersion=0 gets the old one.
//
// The kit's controllers make sure of their cache before their first pass. A plain reconciler can compare its copy's
// resourceVersion with that from the manager's API reader, and return if they differ. If none of your clusters can lag,
// use -skip /stale-restart.
//
// # The clean run
//
// The subtest clean-run fails if, once a step has settled, every pass for an object still logs an error, or its last
// one was terminal. That is excused if a later step mends it, or if the object has worked before and its condition or
// phase tells of the error. The errors are those logged to the logger in the operator's context. If such a failure is
// what your trial is about, use -skip /clean-run.
//
// # What is compared
//
// Runs must agree in which objects exist and in every field. A difference is shown as a path with both values, a
// Secret's hidden.
//
//   - Arbitrary values are masked. The clean run is repeated three times with other UIDs, versions and start times. The
//     words of a value, and the parts of a name, that differ among these are masked, and the report lists their paths.
//     That covers an ID that a fake picks at random; one from a counter fails the run, with a line of advice. A masked
//     field must still be there. Outside a status, one that every clean run changed in a step must change, as a restart
//     annotation does.
//   - Bookkeeping is left out: the order of lists, resource versions, managed fields, generations, a workload's
//     revisions, ledgers, and the annotations of a hold and of a kept version. An observedGeneration counts as current or not.
//   - A condition that was True and is now False counts as absent, since many operators add one only once its trouble
//     has come.
//   - Churn is harm. The operator may not make or delete an object more often than in the clean run, even if the end is
//     the same. It may delete what it there left to the garbage collector, and children for an owner that has gone do
//     not count. After the fault deleted, or where a step has come upon half-done work, it may replace anything but
//     data.
//   - Data is a claim, a volume, a Namespace or a CRD. It counts as lost whoever deletes it. A new Pod must not mount
//     an old claim that the clean run had replaced: delete the claim before its Pod, and Kubernetes keeps it until the
//     Pod has gone.
//   - A missed state is no failure. An operator that was down, or was overtaken by the next step, may never see a
//     state. Each field may then match either the clean run or a run without faults that skips that state.
//   - The rest is yours. Trial.Normalize edits a copy of each object before it is compared, and Trial.Ignore leaves
//     objects out.
//
// # The report
//
// Failures count as one cause if they do the same harm; if they strike one object's writes, or an unbroken stretch of
// writes, and harm the same object; or if each loses just the object that it struck. That is a guess, so fix a cause
// and run again.
//
// Faults are tried in rounds, each with one of every kind from every step. Where Explore is called in a subtest, each
// pattern of -run and -skip needs one more slash in front. go test shows progress and early failures only with -v, or
// for the package in the current folder.
//
// # Operators that never rest
//
// Settled means 17 fake minutes without a change to any object, Events and Leases aside. Changes that go on for two
// hours fail with the writes that repeat.
//
// An operator that polls and changes nothing needs no help. If it writes the time of each poll, remove that field in
// Normalize. If it makes a Job every minute, wrap each step in [Within]. In a Within, faults strike the first six
// writes to each target, up to two minutes before its end, or half-way if that is later. From then on, a fault that
// costs the operator time may change how many objects have one generated or masked name.
//
// # What a trial owes
//
//   - No network. A socket stops the fake clock. After 20 real seconds Explore fails and shows the goroutines at fault.
//   - A manager that can start twice. kittest.Manager and ctrlkit.Run can. For a manager of your own, turn off metrics
//     and name validation, and give it the logger of the context. On controller-runtime v0.24, also set
//     UsePriorityQueue to false, as kittest.Manager and Cluster.Run do there: that queue can deadlock as it stops. A
//     plain controller then has no priorities, and after 100 quick retries gets 10 a second. The kit's controllers use
//     neither queue's order or limit.
//   - State in the right place. Make fakes in newTrial, and the operator's memory inside Operator or setUp.
//   - Work. A trial with neither a Check nor a write fails.
//   - Steps that do not poll. The cluster has settled before each. A step that polls for an operator that is down does
//     so for two fake hours, which is slow.
//   - Errors, not t.Fatal, from steps and Check.
//
// # Roles
//
// What the operator gets depends on what Options.Role holds:
//
//   - roles only, as config/rbac/role.yaml does: all of them
//   - bindings too, as the folder config/rbac does: the roles there that are bound to a ServiceAccount, each as far as
//     its binding reaches
//   - a Role or RoleBinding with no namespace: its rules in any namespace, but not across all. Beside a
//     ClusterRoleBinding they count only in the ServiceAccount's namespace, but for leader election.
//   - different roles for several ServiceAccounts, two versions of one role, or a ClusterRoleBinding of a Role: an
//     error: name only the operator's files
//
// A request beyond the role gets status 403. An operator may try all namespaces, be refused, and go on with one. The
// role is enforced in the operator's transport, so a webhook still sees the test's user. Remove a rule that no run used
// only with care: a path that no step takes, such as leader election, may need it.
//
// # Workloads
//
// Options.Workloads starts stand-ins that work in memory and on a real server. No container runs.
//
//   - Pod: It goes on the Node stand-in once its claims are bound. Two seconds later it runs, has an address, and is
//     ready unless a readiness gate is closed. When deleted, it stays terminating for two seconds, or for its grace
//     period if that is shorter.
//   - Deployment, ReplicaSet: They get their ReplicaSets and Pods. Both strategies, pausing, minReadySeconds, the
//     progress deadline and the history's limit are followed.
//   - StatefulSet: It gets its Pods, claims and ControllerRevisions. Its update strategy, partition, ordinals, Pod
//     management and claim retention are followed.
//   - DaemonSet: It gets one Pod.
//   - Job: Each Pod succeeds a second after it starts. Completions, parallelism, indexes, suspension, the backoff
//     limit, the deadline and the time to live are followed.
//   - PersistentVolumeClaim: After a second it is bound to the volume that it names, or else to a new one. If its class
//     exists, its binding mode and reclaim policy are followed. It grows on request, and stays while a Pod uses it.
//
// Those seconds are on the cluster's clock, so under testing/synctest they take no real time. The stand-ins write as
// the field managers kube-controller-manager, kube-scheduler and kubelet, adopt orphans, and meet admission webhooks.
//
// To fail a Pod, write Failed as its phase. A status that the test writes for a workload stays until the next change to
// the spec, if it has the current observedGeneration or, for a Job, a final condition.
//
// Left out: a Pod starts whatever its node selector, and though a ConfigMap or Secret that it mounts is missing. There
// are no CronJobs' Jobs, endpoints or addresses of load balancers. A Job's failure and success policies are ignored,
// and a failed Pod is replaced with no delay. A StatefulSet's claims get their owner when they are made, and its old
// revisions stay.
//
// # Limits
//
//   - Options.CRDs are installed without their descriptions, which would slow every run.
//   - Only kinds that the test or the operator writes are compared, in the namespaces where they do, and the claims of
//     the operator's StatefulSets.
//   - What client-go logs through klog in a run is dropped. To that end, importing kittest sets klog's output.
//   - A masked value may change when it should not, so an operator that picks a new password at each start passes.
//     Remember the value in newTrial and compare it in Check. To test the loss of its Secret, delete that in a later
//     step, since a fault strikes before the Check of its own step. A hash of something random is masked whole, so a
//     wrong one passes too.
//   - Harm that an operator which polls does only after two idle cycles in the last step goes unseen.
//   - Go cannot kill a goroutine. After a crash the old operator runs on until it returns, cut off from the cluster and
//     Outside and with its context ended. Other fakes should refuse an ended context; under ctrlkit.Run, a pass that is
//     already running keeps a live one while it drains. A panic on a goroutine of the operator's own ends the test
//     binary.
//   - Each write takes a fake millisecond, in which the caches catch up, and the writes, events and passes of one
//     instant come in a fixed order. That makes verdicts repeat, and leaves staleness to the watch faults, but a race
//     between two controllers is tried in one order only. Verdicts can still vary if the operator acts in the order of
//     a Go map, draws random delays, or writes under a contended mutex, in which case writes take no time. Only under
//     kittest.Manager does a controller meet the objects that exist at its start in a fixed order, and its cache list
//     them by name. A bug that needs another order of a list goes unseen there.
//   - A deleted namespace waits just over five seconds before it is emptied, as on a real cluster, so put a Sleep
//     before a step that makes it again.
//   - A webhook's refusal while a watch is behind skips the fault, even if the operator did harm that led to it. A step
//     that expects a refusal fails if a stale cache lets its request in.
//   - Leader election works, but its renewals make every run slower.
//
// # What it has found
//
// Of 11 bugs that the Sieve project (github.com/sieve-project/sieve) reported, Explore finds 10. Each operator was at
// Sieve's commit, ported to the kit's libraries, with its database faked. The trials had Sieve's steps, Workloads, and
// no Check. Cassandra's also needed PodReady, and RabbitMQ's resize a StorageClass that allows expansion.
//
//   - pravega's ZooKeeper: 312 and 314 by stale-restart, 410 by the clean run, 453 by downtime-after.
//   - RabbitMQ: 648 and 653 by stale-restart, 782 by crash-after. Not 758, in which the operator misses a state and
//     ends as a run that skips it does.
//   - k8ssandra's cass-operator: 559 by stale-restart, 1023 and 1362 by crash-after.
//
// In agent-sandbox v0.1.0 it found a status that never names its Service, Pods left with no owner, and a running Pod
// deleted after a stale restart; one of 37 failures there was a false alarm. In LeaderWorkerSet v0.7.0 it found a
// revision that is made twice or not again, and Pods that roll back after a stale restart. Five runs of each trial gave
// the same verdicts.
package kittest
