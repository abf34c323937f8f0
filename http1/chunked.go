package http1

import (
	"errors"
	"io"
	"math"
	"net/http"

	"github.com/wharf/wharf/http1/internal/syntax"
)

const (
	maxChunkLine = 4 << 10
	// maxChunkOverhead bounds how far chunk lines may outweigh their data, which alone counts against MaxBodyBytes.
	maxChunkOverhead = 16 << 10
)

// nextChunk reads up to the next chunk's data. After the last chunk it reads the trailer and returns io.EOF.
func (b *body) nextChunk() error {
	if b.declared > 0 {
		b.lines.B = b.lines.B[:0]
		if _, err := b.readLine(len("\r\n")); err != nil {
			return ifLong(err, badRequest("a chunk is longer than its size"))
		}
	}
	b.lines.B = b.lines.B[:0]
	line, err := b.readLine(maxChunkLine)
	if err != nil {
		return ifLong(err, overLimit(http.StatusBadRequest, "too many bytes in a chunk line", maxChunkLine))
	}
	size := parseChunkLine(line)
	if size < 0 {
		return badRequest("malformed chunk line")
	}
	if size > b.cfg.MaxBodyBytes-b.declared {
		return bodyTooLarge(b.cfg.MaxBodyBytes)
	}
	const allowance = 16 // for each chunk, beside twice its size
	b.overhead = max(0, b.overhead+int64(len(line))-allowance-2*min(size, maxChunkOverhead))
	if b.overhead > maxChunkOverhead {
		return badRequest("chunk extensions outweigh the data")
	}
	if size == 0 {
		return b.readTrailer()
	}
	b.remain, b.declared = size, b.declared+size
	return nil
}

func (b *body) readTrailer() error {
	b.lines.B = b.lines.B[:0]
	for {
		line, err := b.readLine(b.cfg.MaxHeaderBytes)
		if err != nil {
			return ifLong(err, overLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes in the trailer", b.cfg.MaxHeaderBytes))
		}
		if len(line) == 0 {
			break
		}
	}
	if _, err := b.trailer.parse(b.lines.B, 0, b.cfg.MaxHeaderFields); err != nil {
		return err
	}
	return io.EOF
}

var errLongLine = errors.New("http1: line too long")

func ifLong(err, instead error) error {
	if errors.Is(err, errLongLine) {
		return instead
	}
	return err
}

// readLine appends a line to b.lines, which may grow to limit, and returns it without its CRLF. A lone LF does not
// end a line here as it does in the head: a proxy that read it otherwise would disagree on where the body ends.
func (b *body) readLine(limit int) ([]byte, error) {
	for start := len(b.lines.B); len(b.lines.B) < limit; {
		c, err := b.src.ReadByte()
		if err != nil {
			return nil, blame(err)
		}
		afterCR := len(b.lines.B) > start && b.lines.B[len(b.lines.B)-1] == '\r'
		if afterCR != (c == '\n') {
			return nil, badRequest("a line of a chunked body does not end in CRLF")
		}
		if err := b.lines.Grow(b.x.conn, 1); err != nil {
			return nil, blame(err)
		}
		if b.lines.B = append(b.lines.B, c); afterCR {
			return b.lines.B[start : len(b.lines.B)-2], nil
		}
	}
	return nil, errLongLine
}

// parseChunkLine returns the size on a chunk line, or -1.
func parseChunkLine(line []byte) int64 {
	var size uint64
	i := 0
	for ; i < len(line) && syntax.Unhex(line[i]) >= 0; i++ {
		size = size<<4 | uint64(syntax.Unhex(line[i]))
	}
	rest := syntax.Trim(line[i:])
	if i == 0 || i > 16 || size > math.MaxInt64 || len(rest) > 0 && (line[i] != ';' || !closedExtensions(rest)) {
		return -1
	}
	return int64(size)
}

// closedExtensions reports whether chunk extensions end with their line. They mean nothing here, but an open quote or
// a control character would let another parser see a different end.
func closedExtensions(s []byte) bool {
	quoted := false
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && quoted {
			i++
		} else if s[i] == '"' {
			quoted = !quoted
		}
	}
	return !quoted && syntax.SkipValue(s, 0) == len(s)
}
