package main

import (
	"bytes"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxLine         = 4096 // bytes
	maxNick         = 24   // characters
	nickPunctuation = "-_.'"
)

// escapeSequence matches a terminal's commands, in the three forms of ECMA-48.
var escapeSequence = regexp.MustCompile(`(\x1b[\[O]|\x{9b})[0-?]*[ -/]*[@-~]` + // colours, moves and arrow keys
	`|\x1b[\]PX^_].*?(\a|\x1b\\)` + // titles and links
	`|\x1b[ -/]*[0-~]`)

// plainText returns what was typed in a form that can only be read, never obeyed: one line,
// with nothing that moves a terminal's cursor, colours the text or reverses it.
func plainText(s string) string {
	var text []rune
	for _, r := range escapeSequence.ReplaceAllString(s, "") {
		switch {
		case r == '\b', r == '\x7f': // from a client that sends each key
			text = text[:max(len(text)-1, 0)]
		case unicode.IsSpace(r):
			text = append(text, ' ')
		case !unicode.IsControl(r) && !unicode.Is(unicode.Bidi_Control, r) && r != '\uFEFF':
			text = append(text, r)
		}
	}
	return strings.TrimSpace(string(text))
}

// validNick admits no colon or star, so that nobody can pass for someone else or for the server.
func validNick(s string) bool {
	return utf8.RuneCountInString(s) <= maxNick && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Number, unicode.Mark) && !strings.ContainsRune(" "+nickPunctuation, r)
	})
}

// withoutTelnet drops the commands that some telnet clients mix into the text.
// They begin with the byte 255, which UTF-8 never uses. It also drops the NUL that
// telnet sends after a bare CR, and that so begins the next line.
func withoutTelnet(line []byte) string {
	const iac, firstCommand, will, dont = 255, 240, 251, 254
	line = bytes.TrimPrefix(line, []byte{0})
	text := make([]byte, 0, len(line))
	for i := 0; i < len(line); i++ {
		switch {
		case line[i] != iac || i+1 == len(line) || line[i+1] < firstCommand || line[i+1] == iac:
			text = append(text, line[i])
		case line[i+1] >= will && line[i+1] <= dont: // these name an option
			i += 2
		default:
			i++
		}
	}
	return string(text)
}
