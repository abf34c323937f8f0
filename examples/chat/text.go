package main

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxLine         = 4096 // bytes
	maxNick         = 24   // characters
	nickPunctuation = "-_.'"
)

// plainText returns what was typed in a form that can only be read, never
// obeyed: valid UTF-8 on one line, with nothing that moves a terminal's cursor,
// starts an escape sequence or reverses the text around it.
func plainText(s string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r), r == '\uFEFF':
			return -1
		}
		return r // for a byte that is not UTF-8, U+FFFD
	}, s))
}

// validNick admits no colon or star, so that nobody can pass for someone else or for the server.
func validNick(s string) bool {
	return utf8.RuneCountInString(s) <= maxNick && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Number, unicode.Mark) && !strings.ContainsRune(" "+nickPunctuation, r)
	})
}

// withoutTelnet drops the commands that some telnet clients mix into the text.
// They begin with the byte 255, which UTF-8 never uses.
func withoutTelnet(line []byte) string {
	const iac, firstCommand, will, dont = 255, 240, 251, 254
	text := make([]byte, 0, len(line))
	for i := 0; i < len(line); i++ {
		switch {
		case line[i] != iac || i+1 == len(line) || line[i+1] < firstCommand:
			text = append(text, line[i])
		case line[i+1] >= will && line[i+1] <= dont: // these name an option
			i += 2
		default:
			i++
		}
	}
	return string(text)
}
