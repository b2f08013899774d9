package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// syntaxError is a fault at a line of a chunk.
type syntaxError struct {
	line int
	text string
}

func (e *syntaxError) Error() string { return e.text }

// parse returns the documents of a chunk: one of YAML, or any number of JSON. With
// an error, always a *syntaxError, it returns those before the fault.
func parse(text string, namedJSON bool) ([]*yaml.Node, error) {
	content := skipBlank(text)
	if content == "" {
		return nil, nil
	}
	// Blank lines in place of what leads up to the content keep the line numbers.
	lead := text[:len(text)-len(content)]
	indent := strings.ReplaceAll(lead[strings.LastIndexByte(lead, '\n')+1:], byteOrderMark, "")
	text = strings.Repeat("\n", strings.Count(lead, "\n")) + indent + content
	if !strings.ContainsAny(content[:1], "{[") && (!namedJSON || !strings.ContainsAny(content[:1], "/`")) {
		return parseYAML(text)
	}
	roots, jsonErr := parseJSON(text)
	// Broken JSON is often valid YAML with another meaning.
	if jsonErr == nil || namedJSON || len(roots) > 0 {
		return roots, jsonErr
	}
	roots, err := parseYAML(text)
	if err != nil && strings.HasPrefix(strings.TrimLeft(content, "[{ \t\n"), `"`) {
		return nil, jsonErr
	}
	return roots, err
}

func parseYAML(text string) ([]*yaml.Node, error) {
	root, err := decodeYAML(text)
	if err != nil {
		return nil, locate(text, err)
	}
	return root.Content, nil
}

func decodeYAML(text string) (*yaml.Node, error) {
	var root, rest yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&root); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	// The parser ends a document at a line that is indented less than its first.
	switch err := decoder.Decode(&rest); {
	case err == nil:
		return nil, fmt.Errorf("yaml: line %d: a document starts after an unusual line break", rest.Line)
	case !errors.Is(err, io.EOF):
		return nil, err
	}
	return &root, nil
}

var (
	yamlMessage   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '.*' referenced`)
)

// searchLimit bounds the bytes that locate parses.
const searchLimit = 16 << 20

// locate finds the line of a fault. The parser names none for some faults, and for
// others the line before the enclosing block, which may be far above. So this
// looks for the shortest run of lines that fails in the same way.
func locate(text string, err error) *syntaxError {
	match := yamlMessage.FindStringSubmatch(err.Error())
	reported, _ := strconv.Atoi(match[1])
	var ends []int
	offset := 0
	for line := range strings.Lines(text) {
		offset += len(line)
		ends = append(ends, offset)
	}
	low, high := min(max(reported, 1), len(ends)), len(ends)
	for budget := searchLimit; low < high; {
		middle := (low + high) / 2
		if budget -= ends[middle-1]; budget < 0 {
			break
		}
		if _, again := decodeYAML(text[:ends[middle-1]]); again != nil && again.Error() == err.Error() {
			high = middle
		} else {
			low = middle + 1
		}
	}
	problem := unknownAnchor.ReplaceAllString(match[2], "an alias has no anchor: put a value that starts with * in quotes")
	return &syntaxError{line: low, text: "invalid YAML: " + problem + yamlHint(text, low)}
}

// yamlHint names the likely cause of a fault, where the parser's words would not.
func yamlHint(text string, line int) string {
	lines := strings.SplitN(text, "\n", line+1)
	switch content := strings.TrimLeft(lines[line-1], " "); {
	case strings.HasPrefix(content, "```"):
		return ": remove the Markdown fence"
	case strings.Contains(content+lines[max(line-2, 0)], "\u00a0"):
		return ": replace the no-break space (U+00A0) on this line or the one before"
	case strings.HasPrefix(content, "\t"):
		return ": indent with spaces, not tabs"
	default:
		return ""
	}
}

// parseJSON does not use the YAML parser, which refuses surrogate pairs, long keys
// and values that follow one another.
func parseJSON(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	lines := &lineCounter{text: text, line: 1}
	for rest := skipBlank(text); rest != ""; {
		start := len(text) - len(rest)
		// A first reading finds faults, and nesting too deep for the second.
		var raw json.RawMessage
		if err := json.NewDecoder(strings.NewReader(rest)).Decode(&raw); err != nil {
			at := len(strings.TrimRight(text, " \t\n"))
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at = start + int(syntax.Offset) - 1
			}
			return roots, &syntaxError{line: lines.at(at), text: "invalid JSON: " + err.Error() + jsonHint(text[:at], text[at:])}
		}
		decoder := json.NewDecoder(strings.NewReader(rest[:len(raw)]))
		decoder.UseNumber()
		roots = append(roots, jsonNode(decoder, func() int { return lines.at(start + int(decoder.InputOffset())) }))
		rest = skipBlank(rest[len(raw):])
	}
	return roots, nil
}

func jsonHint(before, fault string) string {
	switch {
	case strings.HasPrefix(fault, "```"):
		return ": remove the Markdown fence"
	case strings.HasPrefix(fault, "/"):
		return ": JSON has no comments"
	case strings.IndexAny(fault, "]}") == 0 && strings.HasSuffix(strings.TrimSpace(before), ","):
		return ": remove the comma before it"
	default:
		return ""
	}
}

// jsonNode reads one value of JSON that is known to be valid.
func jsonNode(decoder *json.Decoder, line func() int) *yaml.Node {
	token, _ := decoder.Token()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: line()}
	switch token := token.(type) {
	case json.Delim:
		if n.Kind = yaml.SequenceNode; token == '{' {
			n.Kind = yaml.MappingNode
		}
		for decoder.More() {
			n.Content = append(n.Content, jsonNode(decoder, line))
		}
		_, _ = decoder.Token()
	case string:
		n.Value, n.Style = token, yaml.DoubleQuotedStyle
	case json.Number:
		if n.Value = token.String(); n.ShortTag() == "!!str" {
			n.Tag = "!!float" // out of range, which must not pass for text
		}
	case bool:
		n.Value = strconv.FormatBool(token)
	}
	return n
}

// lineCounter turns rising offsets into lines.
type lineCounter struct {
	text         string
	offset, line int
}

func (c *lineCounter) at(offset int) int {
	if offset > c.offset {
		c.line, c.offset = c.line+strings.Count(c.text[c.offset:offset], "\n"), offset
	}
	return c.line
}
