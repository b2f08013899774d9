// Package browser drives a headless Chromium through ChromeDriver, for tests of pages on loopback.
package browser

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// Browser is one window. JavaScript is turned off for the pages in it.
type Browser struct {
	t       testing.TB
	session string
}

type fields = map[string]any

var startedOn = regexp.MustCompile(`started successfully on port (\d+)`)

// Start opens a window until the test ends. Without chromium and chromedriver on PATH the
// test is skipped, or fails if $CI is set.
func Start(t testing.TB) *Browser {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err == nil {
		_, err = exec.LookPath("chromedriver")
	}
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("run hack/install browser: %v", err)
	}
	expect.NoError(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // without which it does not start as root
	}
	b := &Browser{t: t, session: startDriver(t) + "/session"}
	created := call[struct{ SessionID string }](b, http.MethodPost, "", fields{"capabilities": fields{"alwaysMatch": fields{"goog:chromeOptions": fields{
		"binary": chromium, "args": args, "prefs": fields{"profile.managed_default_content_settings.javascript": 2},
	}}}})
	b.session += "/" + created.SessionID
	t.Cleanup(func() { call[struct{}](b, http.MethodDelete, "", fields{}) })
	return b
}

func startDriver(t testing.TB) (url string) {
	driver := exec.Command("chromedriver", "--port=0")
	output, err := driver.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, driver.Start())
	t.Cleanup(func() {
		_ = driver.Process.Kill() // it has no other way to end
		_ = driver.Wait()
	})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if match := startedOn.FindStringSubmatch(lines.Text()); match != nil {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return "http://127.0.0.1:" + match[1]
		}
	}
	t.Fatal("chromedriver ended before it named its port")
	return ""
}

func call[Value any](b *Browser, method, path string, body fields) Value {
	b.t.Helper()
	var data []byte
	if body != nil {
		data, _ = json.Marshal(body) // it holds only texts and numbers
	}
	req, err := http.NewRequest(method, b.session+path, bytes.NewReader(data))
	expect.NoError(b.t, err)
	req.Close = true
	resp, err := (&http.Client{Timeout: 2 * expect.Patience}).Do(req)
	expect.NoError(b.t, err)
	defer resp.Body.Close()
	data, err = io.ReadAll(resp.Body)
	var reply struct{ Value Value }
	if err != nil || resp.StatusCode != http.StatusOK || json.Unmarshal(data, &reply) != nil {
		b.t.Fatalf("%s %s %v: %v %.300s", method, path, body, err, data)
	}
	return reply.Value
}

// Open loads a page.
func (b *Browser) Open(url string) { call[struct{}](b, http.MethodPost, "/url", fields{"url": url}) }

func (b *Browser) element(using, value string) (path string) {
	b.t.Helper()
	for _, id := range call[map[string]string](b, http.MethodPost, "/element", fields{"using": using, "value": value}) {
		path = "/element/" + id
	}
	return path
}

// Click follows the first link that has text in it.
func (b *Browser) Click(text string) {
	b.t.Helper()
	call[struct{}](b, http.MethodPost, b.element("partial link text", text)+"/click", fields{})
}

// Text returns what the page shows.
func (b *Browser) Text() string {
	return call[string](b, http.MethodGet, b.element("css selector", "body")+"/text", nil)
}

// Screenshots saves the page wide and light, and narrow and dark, in the test's artifact folder.
func (b *Browser) Screenshots(name string) {
	for scheme, width := range map[string]int{"light": 1100, "dark": 400} {
		for command, params := range map[string]fields{
			"Emulation.setEmulatedMedia":         {"features": []fields{{"name": "prefers-color-scheme", "value": scheme}}},
			"Emulation.setDeviceMetricsOverride": {"width": width, "height": 620, "deviceScaleFactor": 1, "mobile": false},
		} {
			call[struct{}](b, http.MethodPost, "/goog/cdp/execute", fields{"cmd": command, "params": params})
		}
		file := filepath.Join(b.t.ArtifactDir(), fmt.Sprintf("%s-%s.png", name, scheme))
		expect.NoError(b.t, os.WriteFile(file, call[[]byte](b, http.MethodGet, "/screenshot", nil), 0o600))
	}
}
