package http1

import (
	"io"

	"github.com/wharf/wharf/endpoint/kit"
)

// maxTrustedLength is the most room that is made for bytes that have only been announced.
const maxTrustedLength = 4 << 20

// A source yields the bytes that follow an HTTP/1 request's head.
type source interface {
	io.Reader
	io.ByteReader
}

// body reads one request's body, and never a byte of the next request.
type body struct {
	bodyState
	trailer fields
	lines   kit.Buffer // the current chunk line, and in the end the trailer
	whole   kit.Buffer // what readAll gathered

	x *exchange
}

// bodyState is the part of a body that is zeroed for the next.
type bodyState struct {
	cfg *Config
	src source // in HTTP/1

	arrived  []byte // the unread part of a body that came whole with its head
	remain   int64  // still to come, of a body of known length or of the current chunk
	declared int64  // the sum of the chunk sizes, or of a stream's reads
	overhead int64
	unsized  bool  // the length was not known at the start
	inline   bool  // the body came whole with its head
	err      error // lasting; io.EOF once there is no more of this body to come
}

// begin prepares for a body of that length, or a chunked one for -1. It returns how much of buffered it has taken.
func (b *body) begin(length int64, buffered []byte, cfg *Config) int {
	b.cfg = cfg
	switch {
	case length < 0:
		b.unsized = true
	case length > int64(len(buffered)):
		b.remain = length
	default:
		b.arrived, b.inline, b.err = buffered[:length:length], true, io.EOF
	}
	return len(b.arrived)
}

// ended reports whether all of the body has arrived.
func (b *body) ended() bool {
	return b.err == io.EOF //nolint:errorlint // a truncated body must not pass, whatever its error wraps
}

// failure returns why the body cannot be read to its end, or nil.
func (b *body) failure() error {
	if b.ended() {
		return nil
	}
	return b.err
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
	return b.x.wire.readBody(p)
}

func (x *textExchange) readBody(p []byte) (int, error) {
	b := &x.req.body
	if b.remain == 0 {
		if b.err = b.nextChunk(); b.err != nil {
			return 0, b.err
		}
	}
	n, err := b.src.Read(p[:min(int64(len(p)), b.remain)])
	b.remain -= int64(n)
	if b.remain == 0 && !b.unsized {
		b.err = io.EOF
	} else if err != nil {
		b.err = blame(err)
	}
	return n, b.err
}

// fitsInMemory reports whether readAll can succeed, as far as is known.
func (b *body) fitsInMemory() bool {
	return b.remain <= int64(b.cfg.MaxBufferedBody-len(b.whole.B)-len(b.arrived))
}

func (b *body) readAll() ([]byte, error) {
	for b.err == nil && b.fitsInMemory() {
		if held := len(b.whole.B); held == cap(b.whole.B) {
			more := int64(max(min(3*held, b.cfg.MaxBufferedBody-held), smallBuffer))
			// A declared length is believed once the body is under way. It then waits for memory once, holding little.
			if !b.unsized && held >= smallBuffer {
				more = max(more, maxTrustedLength)
			}
			if !b.unsized {
				more = max(min(more, b.remain), 1)
			}
			if err := b.whole.Grow(b.x.conn, int(more)); err != nil {
				b.err = blame(err)
				break
			}
		}
		whole := b.whole.B
		n, _ := b.Read(whole[len(whole):cap(whole)])
		b.whole.B = whole[:len(whole)+n]
	}
	switch {
	case !b.fitsInMemory():
		b.arrived, b.err = nil, bodyTooLarge(int64(b.cfg.MaxBufferedBody))
		fallthrough
	case !b.ended():
		b.whole.Reset(b.x.conn)
		return nil, b.err
	case len(b.arrived) > 0:
		return b.arrived, nil
	}
	return b.whole.B, nil
}

// discard reads and drops what is left, if that is no more than budget.
func (b *body) discard(budget int64) {
	var scratch kit.Buffer
	defer scratch.Free(b.x.conn)
	for b.err == nil && b.remain <= budget {
		n, _ := b.Read(scratchRoom(b.x.conn, &scratch, 32<<10))
		budget -= int64(n)
	}
}

func (b *body) reset() {
	if !b.inline {
		b.trailer.reset()
		b.lines.Reset(b.x.conn)
		b.whole.Reset(b.x.conn)
	}
	b.bodyState = bodyState{}
}
