package websocket

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
)

var errClosing = fmt.Errorf("websocket: connection is closing: %w", net.ErrClosed)

// Conn is one WebSocket connection. Any goroutine may call its methods.
type Conn struct {
	// Fixed at the upgrade.
	ep          *endpoint.Conn
	upgrader    *Upgrader
	handler     Handler
	subprotocol string

	// Turn only.
	in       decoder
	held     uint8 // spent bytes that Decode left in the buffer
	pinged   bool  // a keep-alive ping is out, and nothing has come since
	deafened bool  // input has ended, or can no longer be trusted

	// Under mu, which is never held across a write.
	mu      sync.Mutex
	writers int32 // calls that the close frame has to wait for
	groups  []*Group
	closing atomic.Pointer[closing] // nil while open; set once, and readable without mu
}

// Send sends msg as one message; the caller keeps its slice. Text that is not
// UTF-8 is refused with [ErrInvalidUTF8].
//
// Like [endpoint.Conn.Write], it waits while the connection's pending output is
// over its limit. Once closing has begun it returns an error that wraps
// net.ErrClosed; a message that it accepted goes out before the close frame.
func (c *Conn) Send(kind Kind, msg []byte) error {
	if err := checkOutgoing(kind, msg); err != nil {
		return err
	}
	return c.send(ws.OpCode(kind), msg)
}

// Ping sends a ping of at most 125 bytes. The answer goes to a [PongHandler].
func (c *Conn) Ping(payload []byte) error {
	if len(payload) > ws.MaxControlFramePayloadSize {
		return fmt.Errorf("websocket: ping of %d bytes, limit %d", len(payload), ws.MaxControlFramePayloadSize)
	}
	return c.send(ws.OpPing, payload)
}

// Subprotocol returns the subprotocol agreed on, or "" if there is none.
func (c *Conn) Subprotocol() string { return c.subprotocol }

// Endpoint returns the connection underneath, for its addresses, context,
// timers, flow control and Abort. Reading, writing or closing through it, or
// putting it in an [endpoint.Group], would bypass the protocol.
func (c *Conn) Endpoint() *endpoint.Conn { return c.ep }

// send writes a frame, unless closing has begun.
func (c *Conn) send(op ws.OpCode, payload []byte) error {
	c.mu.Lock()
	if c.closing.Load() != nil {
		c.mu.Unlock()
		return errClosing
	}
	c.writers++
	c.mu.Unlock()

	err := c.writeFrame(op, payload)
	c.writerDone()
	return err
}

// outgoing holds the arguments of one write, which would otherwise be allocated.
type outgoing struct {
	header [ws.MaxHeaderSize]byte
	parts  [2][]byte
}

// writeFrame hands the header and the payload over side by side, uncopied.
func (c *Conn) writeFrame(op ws.OpCode, payload []byte) error {
	out, ok := c.upgrader.outgoing.Get().(*outgoing)
	if !ok {
		out = new(outgoing)
	}
	out.parts = [2][]byte{appendHeader(out.header[:0], op, len(payload)), payload}
	err := c.ep.Writev(out.parts[:]...)
	out.parts[1] = nil
	c.upgrader.outgoing.Put(out)
	return err
}
