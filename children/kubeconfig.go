package children

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ctrlkit/ctrlkit/internal/manifest"
)

// maxKubeconfig is as much as a Secret holds.
const maxKubeconfig = 1 << 20

// Kubeconfig returns the config of a kubeconfig's current context, for [Set].Cluster. A kubeconfig is a tenant's
// input, so it refuses what would run a program or a plugin, read a file of the operator's, or go through a
// proxy. Its errors quote nothing from data. The tenant still picks the address to which the operator connects.
func Kubeconfig(data []byte) (*rest.Config, error) {
	config, err := parseKubeconfig(data)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig cannot be used: %w", err)
	}
	return config, nil
}

func parseKubeconfig(data []byte) (*rest.Config, error) {
	if len(data) > maxKubeconfig {
		return nil, errors.New("it is larger than 1 MiB: cut it down with kubectl config view --minify --flatten")
	}
	text, err := manifest.Text(data)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty: check the name of its key")
	}
	file, err := clientcmd.Load([]byte(text))
	if err != nil {
		return nil, errors.New("it is not the YAML or JSON of one: check it with kubectl config view, and that it is not in base64 twice")
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil || current.AuthInfo != "" && file.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New("its current-context does not name a context with a cluster and a user that it has: set one with kubectl config use-context")
	}
	cluster, user := file.Clusters[current.Cluster], cmp.Or(file.AuthInfos[current.AuthInfo], &clientcmdapi.AuthInfo{})
	const readsAFile = " would read a file of the operator's: embed it, as kubectl config view --flatten does"
	var refusals []error
	for _, field := range []struct {
		isSet   bool
		refusal string
	}{
		{user.Exec != nil, "exec would run a command: give a token or client-certificate-data"},
		{user.AuthProvider != nil, "auth-provider would run a plugin: give a token or client-certificate-data"},
		{user.TokenFile != "", "tokenFile would read a file of the operator's: give a token"},
		{user.ClientCertificate != "", "client-certificate" + readsAFile},
		{user.ClientKey != "", "client-key" + readsAFile},
		{cluster.CertificateAuthority != "", "certificate-authority" + readsAFile},
		{cluster.ProxyURL != "", "proxy-url would send requests elsewhere: remove it"},
	} {
		if field.isSet {
			refusals = append(refusals, errors.New(field.refusal))
		}
	}
	if server, err := url.Parse(cluster.Server); err != nil || server.Host == "" || server.User != nil || server.Scheme != "https" && server.Scheme != "http" {
		refusals = append(refusals, errors.New("server must be an address such as https://example.com:6443, with no user in it"))
	}
	if len(refusals) > 0 {
		return nil, errors.Join(refusals...)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err == nil {
		_, err = rest.TLSConfigFor(config)
	}
	if err != nil {
		return nil, errors.New("its credentials do not fit together: give one token, or client-certificate-data with its client-key-data, and certificates in PEM")
	}
	return config, nil
}
