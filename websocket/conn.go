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
	closeDue                      // no frame is written but the close frame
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

	state atomic.Uint32 // its flags change under mu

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
	if !worthCompressing(msg, c.window) {
		return c.sendMessage(f, mode)
	}
	var scratch kit.Buffer
	defer scratch.Free(c.ep)
	scratch.ForceGrow(c.ep, maxDeflated(len(msg)))
	return c.sendMessage(c.settings.pools.compress(scratch.B, f, c.window), mode)
}

// Ping sends a ping of at most 125 bytes. The answer goes to a [PongHandler].
func (c *Conn) Ping(payload []byte) error {
	if len(payload) > ws.MaxControlFramePayloadSize {
		return fmt.Errorf("websocket: ping of %d bytes, limit %d", len(payload), ws.MaxControlFramePayloadSize)
	}
	if !c.beginWrite(closeBegun) {
		return errClosing
	}
	defer c.endWrite()
	return c.write(wholeFrame(ws.OpPing, payload))
}

// Subprotocol returns the subprotocol agreed on, or "" if there is none.
func (c *Conn) Subprotocol() string { return c.subprotocol }

// Compressed reports whether both sides agreed on compression.
func (c *Conn) Compressed() bool { return c.window != noCompression }

// Endpoint returns the connection underneath, for its addresses, context,
// timers, flow control and Abort. Reading, writing or closing through it, or
// putting it in an [endpoint.Group], would bypass the protocol.
func (c *Conn) Endpoint() *endpoint.Conn { return c.ep }

func (c *Conn) is(flags uint32) bool { return c.state.Load()&flags != 0 }

// sendMessage writes a whole message, or leaves it in the backlog of a stream.
func (c *Conn) sendMessage(f frame, mode writeMode) error {
	for !c.beginWrite(closeBegun | streaming) {
		if queued, err := c.sendBehindStream(f, mode); queued || err != nil {
			return err
		}
	}
	err := c.writeAs(f, mode)
	c.endWriteAs(mode)
	return err
}

// trySendControl writes a ping or a pong, and returns endpoint.ErrFull rather than wait.
func (c *Conn) trySendControl(op ws.OpCode, payload []byte) error {
	if !c.beginWrite(closeDue) {
		return errClosing
	}
	defer c.endWrite()
	var room [ws.MaxHeaderSize + ws.MaxControlFramePayloadSize]byte
	return c.ep.TryWrite(wholeFrame(op, payload).appendTo(room[:0], c.settings.client))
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

func (c *Conn) endWrite() { c.endWriteAs(waiting) }

func (c *Conn) endWriteAs(mode writeMode) {
	switch s := c.state.Add(^(oneWriter - 1)); {
	case s == 0 || s >= oneWriter:
	case mode == refusing && s&closeDue != 0: // The close frame may have to wait for room.
		_ = kit.Go(c.ep, func() error { // It fails only if the endpoint is closing.
			c.lastWriteEnded(s)
			return nil
		})
	default:
		c.lastWriteEnded(s)
	}
}

// lastWriteEnded goes on with what had to wait for the writes under way.
func (c *Conn) lastWriteEnded(flags uint32) {
	if flags&streaming != 0 {
		c.wakeHold()
	}
	if flags&closeDue != 0 { // No write begins after this, so it happens once.
		c.sendCloseFrame()
	}
}

func (c *Conn) write(f frame) error { return c.writeAs(f, waiting) }

// writeAs hands a frame to the endpoint. A server's payload is not copied here.
func (c *Conn) writeAs(f frame, mode writeMode) error {
	if c.settings.client {
		return c.writeMasked(f, mode)
	}
	var header [ws.MaxHeaderSize]byte
	return c.writePieces(mode, f.appendHeader(header[:0]), f.payload)
}

func (c *Conn) writeMasked(f frame, mode writeMode) error {
	var masked kit.Buffer
	defer masked.Free(c.ep)
	masked.ForceGrow(c.ep, f.maxSize())
	return c.writePieces(mode, f.appendTo(masked.B, true))
}

func (c *Conn) writePieces(mode writeMode, pieces ...[]byte) error {
	if mode == refusing {
		return c.ep.TryWrite(pieces...)
	}
	return c.ep.Writev(pieces...)
}
