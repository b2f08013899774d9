package manifest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// A second conversion to CRLF leaves CR CR LF.
var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decodeText returns data as UTF-8 with LF line ends. With an error it returns the
// text before the fault. A decoder that substitutes U+FFFD would hide the damage.
func decodeText(data []byte) (string, error) {
	var err error
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return "", errors.New("the file is UTF-32: save it as UTF-8")
	case bytes.HasPrefix(data, []byte("\xff\xfe")), len(data) > 1 && data[0] != 0 && data[1] == 0:
		data, err = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\xfe\xff")), len(data) > 1 && data[0] == 0 && data[1] != 0:
		data, err = fromUTF16(data, binary.BigEndian)
	}
	// The copy command of Windows ends a file with Ctrl-Z.
	text := strings.TrimSuffix(lineEnds.Replace(string(data)), "\x1a")
	for i, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)) {
			return text[:i], errors.New("the text is neither UTF-8 nor UTF-16: save the file as UTF-8")
		}
		if r < ' ' && r != '\n' && r != '\t' {
			return text[:i], fmt.Errorf("control character %U: remove it, or write it as an escape in double quotes", r)
		}
	}
	return text, err
}

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	damaged := errors.New("the UTF-16 text is cut short or damaged: save the file again, as UTF-8")
	text := make([]byte, 0, len(data)/2)
	for ; len(data) >= 2; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if data = data[2:]; len(data) < 2 {
				return text, damaged
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data))); r == utf8.RuneError {
				return text, damaged
			}
		}
		text = utf8.AppendRune(text, r)
	}
	if len(data) > 0 {
		return text, damaged
	}
	return text, nil
}

// chunk is the text between two document markers, and the line on which it starts.
type chunk struct {
	text string
	line int
}

// split cuts text at its document markers. YAML allows a marker in the first
// column nowhere else, not even in a scalar, so this needs no parser; and a parser
// that reads ahead would blame a fault on the document before.
func split(text string) []chunk {
	var chunks []chunk
	start, offset, startLine, number := 0, 0, 1, 0
	open := false // comments and directives ahead of a marker are no document
	for line := range strings.Lines(text) {
		number++
		// Files that were joined keep their byte-order marks.
		bare := strings.TrimLeft(line, byteOrderMark)
		next := offset + len(line)
		switch {
		case isMarker(bare, "---"), isMarker(bare, "..."):
			if open {
				chunks = append(chunks, chunk{text[start:offset], startLine})
			}
			rest := strings.TrimLeft(bare[len("---"):], " \t")
			start, startLine, open = next-len(rest), number, bare[0] == '-' || skipBlank(rest) != ""
		case !open && (skipBlank(bare) == "" || bare[0] == '%'):
			start, startLine = next, number+1
		default:
			open = true
		}
		offset = next
	}
	if open {
		chunks = append(chunks, chunk{text[start:], startLine})
	}
	return chunks
}

// isMarker lets a comment follow with no space, as kubectl does.
func isMarker(line, marker string) bool {
	rest, ok := strings.CutPrefix(line, marker)
	return ok && (rest == "" || strings.ContainsAny(rest[:1], " \t\n#"))
}

// skipBlank returns text from its first character that is no space or comment.
func skipBlank(text string) string {
	for {
		if text = strings.TrimLeft(text, " \t\n"+byteOrderMark); !strings.HasPrefix(text, "#") {
			return text
		}
		_, text, _ = strings.Cut(text, "\n")
	}
}
