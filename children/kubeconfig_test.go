package children_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func kubeconfig(cluster, user string) string {
	return `apiVersion: v1
kind: Config
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters:
- name: a
  cluster: {` + cluster + `}
users:
- name: a
  user: {` + user + `}
- name: unused
  user: {exec: {command: anything}}
`
}

const server = `server: "https://spoke.example.com:6443"`

func TestAKubeconfigIsReadHoweverItWasSaved(t *testing.T) {
	clean := kubeconfig(server, "token: hunter2")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	expect.NoError(t, err)
	for _, saved := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), wide, "---\n" + strings.TrimSpace(clean)} {
		if config, err := children.Kubeconfig([]byte(saved)); err != nil || config.Host != "https://spoke.example.com:6443" || config.BearerToken != "hunter2" {
			t.Errorf("got %v, %v from %q", config, err, saved)
		}
	}
}

func TestAKubeconfigIsRefusedByNameAndNeverQuoted(t *testing.T) {
	for says, text := range map[string]string{
		"exec would":                  kubeconfig(server, "exec: {command: hunter2}"),
		"auth-provider would":         kubeconfig(server, "auth-provider: {name: hunter2}"),
		"tokenFile would":             kubeconfig(server, "tokenFile: hunter2"),
		"client-certificate would":    kubeconfig(server, "client-certificate: hunter2"),
		"client-key would":            kubeconfig(server, "client-key: hunter2"),
		"certificate-authority would": kubeconfig(server+", certificate-authority: hunter2", ""),
		"proxy-url would":             kubeconfig(server+", proxy-url: 'http://hunter2'", ""),
		"no user in it":               kubeconfig(`server: "https://me:hunter2@spoke.example.com"`, ""),
		"server must":                 kubeconfig("", "token: hunter2"),
		"do not fit":                  kubeconfig(server, "client-certificate-data: aHVudGVyMg==, client-key-data: aHVudGVyMg=="),
		"current-context":             strings.Replace(kubeconfig(server, ""), "current-context: a", "current-context: hunter2", 1),
		"not the YAML":                kubeconfig(server, "token: [hunter2]"),
		"base64 twice":                base64.StdEncoding.EncodeToString([]byte(kubeconfig(server, ""))),
		"is empty":                    "",
		"1 MiB":                       strings.Repeat("#", 1<<20+1),
	} {
		_, err := children.Kubeconfig([]byte(text))
		if expect.Error(t, err, says); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("it quotes the input: %v", err)
		}
	}
}
