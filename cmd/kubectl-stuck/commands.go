package main

import (
	"regexp"
	"slices"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// kubectl writes a command for the reader to paste into a shell. It goes to the cluster that was asked, and
// others' text in it stays one word.
func (s *survey) kubectl(args ...string) string {
	words := slices.Concat([]string{"kubectl"}, args, s.opts.sameCluster)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// command is kubectl for one object.
func (s *survey) command(verb string, o *object, rest ...string) string {
	args := []string{verb, o.kind.String() + "/" + o.Name}
	if o.Namespace != "" {
		args = append(args, "-n", o.Namespace)
	}
	return s.kubectl(append(args, rest...)...)
}
