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
	for page, blocks := range map[string][]string{"README.md": {drawing, sample}, "../../docs/dag.md": {drawing}} {
		for _, block := range blocks {
			if !strings.Contains(read(page), block) {
				t.Errorf("%s lacks this block:\n%s", page, block)
			}
		}
	}
}
