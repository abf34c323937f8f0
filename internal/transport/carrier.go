package transport

import (
	"errors"
	"io"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

const (
	// A frame with this much payload fits two TLS records, and the 32 KiB at which some peers refuse a message.
	maxPayload  = 2*maxPlaintext - framingRoom
	framingRoom = 16
)

// Carrier is kit.Carrier, which documents it.
type Carrier interface {
	Unwrap(p []byte, answers io.Writer) (n int, err error)
	InsideFrame() bool
	Wrap(dst, payload []byte) ([]byte, error)
	AppendEnd(dst []byte, cause error, shuttingDown bool) []byte
}

// carrierLayer carries the stream in the frames of another protocol, above any TLS. It keeps no
// input, since that is unwrapped where it was read.
type carrierLayer struct {
	Carrier
	tls   *tlsLayer   // nil if there is none
	out   *wireOutput // that of TLS, or else its own
	bare  int64       // how much of the output was written before StartCarrier
	owed  []byte      // the latest answer that has had to wait
	ended bool        // the last frame is written
}

func (t *Transport) carrier() *carrierLayer {
	if t.layers == nil {
		return nil
	}
	return t.layers.carrier
}

// HasCarrier reports whether StartCarrier has been called.
func (t *Transport) HasCarrier() bool { return t.carrier() != nil }

// StartCarrier adds a Carrier, and unwraps what is in input, which may be nil. end is how that has ended,
// if it has. The first bare bytes of the output still leave as they are. Any TLS must be established.
func (t *Transport) StartCarrier(buffers *buffer.Pool, carrier Carrier, input *buffer.Buffer, end state.End, bare int64) Received {
	l := &carrierLayer{Carrier: carrier, tls: t.tls(), out: t.wireOutput(), bare: bare}
	if l.out == nil {
		l.out = &wireOutput{buffers: buffers}
	}
	if t.layers == nil {
		t.layers = new(layers)
	}
	t.layers.carrier = l
	r := Received{End: end}
	l.unwrap(input, 0, &r)
	return r
}

// unwrap replaces the frames that follow the first kept bytes of in by their payload.
func (l *carrierLayer) unwrap(in *buffer.Buffer, kept int, r *Received) {
	var err error
	r.Added = false
	if frames := in.Bytes()[kept:]; len(frames) > 0 {
		var n int
		n, err = l.Unwrap(frames, l)
		in.B = in.B[:in.Off+kept+n]
		r.Added = n > 0
	}
	switch {
	case errors.Is(err, io.EOF):
		r.End = state.CleanEnd
	case err != nil:
		r.End, r.Err = state.CutEnd, &Error{BadFrame, err}
	case r.End == state.NotEnded || r.End == state.CutEnd:
	case l.InsideFrame():
		r.End, r.Err = state.CutEnd, &Error{TruncatedFrame, io.ErrUnexpectedEOF}
	default:
		r.End = state.BareEnd
	}
}

// Write takes an answer from Unwrap. No output limit holds those back, so of the answers that a
// peer asks for and does not read, only the latest is kept.
func (l *carrierLayer) Write(answer []byte) (int, error) {
	if !l.ended {
		l.owed = append(l.owed[:0], answer...)
		l.sendOwed()
	}
	return len(answer), nil
}

func (l *carrierLayer) sendOwed() {
	if l.owed != nil && l.bare == 0 && l.out.wireLen() < 2*encodeAhead {
		_ = l.emit(l.owed) // If TLS has failed, the next read or write says so.
		l.owed = nil
	}
}

func (l *carrierLayer) write(t *Transport, q *buffer.Queue, limit int64) Sent {
	s := l.out.send(t, q, limit, l.wrapFront)
	l.sendOwed()
	return s
}

func (l *carrierLayer) wrapFront(q *buffer.Queue) *Error {
	limit := int64(maxPayload)
	if l.bare > 0 {
		limit = l.bare
	}
	payload, joined := l.out.front(q, limit)
	defer l.out.buffers.Put(joined)
	defer q.Discard(int64(len(payload)))
	if l.bare > 0 {
		l.bare -= int64(len(payload))
		return l.emit(payload)
	}
	scratch := l.out.buffers.Get(len(payload) + framingRoom)
	defer l.out.buffers.Put(scratch)
	frame, err := l.Wrap(scratch.B, payload)
	if err != nil {
		return &Error{Local, err}
	}
	return l.emit(frame)
}

func (l *carrierLayer) emit(p []byte) *Error {
	if l.tls != nil {
		return l.tls.encrypt(p)
	}
	l.out.appendWire(p)
	return nil
}

func (l *carrierLayer) end(cause error, shuttingDown bool) {
	if !l.ended {
		l.ended = true
		l.owed = nil
		_ = l.emit(l.AppendEnd(nil, cause, shuttingDown)) // It fails only after a fatal alert.
	}
}
