package resp

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wharf/wharf/codec"
)

const (
	maxCommand = 16 << 20 // bytes on the wire, for all arguments together
	maxArgs    = 1 << 20  // as in Redis before version 7
	keptArgs   = 64
)

// Commands is a server's codec. A command is an array of strings, such as
// "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", or a line that a person typed.
type Commands struct {
	args    []span // of the command in progress, or of the last one
	missing int    // arguments still to come
	next    int    // where the next of them begins; 0 after a typed line
}

type span struct{ start, end int32 }

// Len returns how many arguments the command has that Decode has just returned, with its name.
func (r *Commands) Len() int { return len(r.args) }

// Arg returns the i-th of them.
func (r *Commands) Arg(command []byte, i int) []byte { return command[r.args[i].start:r.args[i].end] }

// Name returns the first in lower case, in buf. One that does not fit is cut short.
func (r *Commands) Name(buf, command []byte) []byte {
	name := r.Arg(command, 0)
	buf = buf[:min(len(buf), len(name))]
	for i := range buf {
		buf[i] = name[i]
		if name[i]-'A' < 26 {
			buf[i] += 'a' - 'A'
		}
	}
	return buf
}

// Array returns the command as an array, even if it was typed.
func (r *Commands) Array(command []byte) []byte {
	if r.next > 0 {
		return command
	}
	array := AppendNumber(nil, '*', int64(r.Len()))
	for i := range r.args {
		array = AppendBulk(array, r.Arg(command, i))
	}
	return array
}

// MaxFrame tells the Conn that Decode enforces a limit of its own.
func (*Commands) MaxFrame() int { return maxCommand + maxHeader }

// Encode appends msg as a string.
func (*Commands) Encode(dst, msg []byte) ([]byte, error) { return AppendBulk(dst, msg), nil }

// Decode returns the next command, and notes where its arguments are.
func (r *Commands) Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error) {
	if r.missing == 0 {
		if r.args, r.next = r.args[:0], 0; cap(r.args) > keptArgs {
			r.args = nil
		}
		if buf[0] != '*' {
			return r.decodeLine(buf, scanned, eof)
		}
		if r.missing, r.next, err = header(buf, 0, '*'); r.missing == 0 {
			return nil, r.next, err // incomplete, bad, or an empty array to skip
		} else if r.missing > maxArgs {
			return nil, 0, fmt.Errorf("%w: %d arguments, limit %d", codec.ErrTooLarge, r.missing, maxArgs)
		}
	}
	for next := r.next; r.missing > 0; r.missing-- {
		start, end, err := bulk(buf, next, maxCommand)
		if start == 0 {
			return nil, 0, err
		}
		next = end + 2
		r.args, r.next = append(r.args, span{int32(start), int32(end)}), next
	}
	return buf[:r.next], r.next, nil
}

func (r *Commands) decodeLine(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	line, n, err := codec.Lines(maxLine).Decode(buf, scanned, eof)
	if n == 0 {
		// A client that ends its lines with CR alone will never send the LF, so tell it now.
		from := max(scanned-1, 0)
		if at := bytes.IndexByte(buf[from:len(buf)-1], '\r'); at >= 0 {
			err = misleading(buf, from+at)
		}
		return nil, 0, err
	}
	line = bytes.TrimPrefix(line, []byte("\uFEFF")) // a file piped in may begin with a byte order mark
	if at := bytes.IndexFunc(line, isMisleading); at >= 0 {
		return nil, 0, misleading(line, at)
	}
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
	if name := r.Arg(line, 0); isHTTP(name) {
		return nil, 0, fmt.Errorf("%.32q looks like part of an HTTP request, and this port speaks the Redis protocol", name)
	}
	return line, n, nil
}

// isHTTP reports the first word of a POST or of a header. Any web page can make a browser send a
// request to a port on loopback, and the lines of its body must not run as commands.
func isHTTP(name []byte) bool {
	return bytes.EqualFold(name, []byte("post")) || bytes.IndexByte(name, ':') >= 0
}

// isMisleading reports a character that the sender may have meant as the end of a line, such as a
// bare CR. The next command's words would be taken for arguments: "DEL a\rGET b" would delete b.
func isMisleading(char rune) bool {
	return char != '\t' && unicode.IsControl(char) || char == '\u2028' || char == '\u2029'
}

func misleading(line []byte, at int) error {
	char, _ := utf8.DecodeRune(line[at:])
	return fmt.Errorf("%+q at byte %d of a line: lines are UTF-8 and end with LF or CRLF, and in double quotes \\xNN stands for any byte", char, at)
}

func isBlank(b byte) bool { return b == ' ' || b == '\t' }

// word reads the word that text begins with, and unquotes it in place. As in Redis, a quote may
// open anywhere in a word, and the word must end where it closes. Double quotes allow escapes such
// as \n and \x00, and single quotes only \'.
func word(text []byte) (size, used int, err error) {
	size = bytes.IndexAny(text, " \t\"'")
	if size < 0 {
		return len(text), len(text), nil
	}
	quote := text[size]
	if isBlank(quote) {
		return size, size, nil
	}
	for used = size + 1; used < len(text) && text[used] != quote; size++ {
		b, n := text[used], 1
		if rest := text[used:]; b == '\\' && len(rest) > 1 && (quote == '"' || rest[1] == quote) {
			b, n = unescape(rest)
		}
		text[size] = b
		used += n
	}
	if used == len(text) || used+1 < len(text) && !isBlank(text[used+1]) {
		return 0, 0, errors.New("unbalanced quotes in request")
	}
	return size, used + 1, nil
}

// unescape returns the byte that the escape at the start of text stands for, and the escape's size.
// Redis knows fewer escapes than Go does, and takes any other for the character itself.
func unescape(text []byte) (byte, int) {
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	if text[1] == 'x' && len(text) >= 4 {
		if value, err := strconv.ParseUint(string(text[2:4]), 16, 8); err == nil {
			return byte(value), 4
		}
	}
	return text[1], 2
}
