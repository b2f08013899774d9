package contract

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func readmeProgram(t *testing.T) string { return goBlock.FindStringSubmatch(read(t, "README.md"))[1] }

func squeezed(code string) string { return strings.Join(strings.Fields(code), " ") }

// The README's program is built by the test of installing.
func TestEveryGoBlockIsAnExcerptOfCompiledCode(t *testing.T) {
	code := []string{squeezed(readmeProgram(t))}
	for _, path := range files(t, ".go") {
		code = append(code, squeezed(read(t, path)))
	}
	all := strings.Join(code, "\n")
	for _, page := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			if !strings.Contains(all, squeezed(block[1])) {
				t.Errorf("%s has code that is in no Go file:\n%s", page, block[1])
			}
		}
	}
}

func TestTheTutorialHasEachOfItsFilesWhole(t *testing.T) {
	for _, path := range files(t, "") {
		if strings.HasPrefix(path, "examples/tutorial/") && !strings.Contains(read(t, "docs/tutorial.md"), "\n"+read(t, path)+"```\n") {
			t.Errorf("the tutorial does not have %s as it is", path)
		}
	}
}

func TestTheReadmeOpensWithAShortProgramAndListsEveryPage(t *testing.T) {
	if program := readmeProgram(t); !strings.HasPrefix(program, "package main\n") || strings.Count(program, "\n") > 35 {
		t.Errorf("want a whole program of at most 35 lines, got %d", strings.Count(program, "\n"))
	}
	for _, page := range files(t, ".md") {
		if strings.HasPrefix(page, "docs/") && !strings.Contains(read(t, "README.md"), "("+page+")") {
			t.Errorf("the README does not link to %s", page)
		}
	}
}

func TestTheManualStaysShort(t *testing.T) {
	total := 0
	for _, page := range files(t, ".md") {
		words := len(strings.Fields(read(t, page)))
		if strings.HasPrefix(page, "docs/") || page == "README.md" {
			total += words
		}
		if strings.HasPrefix(page, "docs/guides/") && words >= 1000 {
			t.Errorf("%s has %d words", page, words)
		}
	}
	if total >= 18_000 {
		t.Errorf("the manual has %d words", total)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	notInAnchor := regexp.MustCompile(`[^a-z0-9 _-]`)
	for _, page := range files(t, ".md") {
		prose := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`").ReplaceAllString(read(t, page), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(filepath.Join(root, target))
			found := err == nil && anchor == ""
			if err == nil && !found {
				for _, title := range heading.FindAllStringSubmatch(read(t, target), -1) {
					found = found || anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
				}
			}
			if !found {
				t.Errorf("%s has a broken link %s", page, match[0])
			}
		}
	}
}
