package main

import (
	"bufio"
	"context"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/browser"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// It is not parallel, since the page sees the passes of the whole process.
func TestThePageLeadsFromAStuckNetworkToItsCauseInTwoClicks(t *testing.T) {
	b := browser.Start(t)
	ctx, stop := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	go func() { _ = out.CloseWithError(runWithPage(ctx, out, ":0")) }()
	defer func() {
		stop()
		_, err := io.Copy(io.Discard, printed)
		expect.NoError(t, err)
	}()
	var url string
	for lines := bufio.NewScanner(printed); url == "" && lines.Scan(); {
		url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(lines.Text())
	}

	expect.Eventually(t, "the fight shows", func() bool {
		b.Open(url)
		b.Click("Network shop/backup")
		return strings.Contains(b.Text(), "by old-sync-job\nstatus.id")
	})
	b.Screenshots("fight")

	b.Open(url)
	b.Screenshots("list")
	b.Click("Network shop/main")
	expect.Contains(t, b.Text(), "pending for", "terminating for", "InUse", "Subnet shop/private")
	b.Screenshots("story")
	b.Click("Instance shop/web")
	expect.Contains(t, b.Text(), "failing for", "DeleteFailed", "is protected against deletion")

	b.Click(" ago")
	expect.Contains(t, b.Text(), "A pass at", "reconcile Instance")
	b.Screenshots("pass")
}
