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
package kittest
