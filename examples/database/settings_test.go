package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBadSettingsNameTheFixAndNoPassword(t *testing.T) {
	const url = "postgres://admin:hunter2@127.0.0.1/postgres"
	for _, c := range []struct{ args, url, want string }{
		{"", url, "either -kubeconfig or -in-cluster"},
		{"-in-cluster -kubeconfig=file", url, "either -kubeconfig or -in-cluster"},
		{"-kubeconfig=file", "", "set POSTGRES_URL"},
		{"-kubeconfig=file", "postgres://admin:hunter2/@127.0.0.1:x", "POSTGRES_URL is not valid"},
		{"-kubeconfig=absent", url, "absent"},
		{"-kubeconfig=file " + url, url, "only flags"},
		{"-advertise=host", url, "missing port"},
		{"-advertise=:5432", url, "both a host and a port"},
		{"-selector==", url, "-selector"},
	} {
		_, err := parseSettings(strings.Fields(c.args), c.url, io.Discard)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want an error with %q and no password", c.args, err, c.want)
		}
	}
}

func TestFlagsReachTheSettings(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	content := `{clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}`
	if err := os.WriteFile(kubeconfig, []byte("---\n"+content), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{"-kubeconfig", kubeconfig, "-advertise=pooler:6432", "-namespaces=a,b", "-selector=shard=1"}
	s, err := parseSettings(args, "postgres://127.0.0.1/postgres", io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if s.advertised != (address{"pooler", "6432"}) || len(s.namespaces) != 2 || s.selector.String() != "shard=1" || s.cluster.Host != "https://127.0.0.1:1" {
		t.Errorf("got %+v", s)
	}
}
