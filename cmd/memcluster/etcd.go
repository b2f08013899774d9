package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// claimPath is where a kube-apiserver of ours tells an etcd of ours that it now has the objects.
const claimPath = "/memcluster/claim"

var errNoSecondServer = errors.New("memcluster keeps the objects in the process of its kube-apiserver, so they outlive no restart and " +
	"cannot be shared; start a new Environment, or run this suite on the real programs")

func loopbackURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "http" || address.Port() == "" {
		return nil, errors.New("give a URL with no TLS, such as http://127.0.0.1:2379")
	}
	return address, checkLoopback(address.Hostname())
}

// runEtcd stores nothing. It answers envtest's check of health, and refuses whatever would count on stored data.
func runEtcd(ctx context.Context, args []string) error {
	var addresses []*url.URL
	var dataDir string
	flags := serverFlags{
		"data-dir": text(&dataDir),
		"listen-client-urls": each(func(item string) error {
			address, err := loopbackURL(item)
			addresses = append(addresses, address)
			return err
		}),
	}.ignore(`advertise-client-urls listen-peer-urls initial-advertise-peer-urls name logger log-level log-outputs log-format log-package-levels
		heartbeat-interval election-timeout snapshot-count max-snapshots max-wals quota-backend-bytes backend-batch-interval backend-batch-limit
		auto-compaction-mode auto-compaction-retention watch-progress-notify-interval experimental-watch-progress-notify-interval`,
		"unsafe-no-fsync debug enable-pprof")
	if err := flags.parse(etcdName, args); err != nil {
		return err
	}
	if len(addresses) == 0 || dataDir == "" {
		return errors.New("in place of etcd, it needs --listen-client-urls and --data-dir")
	}
	claimed := filepath.Join(dataDir, "memcluster")
	for _, path := range []string{claimed, filepath.Join(dataDir, "member")} {
		if _, err := os.Stat(path); err == nil {
			return fmt.Errorf("--data-dir=%q has been used before: %w", dataDir, errNoSecondServer)
		}
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"health":"true"}`) })
	mux.HandleFunc("POST "+claimPath, func(w http.ResponseWriter, _ *http.Request) {
		if err := os.Mkdir(claimed, 0o700); err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "memcluster does not support requests to etcd, which holds no data", http.StatusNotImplemented)
	})
	var sockets endpoints
	for _, address := range addresses {
		if _, err := sockets.listen(address.Hostname(), address.Port(), nil, notFromBrowsers(mux)); err != nil {
			return err
		}
		// Before controller-runtime v0.9, envtest waits for this line.
		fmt.Fprintln(os.Stderr, "serving insecure client requests on", address.Host)
	}
	return sockets.serve(ctx)
}

// claimEtcd fails if an API server has used this etcd before, since the suite would miss that one's objects.
func claimEtcd(ctx context.Context, etcd *url.URL) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, etcd.JoinPath(claimPath).String(), nil)
	if err != nil {
		return err
	}
	client := http.Client{
		Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("--etcd-servers: %w", err)
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusConflict:
		return fmt.Errorf("--etcd-servers=%q has had an API server before: %w", etcd, errNoSecondServer)
	}
	return fmt.Errorf("--etcd-servers=%q is not memcluster's etcd, so its data would go unread; take both programs from one folder", etcd)
}
