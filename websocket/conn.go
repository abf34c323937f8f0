package websocket

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

var errClosing = fmt.Errorf("websocket: connection is closing: %w", net.ErrClosed)

// Conn.state holds these flags, and above them counts the writes that are under way.
// A stream's first fragment and the close frame each wait until that count is 0.
const (
	streaming  uint32 = 1 << iota // SendStream has the output, and other messages go to its backlog
	closeBegun                    // no new message is accepted or delivered
	closeSent                     // no frame follows
	inputEnded                    // nothing that the peer sends matters any more
	oneWriter
)

// writeMode says what a write does when the output is full.
type writeMode bool

const waiting, refusing writeMode = false, true

// Conn is one WebSocket connection. Any goroutine may call its methods.
type Conn struct {
	// Fixed by the handshake.
	ep          *endpoint.Conn
	settings    *settings
	subprotocol string
	window      window // of the messages that we send

	state atomic.Uint32 // its flags change under mu, but for closeSent

	// Under mu, which is never held across a call of the endpoint.
	mu      sync.Mutex
	hold    *outputHold // non-nil while streaming
	closing *closing    // non-nil from closeBegun on
}

// Send sends msg as one message; the caller keeps its slice. Text that is not
// UTF-8 is refused with [ErrInvalidUTF8].
//
// Like [endpoint.Conn.Write], it waits while the connection's pending output is
// over its limit. Once closing has begun it returns an error that wraps
// net.ErrClosed; a message that it accepted goes out before the close frame.
func (c *Conn) Send(kind Kind, msg []byte) error { return c.send(kind, msg, waiting) }

// TrySend is Send, but returns [endpoint.ErrFull] where Send would wait, and then sends
// nothing. A [WritableHandler] hears when to try again.
func (c *Conn) TrySend(kind Kind, msg []byte) error { return c.send(kind, msg, refusing) }

func (c *Conn) send(kind Kind, msg []byte, mode writeMode) error {
	if err := checkMessage(kind, msg); err != nil {
		return err
	}
	f := wholeFrame(ws.OpCode(kind), msg)
	if worthCompressing(msg, c.window) {
		var scratch kit.Buffer
		defer scratch.Free(c.ep)
		scratch.ForceGrow(c.ep, maxDeflated(len(msg)))
		f = c.settings.pools.compress(scratch.B, f, c.window)
	}
	for !c.beginWrite(closeBegun | streaming) {
		if queued, err := c.sendBehindStream(f, mode); queued || err != nil {
			return err
		}
	}
	defer c.endWrite()
	return c.write(f, mode)
}

// Ping sends a ping of at most 125 bytes. The answer goes to a [PongHandler].
func (c *Conn) Ping(payload []byte) error {
	if len(payload) > ws.MaxControlFramePayloadSize {
		return fmt.Errorf("websocket: ping of %d bytes, limit %d", len(payload), ws.MaxControlFramePayloadSize)
	}
	return c.sendControl(ws.OpPing, payload, closeBegun, waiting)
}

// Subprotocol returns the subprotocol agreed on, or "" if there is none.
func (c *Conn) Subprotocol() string { return c.subprotocol }

// Compressed reports whether both sides agreed on compression.
func (c *Conn) Compressed() bool { return c.window != noCompression }

// Endpoint returns the connection underneath, for its addresses, context, timers, flow control
// and Abort. Its Read, its writes, its Close and an [endpoint.Group] would bypass the protocol.
func (c *Conn) Endpoint() *endpoint.Conn { return c.ep }

func (c *Conn) is(flags uint32) bool { return c.state.Load()&flags != 0 }

// sendControl writes a ping or a pong, unless one of the flags is set.
func (c *Conn) sendControl(op ws.OpCode, payload []byte, unless uint32, mode writeMode) error {
	if !c.beginWrite(unless) {
		return errClosing
	}
	defer c.endWrite()
	return c.write(wholeFrame(op, payload), mode)
}

// beginWrite counts a write, unless one of the flags is set. If it does, endWrite must follow.
func (c *Conn) beginWrite(unless uint32) bool {
	for {
		s := c.state.Load()
		if s&unless != 0 {
			return false
		}
		if c.state.CompareAndSwap(s, s+oneWriter) {
			return true
		}
	}
}

func (c *Conn) endWrite() {
	if s := c.state.Add(^(oneWriter - 1)); s != 0 && s < oneWriter {
		c.proceed(s)
	}
}

// write hands a frame to the endpoint. A server's payload is not copied here.
func (c *Conn) write(f frame, mode writeMode) error {
	var header [ws.MaxHeaderSize]byte
	pieces := [][]byte{f.appendHeader(header[:0]), f.payload}
	if c.settings.client {
		var masked kit.Buffer
		defer masked.Free(c.ep)
		masked.ForceGrow(c.ep, ws.MaxHeaderSize+len(f.payload))
		pieces = [][]byte{f.appendTo(masked.B, true)}
	}
	if mode == refusing {
		return c.ep.TryWrite(pieces...)
	}
	return c.ep.Writev(pieces...)
}
