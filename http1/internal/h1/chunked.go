package h1

import (
	"errors"
	"io"
	"math"
	"net/http"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

const (
	maxChunkLine = 4 << 10
	// maxChunkOverhead bounds how far chunk lines may outweigh their data, which alone counts against MaxBodyBytes.
	maxChunkOverhead = 16 << 10
)

// chunks reads what stands between the data of a chunked body. The caller reads the data from Source itself.
type chunks struct {
	Source interface {
		io.Reader
		io.ByteReader
	}
	Conn   *endpoint.Conn // for the memory of Lines
	Limits *exchange.Config
	Lines  kit.Buffer // the current chunk line, and in the end the trailer

	declared int64 // the sum of the chunk sizes
	overhead int64
}

// Reset ends a body, and the use of its trailer.
func (c *chunks) Reset() {
	c.Lines.Reset(c.Conn)
	*c = chunks{Lines: c.Lines}
}

// Next reads up to the next chunk's data, and returns its size. After the last chunk it fills trailer, and returns 0.
func (c *chunks) Next(trailer *exchange.Fields) (int64, error) {
	if c.declared > 0 {
		c.Lines.B = c.Lines.B[:0]
		if _, err := c.readLine(len("\r\n")); err != nil {
			return 0, ifLong(err, exchange.BadRequest("a chunk is longer than its size"))
		}
	}
	c.Lines.B = c.Lines.B[:0]
	line, err := c.readLine(maxChunkLine)
	if err != nil {
		return 0, ifLong(err, exchange.OverLimit(http.StatusBadRequest, "too many bytes in a chunk line", maxChunkLine))
	}
	size := parseChunkLine(line)
	if size < 0 {
		return 0, exchange.BadRequest("malformed chunk line")
	}
	if size > c.Limits.MaxBodyBytes-c.declared {
		return 0, exchange.BodyTooLarge(c.Limits.MaxBodyBytes)
	}
	const allowance = 16 // for each chunk, beside twice its size
	c.overhead = max(0, c.overhead+int64(len(line))-allowance-2*min(size, maxChunkOverhead))
	if c.overhead > maxChunkOverhead {
		return 0, exchange.BadRequest("chunk extensions outweigh the data")
	}
	if size == 0 {
		return 0, c.readTrailer(trailer)
	}
	c.declared += size
	return size, nil
}

func (c *chunks) readTrailer(trailer *exchange.Fields) error {
	c.Lines.B = c.Lines.B[:0]
	for {
		line, err := c.readLine(c.Limits.MaxHeaderBytes)
		if err != nil {
			return ifLong(err, exchange.OverLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes in the trailer", c.Limits.MaxHeaderBytes))
		}
		if len(line) == 0 {
			break
		}
	}
	_, err := parseFields(trailer, c.Lines.B, 0, c.Limits.MaxHeaderFields)
	return err
}

var errLongLine = errors.New("h1: line too long")

func ifLong(err, instead error) error {
	if errors.Is(err, errLongLine) {
		return instead
	}
	return err
}

// readLine appends a line to c.Lines, which may grow to limit, and returns it without its CRLF. A lone LF does not
// end a line here as it does in the head: a proxy that read it otherwise would disagree on where the body ends.
func (c *chunks) readLine(limit int) ([]byte, error) {
	for start := len(c.Lines.B); len(c.Lines.B) < limit; {
		next, err := c.Source.ReadByte()
		if err != nil {
			return nil, err
		}
		afterCR := len(c.Lines.B) > start && c.Lines.B[len(c.Lines.B)-1] == '\r'
		if afterCR != (next == '\n') {
			return nil, exchange.BadRequest("a line of a chunked body does not end in CRLF")
		}
		if err := c.Lines.Grow(c.Conn, 1); err != nil {
			return nil, err
		}
		c.Lines.B = append(c.Lines.B, next)
		if afterCR {
			return c.Lines.B[start : len(c.Lines.B)-2], nil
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
