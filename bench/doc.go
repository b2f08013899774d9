// Bench runs one operator, written three ways, on a control plane of its own, and
// compares what each costs. docs/performance.md has the results, and the method in short.
//
// Its forms:
//
//	make bench                                    # every case; rewrites the page's tables and chart
//	go run ./bench -cases plain,children -rounds 1
//	go run ./bench -cases plain -profiles /tmp/p  # CPU and heap profiles; the profiler adds 1 MB of heap
//
// # The figures
//
// The objects are changed while the operator is down, so making the load is not timed. Each phase starts a new operator
// process, and ends when that is at rest and the benchmark has found every object and child right. The operators take
// turns, and each round is led by another. Cases run one after another, so the times of 1k and 10k are minutes apart,
// and the second is a single sample. etcd is 3.7, behind which the API server streams lists.
//
// The listed and streamed cases are one restart against a mock, until every object has had its first pass. Each object
// has a finalizer, a Ready condition and three managedFields entries. For listed, the mock refuses to stream.
//
//   - A target is met only if it holds in every round. Its ratio is taken within each round.
//   - Time runs from the operator's first write to the end of its last, summed over the phases, and a phase with no
//     write counts as zero.
//   - Start to first call and restart run from the operator's start to its first call of the handler, and to its last
//     call or request, in the restart phase.
//   - Processor time is that of the operator's whole process. Peak heap includes garbage, and is sampled every 5 ms.
//   - Writes are all that were sent, refused ones too. Live reads are requests for one object. Calls are those of the
//     handler, for an object that exists.
//   - Heap is the growth of the process's live heap from before the operator starts until the restart has settled. The
//     scheme is there before. For shards it is their sum.
//   - Added latency delays each request on its way out, so a reply and the watch event of its write race as they do on
//     any network.
//   - Idle is part of the restart: after it has settled, the operator is watched for 10 more seconds in 10k, and for
//     one in children and track.
//   - Child deletes are left to the garbage collector by the baselines. So the benchmark removes the children before
//     the timed delete phase, and counts the deletes in a small untimed run.
//   - Steady edits go to a running operator on a fixed schedule. A wait lasts from when the edit was due until a watch
//     shows Ready for it. If that watch has to be resumed, the run says so.
//   - The backlog is one more restart, with a handler slowed so that the unchanged objects take 5 seconds. Five objects
//     that have had no pass yet are then edited.
//
// go test ./bench holds the operators to their request counts.
package main
