package exchange

import (
	"io"

	"github.com/wharf/wharf/endpoint/kit"
)

// maxTrustedLength is the most room that is made for bytes that have only been announced.
const maxTrustedLength = 4 << 20

// A Body reads one request's body, and never a byte of the next request.
type Body struct {
	bodyState
	Trailer Fields
	whole   kit.Buffer // what ReadAll gathered

	x *Exchange
}

// bodyState is the part of a Body that is zeroed for the next.
type bodyState struct {
	Arrived []byte // the unread part of a body that came whole with its head
	Remain  int64  // still to come, of a body of known length or of the current chunk
	Unsized bool   // the length was not known at the start
	Inline  bool   // the body came whole with its head
	Err     error  // lasting; io.EOF once there is no more of this body to come
}

// Begin prepares for a body of that length, or a chunked one for -1. It returns how much of buffered it has taken.
func (b *Body) Begin(length int64, buffered []byte) int {
	switch {
	case length < 0:
		b.Unsized = true
	case length > int64(len(buffered)):
		b.Remain = length
	default:
		b.Arrived, b.Inline, b.Err = buffered[:length:length], true, io.EOF
	}
	return len(b.Arrived)
}

// Ended reports whether all of the body has arrived.
func (b *Body) Ended() bool {
	return b.Err == io.EOF //nolint:errorlint // a truncated body must not pass, whatever its error wraps
}

// Failure returns why the body cannot be read to its end, or nil.
func (b *Body) Failure() error {
	if b.Ended() {
		return nil
	}
	return b.Err
}

// Read streams the body to the handler.
func (b *Body) Read(p []byte) (int, error) {
	b.x.Invite()
	n, err := b.read(p)
	b.x.noteRead(false)
	return n, err
}

func (b *Body) read(p []byte) (int, error) {
	if len(b.Arrived) > 0 {
		n := copy(p, b.Arrived)
		b.Arrived = b.Arrived[n:]
		if len(b.Arrived) > 0 {
			return n, nil
		}
		return n, b.Err
	}
	if b.Err != nil || len(p) == 0 {
		return 0, b.Err
	}
	return b.x.Wire.ReadBody(p)
}

// fitsInMemory reports whether ReadAll can succeed, as far as is known.
func (b *Body) fitsInMemory() bool {
	return b.Remain <= int64(b.x.Server.MaxBufferedBody-len(b.whole.B)-len(b.Arrived))
}

// ReadAll gives the handler all that Read has not taken.
func (b *Body) ReadAll() ([]byte, error) {
	if b.x.Head.Length == 0 && b.Inline {
		return nil, nil
	}
	defer b.x.noteRead(true)
	if b.fitsInMemory() {
		b.x.Invite()
	}
	for b.Err == nil && b.fitsInMemory() {
		if held := len(b.whole.B); held == cap(b.whole.B) {
			more := int64(max(min(3*held, b.x.Server.MaxBufferedBody-held), smallBuffer))
			// A declared length is believed once the body is under way. It then waits for memory once, holding little.
			if !b.Unsized && held >= smallBuffer {
				more = max(more, maxTrustedLength)
			}
			if !b.Unsized {
				more = max(min(more, b.Remain), 1)
			}
			if err := b.whole.Grow(b.x.Conn, int(more)); err != nil {
				b.Err = Blame(err)
				break
			}
		}
		whole := b.whole.B
		n, _ := b.read(whole[len(whole):cap(whole)])
		b.whole.B = whole[:len(whole)+n]
	}
	switch {
	case !b.fitsInMemory():
		b.Arrived, b.Err = nil, BodyTooLarge(int64(b.x.Server.MaxBufferedBody))
		fallthrough
	case !b.Ended():
		b.whole.Reset(b.x.Conn)
		return nil, b.Err
	case len(b.Arrived) > 0:
		return b.Arrived, nil
	}
	return b.whole.B, nil
}

// Discard reads and drops what is left, if that is no more than budget.
func (b *Body) Discard(budget int64) {
	var scratch kit.Buffer
	defer scratch.Free(b.x.Conn)
	for b.Err == nil && b.Remain <= budget {
		n, _ := b.read(scratchRoom(b.x.Conn, &scratch, 32<<10))
		budget -= int64(n)
	}
}

func (b *Body) reset() {
	if !b.Inline {
		b.Trailer.Reset()
		b.whole.Reset(b.x.Conn)
	}
	b.bodyState = bodyState{}
}
