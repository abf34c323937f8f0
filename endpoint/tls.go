package endpoint

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/wharf/wharf/internal/buffer"
)

const (
	recordHeader = 5
	maxPlaintext = 16 << 10
	maxRecord    = maxPlaintext + 2048 // RFC 5246, 6.2.3
	// sealSize is how much output is encrypted ahead of the socket.
	sealSize = 128 << 10
	// maxAnswers bounds the records that crypto/tls writes by itself, and that wait unsent.
	maxAnswers = 64 << 10
)

// tlsLayer runs the standard crypto/tls with no goroutine, as the net.Conn beneath
// it. Once the handshake is over, every call into conn holds the Conn's lock and
// never waits: reads are fed from raw, and writes go to wire.
type tlsLayer struct {
	c      *Conn
	config *tls.Config
	conn   *tls.Conn // nil until the handshake begins

	// Whoever is calling into conn.
	handshaking bool     // on a goroutine that does not hold the lock, and may wait
	detached    net.Conn // after Detach, the real one

	// Under the Conn's lock.
	raw         *buffer.Buffer // input not yet decrypted
	recordLeft  int            // how much of the record at raw's front conn has yet to take
	wire        *buffer.Queue  // output that is ready for the socket
	handedOff   bool           // the turn has passed the Conn to its host's handshakes
	begun       bool           // the handshake has had a record
	established bool
	answers     int // what reading has added to wire since that was empty
	farewell    int // the size of our close_notify, once that is sealed
}

func (c *Conn) tls() *tlsLayer {
	if c.x == nil {
		return nil
	}
	return c.x.tls
}

// StartTLS protects the rest of the connection. It works while a callback runs, and
// the handshake follows when that returns. What was written before leaves in the
// clear, and what is written after waits for the handshake. Input that is already
// buffered goes to the handshake, so plaintext pipelined behind the command makes
// that fail, and is never taken as protected.
func (c *Conn) StartTLS(config *tls.Config) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case config == nil:
		return errors.New("endpoint: StartTLS needs a tls.Config")
	case !c.writable():
		return c.closedError()
	case c.turn == nil:
		return errNoCallback
	case c.tls() != nil:
		return errors.New("endpoint: the connection has TLS already")
	}
	c.secure(config)
	c.x.tls.wire, c.out = c.out, nil
	c.x.tls.takeInput()
	c.active = c.now()
	c.signals.Or(interrupted)
	c.flush()
	return nil
}

// TLSState returns the result of the handshake, and false if there has been none.
func (c *Conn) TLSState() (tls.ConnectionState, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.tls(); l != nil && l.established {
		return l.conn.ConnectionState(), true
	}
	return tls.ConnectionState{}, false
}

func (c *Conn) secure(config *tls.Config) {
	c.extra().tls = &tlsLayer{c: c, config: config}
	c.flags |= needHandshake
}

// takeInput claims the bytes that were read before TLS began.
func (l *tlsLayer) takeInput() {
	if rest := l.c.in.Bytes(); len(rest) > 0 {
		l.raw = l.c.buffers().Get(len(rest))
		l.raw.B = append(l.raw.B, rest...)
		l.c.in.Off += len(rest)
	}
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
		return len(raw) // Not TLS, and crypto/tls has the words for that.
	}
	if len(raw) < recordHeader+size {
		return 0
	}
	return recordHeader + size
}

// decrypt moves every whole record to the input buffer, so that nothing waits
// inside crypto/tls, where no event would announce it.
func (c *Conn) decrypt() {
	l := c.x.tls
	var err error
	queued := l.wire.Len()
	if l.recordSize() > 0 {
		c.in = c.buffers().Reserve(c.in, l.raw.Len())
	}
	for err == nil && l.recordSize() > 0 {
		var n int
		if n, err = l.conn.Read(c.in.Spare()); n > 0 {
			c.in.Extend(n)
			c.flags |= undecoded
		}
	}
	switch {
	case err == io.EOF: //nolint:errorlint // close_notify, which crypto/tls returns bare
		l.raw.Off = len(l.raw.B)
		c.endInput()
	case err != nil && !errors.Is(err, wouldBlock{}):
		l.raw.Off, l.recordLeft = len(l.raw.B), 0
		c.cutOff(ReasonTLS, err)
	case c.flags.has(socketEOF) && !c.flags.has(broken):
		c.cutOff(ReasonPeerLost, fmt.Errorf("the stream ended without close_notify: %w", io.ErrUnexpectedEOF))
	}
	l.raw = c.buffers().Shrink(l.raw)
	// Reading can write: an alert, or new keys. No output limit holds those back.
	if l.answers += int(l.wire.Len() - queued); l.answers > maxAnswers {
		c.abort(ReasonTLS, fmt.Errorf("%w: the peer asks for new keys, and does not read them", ErrTLS))
	} else if l.wire.Len() > queued {
		c.flush()
	}
}

// cutOff ends the input with a cause. Whole messages before it are still answered.
func (c *Conn) cutOff(reason Reason, err error) {
	c.flags |= cutShort
	c.blame(reason, fmt.Errorf("%w: %w", ErrTLS, err))
	c.endInput()
}

// seal encrypts some pending output, then close_notify if the output has ended, and
// returns what is ready for the socket. Output waits as plaintext, so that gathered
// replies share a record, and broadcasts and files need no copy per connection.
func (c *Conn) seal() *buffer.Queue {
	l := c.x.tls
	if !l.established || l.wire.Len() >= maxPlaintext {
		return l.wire
	}
	for c.out.Len() > 0 && l.wire.Len() < sealSize {
		n, err := c.sealFront()
		if c.flags.has(dead | broken) { // while a file was read
			return nil
		} else if err != nil {
			c.abort(ReasonTLS, fmt.Errorf("%w: %w", ErrTLS, err))
			return nil
		}
		c.out.Discard(n)
	}
	if c.out.Len() == 0 && c.flags.has(closing|writeClosed) && !c.flags.has(noFIN) && l.farewell == 0 {
		before := l.wire.Len()
		_ = l.conn.CloseWrite() // It fails only after a fatal alert.
		l.farewell = int(l.wire.Len() - before)
	}
	return l.wire
}

// sealFront encrypts the front of the output, joining small pieces into one record.
func (c *Conn) sealFront() (int, error) {
	var room [16][]byte
	pieces, file := c.out.Front(room[:])
	if file == nil && (len(pieces) == 1 || len(pieces[0]) >= maxPlaintext) {
		return c.x.tls.conn.Write(pieces[0][:min(len(pieces[0]), sealSize)])
	}
	plain := c.buffers().Get(4 * maxPlaintext)
	defer c.buffers().Put(plain)
	for _, p := range pieces {
		plain.Extend(copy(plain.Spare(), p))
	}
	if file != nil {
		if err := c.readRange(file, plain); err != nil {
			return 0, err
		}
	}
	return c.x.tls.conn.Write(plain.B)
}

// farewellSize is how much of the output is only close_notify, which a peer need not take.
func (c *Conn) farewellSize() int {
	if l := c.tls(); l != nil {
		return l.farewell
	}
	return 0
}

func (l *tlsLayer) detach(conn net.Conn) net.Conn {
	l.detached = &detachedConn{Conn: conn, buffered: bytes.Clone(l.raw.Bytes())}
	l.c.buffers().Put(l.raw)
	l.raw = nil
	return l.conn
}

// wouldBlock is the one kind of error that tls.Conn.Read survives.
type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no whole record has arrived" }
func (wouldBlock) Timeout() bool   { return false }
func (wouldBlock) Temporary() bool { return true }

func (l *tlsLayer) Read(p []byte) (int, error) {
	if l.detached != nil {
		return l.detached.Read(p)
	}
	if l.handshaking {
		l.c.mu.Lock()
		defer l.c.mu.Unlock()
		if err := l.c.awaitRecord(); err != nil {
			return 0, err
		}
	}
	size := l.recordSize()
	if size == 0 {
		return 0, wouldBlock{}
	}
	n := copy(p, l.raw.Bytes()[:size])
	l.raw.Off += n
	l.recordLeft = size - n
	return n, nil
}

// Write takes every byte, because crypto/tls does not survive a failed write.
func (l *tlsLayer) Write(p []byte) (int, error) {
	if l.detached != nil {
		return l.detached.Write(p)
	}
	c := l.c
	if l.handshaking {
		c.mu.Lock()
		defer c.mu.Unlock()
		defer c.flush()
	}
	if c.flags.has(dead | broken | finSent) {
		return len(p), nil
	}
	if l.wire == nil {
		l.wire = c.buffers().Queue()
	}
	l.wire.Append(p)
	return len(p), nil
}

func (l *tlsLayer) LocalAddr() net.Addr {
	if l.detached != nil || l.handshaking {
		return l.c.LocalAddr()
	}
	return l.c.site.local
}

// RemoteAddr is also called under the lock, for the session cache's key.
func (l *tlsLayer) RemoteAddr() net.Addr {
	if l.detached != nil || l.handshaking {
		return l.c.RemoteAddr()
	}
	return l.c.remoteAddr()
}

// Until Detach the Conn owns the socket and its timeouts, and these do nothing.

func (l *tlsLayer) Close() error {
	return l.ifDetached(net.Conn.Close)
}

func (l *tlsLayer) SetDeadline(t time.Time) error {
	return l.ifDetached(func(c net.Conn) error { return c.SetDeadline(t) })
}

func (l *tlsLayer) SetReadDeadline(t time.Time) error {
	return l.ifDetached(func(c net.Conn) error { return c.SetReadDeadline(t) })
}

func (l *tlsLayer) SetWriteDeadline(t time.Time) error {
	return l.ifDetached(func(c net.Conn) error { return c.SetWriteDeadline(t) })
}

func (l *tlsLayer) ifDetached(f func(net.Conn) error) error {
	if l.detached == nil {
		return nil
	}
	return f(l.detached)
}
