package main

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
)

const (
	maxLine    = 4096
	maxPayload = 1 << 20
	maxWords   = 4
	// A run takes no more operations than maxRun, and none after maxRunBytes.
	maxRun, maxRunBytes = 128, 64 << 10
)

// opCodec frames what a client sends. A message is one operation, or a run of PUBs to one subject
// that have arrived together, which each subscriber then gets in one write. Each connection has a
// codec of its own, which tells the handler where the parts of the message are.
type opCodec struct{ ops []op }

// An op is a line, and after PUB a payload with a line end of its own. Lines may end with LF
// alone, as typed ones do.
type op struct {
	words   [maxWords]span
	count   int // of words; those past maxWords are not noted
	payload span
}

type span struct{ start, end int32 }

func (s span) of(msg []byte) []byte { return msg[s.start:s.end] }

// MaxFrame tells the Conn that Decode enforces a limit of its own.
func (*opCodec) MaxFrame() int { return maxLine + maxPayload + 2*len("\r\n") }

// Encode makes a line.
func (*opCodec) Encode(dst, line []byte) ([]byte, error) {
	return codec.CRLFLines(maxLine).Encode(dst, line)
}

// Decode parses the line again for each piece of a payload. That is cheap, since maxLine bounds it.
func (d *opCodec) Decode(buf []byte, _ int, eof bool) (msg []byte, n int, err error) {
	var o op
	if n, err = o.parse(buf, 0, eof); n == 0 || o.count == 0 {
		return nil, n, err // incomplete, bad, or a blank line to skip
	}
	d.ops = append(d.ops[:0], o)
	if o.payload.end == 0 {
		return buf[:n], n, nil
	}
	for samePub := buf[:o.words[1].end+1]; len(d.ops) < maxRun && n < maxRunBytes && bytes.HasPrefix(buf[n:], samePub); {
		end, _ := o.parse(buf, n, eof) // If it is bad, the next call says so.
		if end == 0 {
			break
		}
		d.ops, n = append(d.ops, o), end
	}
	return buf[:n], n, nil
}

// parse returns the offset after the operation at buf[at:], or 0 if that is not all there.
func (o *op) parse(buf []byte, at int, eof bool) (end int, err error) {
	line, n, err := codec.Lines(maxLine).Decode(buf[at:], 0, eof)
	if n == 0 {
		return 0, err
	}
	if err := o.split(buf[:at+len(line)], at); err != nil {
		return 0, err
	}
	end = at + n
	if o.count == 0 || !isOp(o.words[0].of(buf), "pub") {
		return end, nil
	}
	size, ok := number(o.words[min(o.count, maxWords)-1].of(buf))
	if !ok || o.count < 3 || o.count > 4 {
		return 0, errors.New("PUB needs a subject, may have one to reply to, and needs a size")
	} else if size > maxPayload {
		return 0, fmt.Errorf("%w: a payload of %d bytes, limit %d", codec.ErrTooLarge, size, maxPayload)
	}
	o.payload = span{int32(end), int32(end + size)}
	if end += size; end < len(buf) && buf[end] == '\r' {
		end++
	}
	switch {
	case end == len(buf) && eof:
		return 0, fmt.Errorf("%w: no line end after a payload of %d bytes", endpoint.ErrTruncated, size)
	case end >= len(buf):
		return 0, nil
	case buf[end] != '\n':
		return 0, fmt.Errorf("no line end after a payload of %d bytes", size)
	}
	return end + 1, nil
}

// split finds the words of line[at:]. Whatever follows CONNECT is one word.
func (o *op) split(line []byte, at int) error {
	o.count = 0
	at = len(line) - len(bytes.TrimPrefix(line[at:], []byte("\uFEFF"))) // A file piped in may begin with a byte order mark.
	for at < len(line) {
		if line[at] == ' ' || line[at] == '\t' {
			at++
			continue
		}
		start := at
		if o.count == 1 && isOp(o.words[0].of(line), "connect") {
			at = len(line)
		}
		for at < len(line) && line[at] != ' ' && line[at] != '\t' {
			// It may have been meant to end the line, and must not reach a subscriber either.
			if line[at] == '\r' {
				return errors.New(`'\r' in a line: lines end with LF or CRLF`)
			}
			at++
		}
		if o.count < maxWords {
			o.words[o.count] = span{int32(start), int32(at)}
		}
		o.count++
	}
	return nil
}

// isOp reports whether word is name in any letter case.
func isOp(word []byte, name string) bool {
	if len(word) != len(name) {
		return false
	}
	for i := range word {
		if word[i]|('a'-'A') != name[i] {
			return false
		}
	}
	return true
}

// number parses up to nine digits, which is safe in 32 bits.
func number(word []byte) (n int, ok bool) {
	for _, digit := range word {
		if digit-'0' > 9 {
			return 0, false
		}
		n = n*10 + int(digit-'0')
	}
	return n, len(word) <= 9
}
