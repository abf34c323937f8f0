package websocket

import (
	"cmp"
	"errors"
	"net"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
)

// driver is a Conn as the endpoint sees it: its codec and its handler. It is a
// type of its own to keep these methods out of Conn's API.
type driver Conn

var (
	_ endpoint.EOFHandler      = (*driver)(nil)
	_ endpoint.ErrorHandler    = (*driver)(nil)
	_ endpoint.IdleHandler     = (*driver)(nil)
	_ endpoint.ShutdownHandler = (*driver)(nil)
	_ endpoint.CloseHandler    = listeningDriver{}
)

func (d *driver) conn() *Conn { return (*Conn)(d) }

// MaxFrame tells the endpoint that Decode enforces a limit itself.
func (d *driver) MaxFrame() int { return d.upgrader.maxMessage() }

// Decode never returns an error: the endpoint would close at once, possibly
// ahead of a close frame that is waiting for another goroutine's write.
func (d *driver) Decode(buf []byte, _ int, _ bool) ([]byte, int, error) {
	if d.deafened {
		return nil, len(buf), nil
	}
	d.pinged = false
	skip := int(d.held)
	msg, n, err := d.in.next(buf[skip:], d.upgrader.maxMessage(), &d.upgrader.fragments)
	if err != nil {
		d.conn().refuse(err)
		return nil, len(buf), nil
	}
	if n == 0 {
		return nil, 0, nil
	}
	// Until a message's last fragment, one spent byte is left in the buffer. The endpoint
	// then counts the whole message as one frame, for its timeout and for a stream cut short.
	d.held = 0
	if d.in.open != ws.OpContinuation {
		d.held = 1
	}
	return msg, skip + n - int(d.held), nil
}

// Encode refuses: frames are written by Conn, which keeps them ahead of the close frame.
func (d *driver) Encode(dst, _ []byte) ([]byte, error) {
	return dst, errors.New("websocket: send through the websocket.Conn, not its endpoint")
}

// OnMessage acts on what Decode has just returned.
func (d *driver) OnMessage(_ *endpoint.Conn, payload []byte) error {
	c := d.conn()
	switch op := d.in.op; {
	case op == ws.OpClose:
		c.peerClosed(payload)
	case d.closing.Load() != nil: // only the peer's close frame matters now
	case op == ws.OpPing:
		_ = c.send(ws.OpPong, payload) // fails only if the connection is ending
	case op == ws.OpPong:
		if h, ok := d.handler.(PongHandler); ok {
			d.call(func() error { return h.OnPong(c, payload) })
		}
	default:
		d.call(func() error { return d.handler.OnMessage(c, Kind(op), payload) })
	}
	d.in.release(&d.upgrader.fragments)
	return nil
}

// call runs a user's callback, and tells the peer if it fails. A panic goes on
// to the endpoint, which logs it and closes.
func (d *driver) call(callback func() error) {
	returned := false
	defer func() {
		if !returned {
			d.conn().beginClose(InternalError, "")
		}
	}()
	err := callback()
	returned = true
	// A send that lost the race with Close must not cut the handshake short.
	if err != nil && (d.closing.Load() == nil || !errors.Is(err, net.ErrClosed)) {
		d.conn().hangUp(InternalError, "", err)
	}
}

// OnEOF closes after the replies to all that came before.
func (d *driver) OnEOF(*endpoint.Conn) error {
	d.conn().hangUp(ProtocolError, "no close frame", ErrNoCloseFrame)
	return nil
}

// OnError is told of a frame or a fragmented message that was cut off or has stalled.
func (d *driver) OnError(_ *endpoint.Conn, err error) {
	code := PolicyViolation
	if errors.Is(err, endpoint.ErrTruncated) {
		code = ProtocolError
	}
	d.conn().hangUp(code, err.Error(), err)
}

// OnIdle pings a silent peer, and gives up on one that stays silent.
func (d *driver) OnIdle(*endpoint.Conn) error {
	if d.pinged {
		d.conn().hangUp(GoingAway, "no answer to ping", endpoint.ErrIdleTimeout)
		return nil
	}
	d.pinged = true
	_ = d.conn().send(ws.OpPing, nil) // fails only if the connection is ending
	return nil
}

// OnShutdown starts the closing handshake.
func (d *driver) OnShutdown(*endpoint.Conn) error {
	if h, ok := d.handler.(ShutdownHandler); ok && d.closing.Load() == nil {
		d.call(func() error { return h.OnShutdown(d.conn()) })
	}
	d.conn().beginClose(GoingAway, "server is shutting down")
	return nil
}

// listeningDriver serves a [CloseHandler]. For any other Handler the endpoint logs the cause.
type listeningDriver struct{ *driver }

// OnClose reports the first thing that went wrong, at either level.
func (d listeningDriver) OnClose(_ *endpoint.Conn, cause error) {
	c := d.conn()
	c.hangUp(NoStatus, "", cmp.Or(cause, ErrNoCloseFrame)) // if the endpoint ended first
	d.handler.(CloseHandler).OnClose(c, cmp.Or(d.closing.Load().cause, cause))
}
