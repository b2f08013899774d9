package memcluster

// Vary gives the cluster other UIDs, generated names and resource versions from
// here on, a different series for each n. kittest.Explore calls it, through the
// transport of Config, to learn which values in an object are arbitrary.
func (t transport) Vary(n uint64) {
	t.cluster.mu.Lock()
	defer t.cluster.mu.Unlock()
	t.cluster.variation = n
	t.cluster.version += 1000 * n
}
