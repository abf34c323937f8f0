package transport

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

const (
	recordHeader = 5
	maxPlaintext = 16 << 10
	maxRecord    = maxPlaintext + 2048 // RFC 5246, 6.2.3
	// encodeAhead is how much output is encrypted or wrapped ahead of the socket.
	encodeAhead = 128 << 10
	// maxAnswers bounds the unsent records that crypto/tls writes by itself.
	maxAnswers = 64 << 10
)

// tlsLayer runs the standard crypto/tls with no goroutine. Once the handshake is over, no
// call into conn waits: its reads are fed from raw, and its writes go to wire.
type tlsLayer struct {
	wireOutput
	config *tls.Config
	client bool
	conn   *tls.Conn // nil until the handshake begins
	under  underTLS  // what conn reads and writes
	feed   feed

	raw        *buffer.Buffer // input that is not decrypted yet
	recordLeft int            // how much of the record at the front of raw conn has yet to take
	clear      int64          // how much of the output was written before StartTLS

	established     bool
	handshakeBytes  int   // what a running handshake holds of the peer's messages
	handshakeOutput int64 // what it has written, until other records follow
}

func (t *Transport) tls() *tlsLayer {
	if t.layers == nil {
		return nil
	}
	return t.layers.tls
}

// StartTLS adds TLS. The handshake gets input, which was read earlier. The first plain bytes
// of the output still leave unprotected.
func (t *Transport) StartTLS(buffers *buffer.Pool, config *tls.Config, client bool, input []byte, plain int64) {
	l := &tlsLayer{wireOutput: wireOutput{buffers: buffers}, config: config, client: client, clear: plain}
	if len(input) > 0 {
		l.raw = buffers.Append(nil, input)
	}
	if t.layers == nil {
		t.layers = new(layers)
	}
	t.layers.tls = l
}

// HasTLS reports whether there is TLS of ours, established or not.
func (t *Transport) HasTLS() bool { return t.tls() != nil }

// TLSState returns the result of the handshake: ours, or that of a stream's own TLS.
func (t *Transport) TLSState() (tls.ConnectionState, bool) {
	if l := t.tls(); l != nil && l.established {
		return l.conn.ConnectionState(), true
	}
	if s := t.stream(); s != nil && s.established {
		return s.conn.Conn.(securedConn).ConnectionState(), true
	}
	return tls.ConnectionState{}, false
}

// Unprotected returns how much of the pending output was written before StartTLS.
func (t *Transport) Unprotected() int64 {
	if l := t.tls(); l != nil {
		return l.clear
	}
	return 0
}

// HandshakeOutput returns how many of the last bytes of the output are the handshake's.
func (t *Transport) HandshakeOutput() int64 {
	if l := t.tls(); l != nil {
		return l.handshakeOutput
	}
	return 0
}

// HasRecord reports whether a whole record has been read and not used.
func (t *Transport) HasRecord() bool { return t.tls() != nil && t.tls().recordSize() > 0 }

// HasPartialRecord reports whether the next record, or a Carrier's frame, has begun to arrive and is not whole.
func (t *Transport) HasPartialRecord() bool {
	if c := t.carrier(); c != nil && c.InsideFrame() {
		return true
	}
	l := t.tls()
	return l != nil && l.raw.Len() > 0 && l.recordSize() == 0
}

// recordSize returns how much of raw conn may have: one whole record, or 0. Its
// input buffer grows by what it is offered, and never shrinks.
func (l *tlsLayer) recordSize() int {
	raw := l.raw.Bytes()
	if l.recordLeft > 0 || len(raw) < recordHeader {
		return l.recordLeft
	}
	const firstType, lastType, major = 20, 23, 3
	size := int(binary.BigEndian.Uint16(raw[3:]))
	if raw[0] < firstType || raw[0] > lastType || raw[1] != major || size > maxRecord {
		return len(raw) // This is not TLS, and crypto/tls has the right error for that.
	}
	if len(raw) < recordHeader+size {
		return 0
	}
	return recordHeader + size
}

func (l *tlsLayer) read(t *Transport, in **buffer.Buffer, size, limit int, mode ReadMode) (r Received) {
	if l.established && l.recordSize() > 0 {
		r.More = true // These records came with the handshake.
	} else {
		room := l.buffers.Room(&l.raw, size)
		r = t.ReadRaw(room[:min(len(room), limit)], mode)
		l.raw.Extend(r.Wire)
	}
	r.Added = false
	if l.established {
		l.decrypt(in, &r)
	} else {
		r.End = state.NotEnded // Records behind the handshake may still hold input.
	}
	l.raw = l.buffers.Shrink(l.raw)
	return r
}

// decrypt moves every whole record to the input, so that nothing waits inside crypto/tls,
// where no event would announce it.
func (l *tlsLayer) decrypt(in **buffer.Buffer, r *Received) {
	var err error
	queued := l.wireLen()
	if l.recordSize() > 0 {
		*in = l.buffers.Reserve(*in, l.raw.Len())
	}
	for err == nil && l.recordSize() > 0 {
		var n int
		if n, err = l.conn.Read((*in).Spare()); n > 0 {
			(*in).Extend(n)
			r.Added = true
		}
	}
	switch {
	case err == io.EOF: //nolint:errorlint // close_notify, which crypto/tls returns bare
		l.raw.Off, r.End = len(l.raw.B), state.CleanEnd
	case err != nil && !errors.Is(err, wouldBlock{}):
		l.raw.Off, l.recordLeft = len(l.raw.B), 0
		r.End, r.Err = state.CutEnd, &Error{BadRecord, err}
	case r.End == state.CleanEnd && l.raw.Len() > 0:
		r.End, r.Err = state.CutEnd, &Error{Truncated, fmt.Errorf("the stream ended inside a record: %w", io.ErrUnexpectedEOF)}
	case r.End == state.CleanEnd:
		r.End = state.BareEnd
	}
	// Reading can write: an alert, or new keys. No output limit holds those back.
	if l.answers += int(l.wireLen() - queued); l.answers > maxAnswers {
		r.Err = &Error{TLSFailed, errors.New("the peer asks for new keys, and does not read them")}
	}
}

func (l *tlsLayer) canWrite(plaintextReady bool) bool {
	if l.clear > 0 {
		return plaintextReady
	}
	return l.wire != nil || plaintextReady && l.established
}

func (l *tlsLayer) write(t *Transport, q *buffer.Queue, limit int64) Sent {
	if l.clear > 0 {
		s := t.writeFront(q, min(l.clear, limit))
		l.clear -= int64(s.Wire)
		return s
	}
	if !l.established {
		q = nil
	}
	return l.send(t, q, limit, l.encryptFront)
}

func (l *tlsLayer) encryptFront(q *buffer.Queue) *Error {
	plain, joined := l.front(q, encodeAhead)
	defer l.buffers.Put(joined)
	err := l.encrypt(plain)
	if err == nil {
		q.Discard(int64(len(plain)))
	}
	return err
}

func (l *tlsLayer) encrypt(plain []byte) *Error {
	l.handshakeOutput = 0
	if _, err := l.conn.Write(plain); err != nil {
		return &Error{TLSFailed, err}
	}
	return nil
}

func (l *tlsLayer) dropInput() {
	l.buffers.Put(l.raw)
	l.raw, l.recordLeft = nil, 0
}
