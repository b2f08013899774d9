package main

import (
	"os"
	"strings"
	"testing"
)

func TestTheDocsShowTheRealGraphAndSample(t *testing.T) {
	graph, err := newGraph(nil, address{})
	if err != nil {
		t.Fatal(err)
	}
	read := func(path string) string {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	drawing, sample := "```mermaid\n"+graph.Mermaid()+"```\n", "```yaml\n"+read("shop.yaml")+"```\n"
	for _, block := range []string{drawing, sample} {
		if !strings.Contains(read("README.md"), block) {
			t.Errorf("README.md lacks this block:\n%s", block)
		}
	}
}
