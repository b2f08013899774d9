package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Everything that is printed passes through printable or writeJSON, so no other file has to think of the terminal.

// unsafe reports whether a terminal could take r for anything but a character: an escape, a line break, or a change of direction.
func unsafe(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }

// printable returns text on one line, with what is unsafe spelled as in Go.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text { // which turns a byte that is not UTF-8 into U+FFFD
		if unsafe(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func (r *report) write(to io.Writer, format string) error {
	w := bufio.NewWriter(to)
	if format != formatJSON {
		r.writeText(w)
	} else if err := r.writeJSON(w); err != nil {
		return err
	}
	return w.Flush()
}

// writeJSON also escapes what encoding/json lets through, so a parser still gets the text as it was.
func (r *report) writeJSON(w *bufio.Writer) error {
	if r.Items == nil {
		r.Items = []*node{}
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	for _, char := range string(data) + "\n" {
		if char == '\n' || !unsafe(char) {
			fmt.Fprintf(w, "%c", char)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, char) {
			fmt.Fprintf(w, `\u%04x`, unit)
		}
	}
	return nil
}

func (r *report) writeText(w io.Writer) {
	blocks := slices.Concat(r.Items, gapNodes(r.Unlisted))
	if r.Summary != "" {
		blocks = append(blocks, &node{Text: r.Summary})
	}
	for i, n := range blocks {
		if i > 0 {
			fmt.Fprintln(w)
		}
		n.writeText(w, "", "")
	}
}

// writeText begins the node's line with branch, and those below it with indent.
func (n *node) writeText(w io.Writer, branch, indent string) {
	fmt.Fprintln(w, branch+printable(n.Text))
	for i, child := range n.Children {
		if i < len(n.Children)-1 {
			child.writeText(w, indent+"├─ ", indent+"│  ")
		} else {
			child.writeText(w, indent+"└─ ", indent+"   ")
		}
	}
	for _, a := range n.Advice {
		fmt.Fprintln(w, indent+"→ "+printable(a.Text))
		if a.Command != "" {
			fmt.Fprintln(w, indent+"  "+printable(a.Command))
		}
	}
}

// gapNodes names the forbidden kinds together, since a confined user has dozens.
func gapNodes(gaps []gap) (nodes []*node) {
	forbidden := map[string][]string{}
	for _, g := range gaps {
		if g.Forbidden {
			forbidden[g.ListedIn] = append(forbidden[g.ListedIn], g.Resource)
			continue
		}
		n := &node{Text: g.Resource + " could not be listed: " + g.Error}
		nodes = append(nodes, n.advise("Mend what the error names, such as a conversion webhook. It keeps Kubernetes from deleting them too."))
	}
	for _, namespace := range slices.Sorted(maps.Keys(forbidden)) {
		n := &node{Text: "You may not list: "}
		if namespace != "" {
			n.Text = "Outside the namespace " + namespace + ", you may not list: "
		}
		n.Text += strings.Join(forbidden[namespace], ", ")
		nodes = append(nodes, n.advise("A cause may lie among these. To see them, ask as a user who may list them."))
	}
	return nodes
}
