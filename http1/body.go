package http1

import (
	"errors"
	"io"
	"math"
	"math/bits"
	"net/http"
	"slices"
	"sync"
)

const (
	maxChunkLine = 2 << 10
	// maxChunkOverhead bounds how far chunk lines may outweigh their data, which alone counts against MaxBodyBytes.
	maxChunkOverhead = 8 << 10
	// maxDiscard is the most of an unread body that is worth reading to save the connection.
	maxDiscard = 256 << 10
	// A body that outgrows largeBody borrows its memory, so that not every exchange ends up keeping that much.
	// Past hugeBody, that is not worth keeping at all.
	largeBody, hugeBody = 16 << 10, 64 << 20
)

// A source yields the bytes that follow a request's head.
type source interface {
	io.Reader
	io.ByteReader
}

// body reads one request's body, and never a byte of the next request.
type body struct {
	bodyState
	trailer fields
	lines   []byte // the current chunk line, and in the end the trailer
	whole   []byte // what readAll gathered

	lender *lender
	loan   *[]byte // holds the exchange's own memory while whole is borrowed
}

// A lender has a pool of *[]byte for each power of two.
type lender [bits.UintSize]sync.Pool

type bodyState struct {
	src source
	cfg *Config

	arrived  []byte // the unread part of a body that came whole with its head
	remain   int64  // still to take from src, of the body or of the current chunk
	declared int64  // the sum of the chunk sizes so far
	overhead int64
	chunked  bool
	inline   bool  // the body came whole with its head
	err      error // lasting; io.EOF once src holds no more of this body
}

// begin prepares for a body of that length, or a chunked one for -1. It returns how much of buffered it has taken.
func (b *body) begin(length int64, buffered []byte, cfg *Config) int {
	b.cfg = cfg
	switch {
	case length < 0:
		b.chunked = true
	case length > int64(len(buffered)):
		b.remain = length
	default:
		b.arrived, b.inline, b.err = buffered[:length:length], true, io.EOF
	}
	return len(b.arrived)
}

// ended reports whether the connection's next byte belongs to the next request.
func (b *body) ended() bool {
	return b.err == io.EOF //nolint:errorlint // a truncated body must not pass, whatever its error wraps
}

func (b *body) Read(p []byte) (int, error) {
	if len(b.arrived) > 0 {
		n := copy(p, b.arrived)
		if b.arrived = b.arrived[n:]; len(b.arrived) > 0 {
			return n, nil
		}
		return n, b.err
	}
	if b.err != nil || len(p) == 0 {
		return 0, b.err
	}
	if b.remain == 0 {
		if b.err = b.nextChunk(); b.err != nil {
			return 0, b.err
		}
	}
	n, err := b.src.Read(p[:min(int64(len(p)), b.remain)])
	b.remain -= int64(n)
	if b.remain == 0 && !b.chunked {
		b.err = io.EOF
	} else if err != nil {
		b.err = blame(err)
	}
	return n, b.err
}

// nextChunk reads up to the next chunk's data. After the last chunk it reads the trailer and returns io.EOF.
func (b *body) nextChunk() error {
	if b.declared > 0 {
		b.lines = b.lines[:0]
		if _, err := b.readLine(len("\r\n")); err != nil {
			return ifLong(err, badRequest("a chunk is longer than its size"))
		}
	}
	b.lines = b.lines[:0]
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
	const allowance = 12 // for each chunk, beside its size
	b.overhead = max(0, b.overhead+int64(len(line))-allowance-min(size, maxChunkOverhead))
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
	b.lines = b.lines[:0]
	for {
		line, err := b.readLine(b.cfg.MaxHeaderBytes)
		if err != nil {
			return ifLong(err, overLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes in the trailer", b.cfg.MaxHeaderBytes))
		}
		if len(line) == 0 {
			break
		}
	}
	if _, err := b.trailer.parse(b.lines, 0, b.cfg.MaxHeaderFields); err != nil {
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
	for start := len(b.lines); len(b.lines) < limit; {
		c, err := b.src.ReadByte()
		if err != nil {
			return nil, blame(err)
		}
		afterCR := len(b.lines) > start && b.lines[len(b.lines)-1] == '\r'
		if afterCR != (c == '\n') {
			return nil, badRequest("a line of a chunked body does not end in CRLF")
		}
		if b.lines = append(b.lines, c); afterCR {
			return b.lines[start : len(b.lines)-2], nil
		}
	}
	return nil, errLongLine
}

// parseChunkLine returns the size on a chunk line, or -1.
func parseChunkLine(line []byte) int64 {
	var size uint64
	i := 0
	for ; i < len(line) && unhex(line[i]) >= 0; i++ {
		size = size<<4 | uint64(unhex(line[i]))
	}
	if i == 0 || i > 16 || size > math.MaxInt64 || i < len(line) && line[i] != ';' || !validExtensions(line[i:]) {
		return -1
	}
	return int64(size)
}

// validExtensions checks the grammar of RFC 9112 section 7.1.1. Extensions mean nothing here, but an open quote
// would let another parser run on past the line's end.
func validExtensions(s []byte) bool {
	for len(s) > 0 {
		if s[0] != ';' {
			return false
		}
		s = trim(s[1:])
		n := skip(s, 0, tokenByte)
		if s = trim(s[n:]); n > 0 && len(s) > 0 && s[0] == '=' {
			s = trim(s[1:])
			n = max(skip(s, 0, tokenByte), quotedLen(s))
			s = trim(s[n:])
		}
		if n == 0 {
			return false
		}
	}
	return true
}

// quotedLen returns the length of the quoted string that starts s, or 0.
func quotedLen(s []byte) int {
	if len(s) == 0 || s[0] != '"' {
		return 0
	}
	escaped := false
	for i := 1; i < len(s) && !isControl(s[i]); i++ {
		if s[i] == '"' && !escaped {
			return i + 1
		}
		escaped = s[i] == '\\' && !escaped
	}
	return 0
}

// fitsInMemory reports whether readAll can succeed, as far as is known.
func (b *body) fitsInMemory() bool {
	return b.remain <= int64(b.cfg.MaxBufferedBody-len(b.whole)-len(b.arrived))
}

func (b *body) readAll() ([]byte, error) {
	for b.err == nil && b.fitsInMemory() {
		if len(b.whole) == cap(b.whole) {
			b.grow()
		}
		n, _ := b.Read(b.whole[len(b.whole):cap(b.whole)])
		b.whole = b.whole[:len(b.whole)+n]
	}
	switch {
	case !b.fitsInMemory():
		b.arrived, b.err = nil, bodyTooLarge(int64(b.cfg.MaxBufferedBody))
		return nil, b.err
	case !b.ended():
		return nil, b.err
	case len(b.arrived) > 0:
		return b.arrived, nil
	}
	return b.whole, nil
}

// grow makes room in step with the bytes that have arrived: a declared length allocates nothing.
func (b *body) grow() {
	more := int64(max(min(3*len(b.whole), b.cfg.MaxBufferedBody-len(b.whole)), 512))
	if !b.chunked {
		more = min(more, b.remain)
	}
	if len(b.whole) < largeBody || int64(len(b.whole))+more > hugeBody {
		b.whole = slices.Grow(b.whole, int(more))
		return
	}
	class := bits.Len64(uint64(len(b.whole)) + uint64(more) - 1)
	loan, ok := b.lender[class].Get().(*[]byte)
	if !ok {
		loan = new(make([]byte, 0, 1<<class))
	}
	whole := append((*loan)[:0], b.whole...)
	b.repay()
	b.whole, *loan, b.loan = whole, b.whole, loan
}

func (b *body) repay() {
	if b.loan != nil {
		b.whole, *b.loan = *b.loan, b.whole
		if size := cap(*b.loan); size <= hugeBody {
			b.lender[bits.Len(uint(size-1))].Put(b.loan)
		}
		b.loan = nil
	}
}

// discard reads and drops what is left, if that is little.
func (b *body) discard(scratch []byte) {
	for budget := int64(maxDiscard); b.err == nil && b.remain <= budget; {
		n, _ := b.Read(scratch)
		budget -= int64(n)
	}
}

func (b *body) reset() {
	b.bodyState = bodyState{}
	b.repay()
	if len(b.lines) > 0 || len(b.whole) > 0 {
		b.trailer = fields{spans: b.trailer.spans[:0]}
		b.lines, b.whole = recycle(b.lines), recycle(b.whole)
	}
}

// recycle empties buf, and lets go of it if one large exchange has grown it.
func recycle(buf []byte) []byte {
	if cap(buf) > 128<<10 {
		return nil
	}
	return buf[:0]
}
