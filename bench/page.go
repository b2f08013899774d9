package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"k8s.io/client-go/discovery"
)

const (
	pageBegin = "<!-- go run ./bench writes from here -->\n"
	pageEnd   = "<!-- to here -->\n"
	chartFile = "performance.svg"
)

// readPage returns what comes before and after the benchmark's part of the page.
func readPage(path string) (before, after string, _ error) {
	page, err := os.ReadFile(path)
	if err != nil {
		return "", "", fmt.Errorf("%w: run from the root of the repository, or set -page", err)
	}
	before, rest, _ := strings.Cut(string(page), pageBegin)
	_, after, ok := strings.Cut(rest, pageEnd)
	if !ok {
		return "", "", fmt.Errorf("%s needs the lines %q and %q", path, pageBegin, pageEnd)
	}
	return before, after, nil
}

func rewritePage(path, text, chart string) error {
	before, after, err := readPage(path)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(filepath.Dir(path), chartFile), []byte(chart), 0o644); err != nil {
		return err
	}
	image := fmt.Sprintf("![Time, writes and heap of the three operators](%s)", chartFile)
	return os.WriteFile(path, []byte(before+pageBegin+"\n"+image+"\n\n"+text+"\n"+pageEnd+after), 0o644)
}

func (c *cluster) provenance(took time.Duration) string {
	chip, server := runtime.GOARCH, "of unknown version"
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if name := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(cpuinfo); name != nil {
		chip = string(name[1])
	}
	if api, err := discovery.NewDiscoveryClientForConfig(c.plane.Config()); err == nil {
		if version, err := api.ServerVersion(); err == nil {
			server = version.Major + "." + version.Minor
		}
	}
	return fmt.Sprintf("Measured by `%s` in %s, on %d cores (%s, %s) that the operator shares with etcd and\nkube-apiserver %s, with %s. "+
		"Figures are medians, with the range over the rounds in brackets.",
		strings.Join(append([]string{"go run ./bench"}, os.Args[1:]...), " "), took.Round(time.Second),
		runtime.NumCPU(), chip, runtime.GOOS, server, runtime.Version())
}

func (s scenario) title() string {
	title := fmt.Sprintf("%d objects", s.objects)
	if s.children > 0 {
		title += fmt.Sprintf(" with %d children each", s.children)
	}
	if s.declared {
		title += ", whose set is a step of a graph"
	}
	if s.track {
		title += " that track one ConfigMap"
	}
	if s.shards > 0 {
		title += fmt.Sprintf(" in %d shards", s.shards)
	}
	if s.unrelated > 0 {
		title += fmt.Sprintf(", among %d ConfigMaps of %d KB", s.unrelated, unrelatedSize/1000)
	}
	if s.latency > 0 {
		title += fmt.Sprintf(", %d ms added to each request", s.latency.Milliseconds())
	}
	if s.mocked {
		title += " that are settled, at a restart against a mock"
	}
	if s.edits > 0 {
		title += fmt.Sprintf(", %d edits at %d a second, from edit to Ready", s.edits, s.rate)
	}
	return title
}

type table struct{ strings.Builder }

func (t *table) row(cells ...string) { fmt.Fprintf(t, "| %s |\n", strings.Join(cells, " | ")) }

func (t *table) head(cells ...string) {
	t.row(cells...)
	fmt.Fprintf(t, "|%s\n", strings.Repeat(" --- |", len(cells)))
}

// markdown is the whole report, for those who work on the kit.
func (all results) markdown() string {
	var t table
	t.WriteString("### Targets\n\n")
	t.head("case", "target", "measured", "met")
	for _, v := range all.verdicts() {
		t.row(v.cases, v.target, v.measured, map[bool]string{true: "yes", false: "**no**"}[v.met])
	}
	t.WriteString("\n### Cases\n")
	for _, r := range all {
		fmt.Fprintf(&t, "\n`%s`: %s. Rounds: %d.\n\n", r.name, r.title(), r.rounds)
		r.tabulate(&t)
	}
	if losses := all.losses(); len(losses) > 0 {
		t.WriteString("\n### Where ctrlkit loses\n\nEvery time, wait, heap and count of writes in which it is more than 10% behind:\n\n")
		t.head("case", "figure", "behind", "by")
		for _, loss := range losses {
			t.row(loss...)
		}
	}
	return t.String()
}

func (r result) tabulate(t *table) {
	line := func(first string, cell func(style) string) []string {
		cells := []string{first}
		for _, how := range r.styles {
			cells = append(cells, cell(how))
		}
		return cells
	}
	t.head(line("", func(how style) string { return string(how) })...)
	for _, m := range r.metrics() {
		t.row(line(m.name, func(how style) string { return r.spread(how, m).text(m.format) })...)
	}
	if r.children > 0 {
		t.row(line("child deletes per object, untimed", func(how style) string { return fmt.Sprintf("%.2f", r.childDeletes[how]) })...)
	}
}

func (all results) losses() (rows [][]string) {
	for _, r := range all {
		judged := []metric{seconds, writes, heap, restartTime}
		if r.edits > 0 || r.mocked {
			judged = r.metrics()
		}
		for _, m := range judged {
			for _, other := range r.styles {
				if ratio := r.ratio(other, m); ratio > 1.1 {
					rows = append(rows, []string{r.name, m.name, string(other), fmt.Sprintf("%.2f×", ratio)})
				}
			}
		}
	}
	return rows
}
