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
	// encryptAhead is how much output is encrypted ahead of the socket.
	encryptAhead = 128 << 10
	// maxAnswers bounds the unsent records that crypto/tls writes by itself.
	maxAnswers = 64 << 10
)

// tlsLayer runs the standard crypto/tls with no goroutine. Once the handshake is over, no
// call into conn waits: its reads are fed from raw, and its writes go to wire.
type tlsLayer struct {
	buffers *buffer.Pool
	config  *tls.Config
	client  bool
	conn    *tls.Conn // nil until the handshake begins
	under   underTLS  // what conn reads and writes

	raw        *buffer.Buffer // input that is not decrypted yet
	recordLeft int            // how much of the record at the front of raw conn has yet to take
	wire       *buffer.Queue  // records that wait for the socket; nil if there are none
	clear      int64          // how much of the output was written before StartTLS

	established     bool
	handshakeBytes  int   // what a running handshake holds of the peer's messages
	handshakeOutput int64 // what it has written, until other records follow
	answers         int   // what reading has added to wire since that was empty
	closeNotify     int   // the size of ours, once it is written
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
	l := &tlsLayer{buffers: buffers, config: config, client: client, clear: plain}
	l.under.layer = l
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

// HasPartialRecord reports whether the next record has begun to arrive, and is not whole.
func (t *Transport) HasPartialRecord() bool {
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

// ReadRecords reads about size bytes under TLS, once and at most limit, and adds the input that they hold to *in.
func (t *Transport) ReadRecords(in **buffer.Buffer, size, limit int, mode ReadMode) (r Received) {
	l := t.tls()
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

// write encrypts only as much as the socket is about to take. Output waits as plaintext, so
// that gathered replies share a record, and broadcasts need no copy for each connection.
func (l *tlsLayer) write(t *Transport, q *buffer.Queue, limit int64) Sent {
	if l.clear > 0 {
		s := t.writeFront(q, min(l.clear, limit))
		l.clear -= int64(s.Wire)
		return s
	}
	if l.established && q != nil && l.wireLen() < maxPlaintext {
		for q.Len() > 0 && q.FrontFile() == nil && l.wireLen() < encryptAhead {
			if err := l.encryptFront(q); err != nil {
				return Sent{Err: &Error{TLSFailed, err}}
			}
		}
	}
	s := t.writeFront(l.wire, limit)
	if l.wire.Len() == 0 {
		l.dropWire()
	}
	return s
}

// encryptFront joins small pieces, so that they make one record.
func (l *tlsLayer) encryptFront(q *buffer.Queue) error {
	var room [16][]byte
	pieces := q.Front(room[:], encryptAhead)
	plain := pieces[0]
	if len(pieces) > 1 && len(plain) < maxPlaintext {
		joined := l.buffers.Get(int(min(q.Len(), 4*maxPlaintext)))
		defer l.buffers.Put(joined)
		for _, p := range pieces {
			joined.Extend(copy(joined.Spare(), p))
		}
		plain = joined.B
	}
	l.handshakeOutput = 0
	n, err := l.conn.Write(plain)
	q.Discard(int64(n))
	return err
}

// CloseNotify adds close_notify to the output, once, if TLS is established.
func (t *Transport) CloseNotify() {
	if l := t.tls(); l != nil && l.established && l.closeNotify == 0 {
		before := l.wireLen()
		_ = l.conn.CloseWrite() // It fails only after a fatal alert.
		l.closeNotify = int(l.wireLen() - before)
	}
}

func (l *tlsLayer) wireLen() int64 {
	if l.wire == nil {
		return 0
	}
	return l.wire.Len()
}

func (l *tlsLayer) dropWire() {
	l.buffers.PutQueue(l.wire)
	l.wire, l.answers = nil, 0
}

func (l *tlsLayer) dropBuffers() {
	l.dropWire()
	l.buffers.Put(l.raw)
	l.raw, l.recordLeft = nil, 0
}

func (l *tlsLayer) footprint() (input, output int64) {
	if l.wire != nil {
		output, _ = l.wire.Footprint()
	}
	return int64(l.raw.Cap() + l.handshakeBytes), output
}
