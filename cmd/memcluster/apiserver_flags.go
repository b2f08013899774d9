package main

import (
	"cmp"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/discovery"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// featureGates has a line Name=true or Name=false for each gate of the server that memcluster follows.
// TestTheFeatureGatesAreThoseOfTheRealServer records it, and keeps it true.
//
//go:embed gates.txt
var featureGates string

// apiServerOptions is what the flags of kube-apiserver say.
type apiServerOptions struct {
	address, port                 string
	insecureAddress, insecurePort string
	certDir, certFile, keyFile    string
	clientCAFile, tokenFile       string
	etcd                          []*url.URL
	settings                      memconfig.Settings
}

func readAPIServerFlags(args []string) (*apiServerOptions, error) {
	o := &apiServerOptions{settings: memconfig.Settings{
		// These are the defaults of kube-apiserver, most of which envtest overrides.
		ServiceRange: netip.MustParsePrefix("10.0.0.0/24"),
		Plugins:      memconfig.Plugins{memconfig.ServiceAccount: true},

		Unique: true, WriteTime: memconfig.EnvtestWriteTime,
	}}
	s := &o.settings
	var modes []string
	anonymous, privileged := true, false
	flags := serverFlags{
		"bind-address":          text(&o.address),
		"secure-port":           text(&o.port),
		"insecure-bind-address": text(&o.insecureAddress),
		"insecure-port":         text(&o.insecurePort),
		"cert-dir":              text(&o.certDir),
		"tls-cert-file":         text(&o.certFile),
		"tls-private-key-file":  text(&o.keyFile),
		"client-ca-file":        text(&o.clientCAFile),
		"token-auth-file":       text(&o.tokenFile),
		"anonymous-auth":        toggle(&anonymous),
		"allow-privileged":      toggle(&privileged),
		"etcd-servers": each(func(item string) error {
			address, err := loopbackURL(item)
			o.etcd = append(o.etcd, address)
			return err
		}),
		"authorization-mode": each(func(mode string) error {
			if modes = append(modes, mode); mode != "RBAC" && mode != "AlwaysAllow" {
				return errors.New("it has only the modes RBAC and AlwaysAllow")
			}
			return nil
		}),
		"service-account-issuer": {set: func(issuer string) error {
			s.Issuer = cmp.Or(s.Issuer, issuer) // later ones are only for tokens that another server has issued
			return nil
		}},
		"api-audiences": each(func(audience string) error {
			s.Audiences = append(s.Audiences, audience)
			return nil
		}),
		"service-cluster-ip-range":  {set: o.setServiceRange},
		"service-node-port-range":   {set: s.NodePorts.Set},
		"enable-admission-plugins":  each(func(name string) error { return o.switchPlugin(name, true) }),
		"disable-admission-plugins": each(func(name string) error { return o.switchPlugin(name, false) }),
		"admission-control":         {set: o.setAllPlugins},
		"feature-gates":             each(checkFeatureGate),
		"runtime-config":            each(checkRuntimeConfig),
		"version": boolean(func(bool) error {
			fmt.Println("Kubernetes", serverVersion())
			return flag.ErrHelp
		}),
	}.ignore(`v vmodule logging-format log-flush-frequency advertise-address external-hostname endpoint-reconciler-type apiserver-count
		service-account-key-file service-account-signing-key-file max-requests-inflight max-mutating-requests-inflight
		request-timeout min-request-timeout http2-max-streams-per-connection delete-collection-workers
		shutdown-delay-duration shutdown-watch-termination-grace-period storage-backend etcd-prefix etcd-compaction-interval
		default-watch-cache-size watch-cache-sizes kubelet-preferred-address-types kubelet-timeout`,
		"logtostderr alsologtostderr profiling contention-profiling enable-priority-and-fairness shutdown-send-retry-after watch-cache")
	if err := flags.parse(apiServerName, args); err != nil {
		return nil, err
	}
	o.address, o.port = cmp.Or(o.address, loopback), cmp.Or(o.port, "6443")
	s.AllowAll = len(modes) == 0 || slices.Contains(modes, "AlwaysAllow")
	s.NoAnonymous = !anonymous || s.AllowAll // as on the real server, lest anyone be allowed anything
	s.NoPrivileged = !privileged
	return o, nil
}

func (o *apiServerOptions) setServiceRange(value string) (err error) {
	network, err := netip.ParsePrefix(value)
	if err != nil || !network.Addr().Is4() || network.Bits() < 8 || network.Bits() > 30 {
		return errors.New("give one range of IPv4 addresses, from /8 to /30")
	}
	o.settings.ServiceRange = network
	return nil
}

// absentPlugins are those of kube-apiserver that memcluster lacks, and that can therefore only be off.
var absentPlugins = strings.Fields(`AlwaysDeny AlwaysPullImages CertificateSubjectRestriction ClusterTrustBundleAttest DenyServiceExternalIPs
	EventRateLimit ExtendedResourceToleration ImagePolicyWebhook LimitPodHardAntiAffinityTopology LimitRanger MutatingAdmissionPolicy
	NamespaceAutoProvision NamespaceExists NodeRestriction PodNodeSelector PodSecurity PodTolerationRestriction PodTopologyLabels
	ResourceQuota ValidatingAdmissionPolicy`)

func (o *apiServerOptions) switchPlugin(name string, on bool) error {
	switch plugin := memconfig.Plugin(name); {
	case slices.Contains(memconfig.AllPlugins, plugin):
		o.settings.Plugins[plugin] = on
	case name != "AlwaysAdmit" && (on || !slices.Contains(absentPlugins, name)):
		return fmt.Errorf("it has no admission plugin %q", name)
	}
	return nil
}

// setAllPlugins is for the old flag, which names all the plugins that are to run.
func (o *apiServerOptions) setAllPlugins(list string) error {
	for _, plugin := range memconfig.AllPlugins {
		o.settings.Plugins[plugin] = false
	}
	return each(func(name string) error { return o.switchPlugin(name, true) }).set(list)
}

// checkFeatureGate accepts a gate only as it is by default.
func checkFeatureGate(setting string) error {
	name, value, _ := strings.Cut(strings.TrimPrefix(setting, "kube:"), "=")
	on, err := strconv.ParseBool(value)
	if err != nil || !slices.Contains(strings.Fields(featureGates), fmt.Sprint(name, "=", on)) {
		return fmt.Errorf("its feature gates are fixed at the defaults of Kubernetes %s, and %q is not one of those", serverVersion(), setting)
	}
	return nil
}

// checkRuntimeConfig accepts a setting only if it agrees with what is served anyway.
func checkRuntimeConfig(setting string) error {
	key, value, _ := strings.Cut(setting, "=")
	on, err := strconv.ParseBool(cmp.Or(value, "true"))
	served := key == "api/ga" || key == "api/v1" || key == "v1"
	if parts := strings.Split(key, "/"); !served && len(parts) > 1 {
		withNewCluster(func(server *discovery.DiscoveryClient) {
			if list, err := server.ServerResourcesForGroupVersion(parts[0] + "/" + parts[1]); err == nil {
				served = len(list.APIResources) > 0
			}
		})
	}
	if err != nil || on != served || key == "api/all" {
		return fmt.Errorf("it serves all stable APIs and no others, which %q would change", setting)
	}
	return nil
}

func serverVersion() (version string) {
	withNewCluster(func(server *discovery.DiscoveryClient) {
		if info, err := server.ServerVersion(); err == nil {
			version = info.GitVersion
		}
	})
	return version
}

// withNewCluster asks a cluster about itself, so that no fact of it is written down twice.
func withNewCluster(ask func(*discovery.DiscoveryClient)) {
	if cluster, err := memcluster.New(memcluster.Options{}); err == nil { // only a CRD can be wrong
		defer cluster.Close()
		ask(discovery.NewDiscoveryClientForConfigOrDie(cluster.Config()))
	}
}
