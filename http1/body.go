package http1

import (
	"io"

	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/h1"
)

// maxTrustedLength is the most room that is made for bytes that have only been announced.
const maxTrustedLength = 4 << 20

// body reads one request's body, and never a byte of the next request.
type body struct {
	bodyState
	trailer h1.Fields
	whole   kit.Buffer // what readAll gathered

	x *exchange
}

// bodyState is the part of a body that is zeroed for the next.
type bodyState struct {
	arrived []byte // the unread part of a body that came whole with its head
	remain  int64  // still to come, of a body of known length or of the current chunk
	unsized bool   // the length was not known at the start
	inline  bool   // the body came whole with its head
	err     error  // lasting; io.EOF once there is no more of this body to come
}

// begin prepares for a body of that length, or a chunked one for -1. It returns how much of buffered it has taken.
func (b *body) begin(length int64, buffered []byte) int {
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

// fitsInMemory reports whether readAll can succeed, as far as is known.
func (b *body) fitsInMemory() bool {
	return b.remain <= int64(b.x.session.srv.MaxBufferedBody-len(b.whole.B)-len(b.arrived))
}

func (b *body) readAll() ([]byte, error) {
	for b.err == nil && b.fitsInMemory() {
		if held := len(b.whole.B); held == cap(b.whole.B) {
			more := int64(max(min(3*held, b.x.session.srv.MaxBufferedBody-held), smallBuffer))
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
		b.arrived, b.err = nil, blame(h1.BodyTooLarge(int64(b.x.session.srv.MaxBufferedBody)))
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
		b.trailer.Reset()
		b.whole.Reset(b.x.conn)
	}
	b.bodyState = bodyState{}
}
