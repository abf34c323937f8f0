package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/wharf/wharf/codec"
)

const (
	maxCommand = 16 << 20 // bytes on the wire, for all arguments together
	maxInline  = 64 << 10
	maxDigits  = 9 // enough to name any sensible size in an error, and safe in 32 bits
	keptArgs   = 64
)

// resp is the codec for the Redis protocol. A command is an array of bulk
// strings, such as "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", or a line that a person typed.
//
// Each connection has its own, which remembers how far it has got, so a command
// that arrives in pieces is still parsed only once. It remembers offsets, never
// slices: the buffer may move between calls.
type resp struct {
	args    []span // of the command in progress, or of the last one
	missing int    // arguments still to come
	next    int    // where the next of them begins
}

type span struct{ start, end int32 }

// arg returns the i-th argument of the command that Decode has just returned.
func (r *resp) arg(command []byte, i int) []byte { return command[r.args[i].start:r.args[i].end] }

// MaxFrame tells the Conn that Decode enforces a limit of its own.
func (*resp) MaxFrame() int { return maxCommand + len("$\r\n") + maxDigits }

func (r *resp) Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error) {
	if r.missing == 0 {
		if r.args = r.args[:0]; cap(r.args) > keptArgs {
			r.args = nil
		}
		if buf[0] != '*' {
			return r.decodeInline(buf, scanned, eof)
		}
		if r.missing, r.next, err = header(buf, 0, '*'); r.missing == 0 {
			return nil, r.next, err // incomplete, bad, or an empty array to skip
		}
	}
	for ; r.missing > 0; r.missing-- {
		size, start, err := header(buf, r.next, '$')
		if start == 0 {
			return nil, 0, err
		}
		end := start + size
		if end+2 > maxCommand {
			return nil, 0, fmt.Errorf("%w: at least %d bytes, limit %d", codec.ErrTooLarge, end+2, maxCommand)
		}
		if end+2 > len(buf) {
			return nil, 0, nil
		}
		if buf[end] != '\r' || buf[end+1] != '\n' {
			return nil, 0, fmt.Errorf("no CRLF after a string of %d bytes", size)
		}
		r.args, r.next = append(r.args, span{int32(start), int32(end)}), end+2
	}
	return buf[:r.next], r.next, nil
}

// header parses a line such as "$12\r\n" at buf[at:]. It returns the number and
// the offset after the line, or zeros if the line is not all there.
func header(buf []byte, at int, kind byte) (number, next int, err error) {
	line := buf[at:]
	if len(line) == 0 {
		return 0, 0, nil
	}
	i := 1
	for ; i < len(line) && i <= maxDigits && line[i]-'0' <= 9; i++ {
		number = number*10 + int(line[i]-'0')
	}
	switch rest := line[i:]; {
	case line[0] != kind:
	case i > 1 && len(rest) >= 2 && rest[0] == '\r' && rest[1] == '\n':
		return number, at + i + 2, nil
	case len(rest) == 0 || i > 1 && string(rest) == "\r":
		return 0, 0, nil
	}
	return 0, 0, fmt.Errorf("expected '%c' and a length of at most %d, got %.16q", kind, maxCommand, line)
}

func (r *resp) decodeInline(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	line, n, err := codec.Lines(maxInline).Decode(buf, scanned, eof)
	if n == 0 {
		return nil, 0, err
	}
	line = bytes.TrimPrefix(line, []byte("\uFEFF")) // a file piped in may begin with a byte order mark
	for at := 0; at < len(line); {
		if isBlank(line[at]) {
			at++
			continue
		}
		size, used, err := word(line[at:])
		if err != nil {
			return nil, 0, err
		}
		r.args = append(r.args, span{int32(at), int32(at + size)})
		at += used
	}
	if len(r.args) == 0 {
		return nil, n, nil
	}
	return line, n, nil
}

func isBlank(b byte) bool { return b == ' ' || b == '\t' || b == '\r' }

// word reads the word that text begins with, and unquotes it in place. Double
// quotes allow escapes such as \n and \x00, and single quotes only \'.
func word(text []byte) (size, used int, err error) {
	quote := text[0]
	if quote != '"' && quote != '\'' {
		for size < len(text) && !isBlank(text[size]) {
			size++
		}
		return size, size, nil
	}
	for used = 1; used < len(text) && text[used] != quote; size++ {
		b, n := text[used], 1
		if rest := text[used:]; b == '\\' && len(rest) > 1 && (quote == '"' || rest[1] == quote) {
			b, n = unescape(rest)
		}
		text[size], used = b, used+n
	}
	if used == len(text) || used+1 < len(text) && !isBlank(text[used+1]) {
		return 0, 0, errors.New("unbalanced quotes in request")
	}
	return size, used + 1, nil
}

// unescape returns the byte that the escape at the start of text stands for, and the escape's size.
func unescape(text []byte) (byte, int) {
	escape := string(text[:min(len(text), len(`\x00`))])
	if value, _, tail, err := strconv.UnquoteChar(escape, '"'); err == nil {
		return byte(value), len(escape) - len(tail)
	}
	return text[1], 2
}

// Encode appends msg as a bulk string, which can carry any bytes.
func (*resp) Encode(dst, msg []byte) ([]byte, error) { return appendBulk(dst, msg), nil }

func appendBulk(dst, value []byte) []byte {
	return append(append(appendNumber(dst, '$', int64(len(value))), value...), '\r', '\n')
}

func appendNumber(dst []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, kind), n, 10), '\r', '\n')
}
