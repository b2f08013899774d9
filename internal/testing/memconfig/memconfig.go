// Package memconfig holds the settings of a memcluster that only this module's programs
// and kits change: most are what a flag of kube-apiserver would.
package memconfig

import (
	"net/netip"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// EnvtestWriteTime is about as long as a real server takes for a write. Suites count on
// that, unawares, for a manager's cache to have seen the write before their next step.
const EnvtestWriteTime = 5 * time.Millisecond

// Settings change a cluster. The zero value changes nothing.
type Settings struct {
	ServiceRange netip.Prefix      // of IPv4 addresses, with 8 to 30 bits
	NodePorts    utilnet.PortRange // for Services
	Plugins      Plugins

	AllowAll     bool     // roles bind nobody
	NoAnonymous  bool     // a request with no credentials gets status 401
	NoPrivileged bool     // a privileged container is invalid
	Issuer       string   // of tokens
	Audiences    []string // for which the cluster accepts a token; the default is the issuer

	Unique    bool          // UIDs, generated names and addresses differ from those of any other cluster
	WriteTime time.Duration // the answer to each write is held back so long
}

// Apply changes the cluster behind a config that came from its Config method. It must come before the first request.
func (s Settings) Apply(cluster *rest.Config) {
	cluster.Transport.(interface{ Configure(Settings) }).Configure(s)
}
