package websocket

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

var errNoPong = fmt.Errorf("websocket: no answer to a ping: %w", endpoint.ErrSilenceTimeout)

// receiver is a connection's input side: the endpoint's codec and handler. Only callbacks
// touch it. The Conn does not refer to it, so a Conn that the user keeps holds no input.
type receiver struct {
	conn    *Conn
	handler Handler
	decoder decoder

	owedPong    *[]byte // the payload of the latest ping that found the output full
	pinged      bool    // a keep-alive ping is out, and nothing has come since
	streams     bool    // handler is a StreamHandler
	shutdownDue bool    // Shutdown waits for the message that is arriving
}

var (
	_ endpoint.EOFHandler      = (*receiver)(nil)
	_ endpoint.ErrorHandler    = (*receiver)(nil)
	_ endpoint.SilenceHandler  = (*receiver)(nil)
	_ endpoint.WritableHandler = (*receiver)(nil)
	_ endpoint.ShutdownHandler = (*receiver)(nil)
	_ endpoint.CloseHandler    = closeReceiver{}
)

// agreement is what a handshake settled.
type agreement struct {
	subprotocol string
	window      window // of the messages that we send
	history     bool   // the peer's messages may refer to earlier ones
}

// start gives an endpoint whose handshake is over to h.
func start(ep *endpoint.Conn, s *settings, agreed agreement, h Handler) *Conn {
	c := &Conn{ep: ep, settings: s, subprotocol: agreed.subprotocol, window: agreed.window}
	r := &receiver{conn: c, handler: h}
	r.decoder.frameReader = frameReader{client: s.client, inflates: c.Compressed()}
	_, r.streams = h.(StreamHandler)
	if agreed.history {
		r.decoder.history = &history{make([]byte, 0, historySize)}
		new(kit.Memory).Set(ep, historySize) // until the connection closes
	}
	ep.SetCodec(r)
	ep.SetSilenceTimeout(s.pingInterval)
	var callbacks endpoint.Handler = r
	if _, listens := h.(CloseHandler); listens {
		callbacks = closeReceiver{r}
	}
	_ = ep.SetHandler(callbacks) // It refuses only a wrong signature.
	return c
}

// MaxFrame tells the endpoint that Decode enforces a limit itself.
func (r *receiver) MaxFrame() int { return r.conn.settings.maxMessage }

// FrameSize lets a large frame ask for all its memory at once.
func (r *receiver) FrameSize([]byte) int {
	if d := &r.decoder; d.unread > 0 && !d.streamed {
		return d.seen + int(d.unread)
	}
	return 0
}

// Decode returns a message or a control frame's payload, for OnMessage to act on.
func (r *receiver) Decode(buf []byte, _ int, _ bool) ([]byte, int, error) {
	c, d := r.conn, &r.decoder
	rule := sizeRule{c.settings.maxMessage, r.streams}
	if state := c.state.Load(); state&inputEnded != 0 {
		d.release(c)
		return nil, len(buf), nil
	} else if state&closeBegun != 0 {
		rule = sizeRule{streams: true} // Only the close frame matters, so messages are skipped.
	}
	r.pinged = false
	msg, n, err := d.next(buf, rule, c)
	if err != nil {
		d.release(c)
		return nil, 0, err
	}
	return msg, n, nil
}

// Encode refuses: frames are written by Conn, which keeps them ahead of the close frame.
func (r *receiver) Encode(dst, _ []byte) ([]byte, error) {
	return dst, errors.New("websocket: send through the websocket.Conn, not its endpoint")
}

// OnMessage acts on what Decode has just returned.
func (r *receiver) OnMessage(_ *endpoint.Conn, payload []byte) (err error) {
	c, d := r.conn, &r.decoder
	switch {
	case d.op == ws.OpPong:
		err = r.deliverPong(payload)
	case d.op.IsControl():
		r.answer(payload)
	case c.is(closeBegun):
		d.release(c)
	default:
		defer d.release(c)
		if d.streamed {
			err = r.deliverStream(Kind(d.op), payload)
		} else {
			err = r.call(func() error { return r.handler.OnMessage(c, Kind(d.op), payload) })
		}
	}
	if err == nil && r.shutdownDue {
		return r.OnShutdown(c.ep)
	}
	return err
}

// answer takes a ping or a close frame.
func (r *receiver) answer(payload []byte) {
	if r.decoder.op == ws.OpPing {
		r.sendPong(payload)
		return
	}
	peer := parseClose(payload)
	r.conn.endInput(ending{status: closeStatus{code: peer.code}, peer: peer})
}

// sendPong never waits, so that reading goes on while the output is full. Of the pings that
// come meanwhile only the latest is answered, as RFC 6455 section 5.5.3 allows.
func (r *receiver) sendPong(payload []byte) {
	r.owedPong = nil
	if errors.Is(r.conn.sendControl(ws.OpPong, payload, closeSent, refusing), endpoint.ErrFull) {
		owed := bytes.Clone(payload)
		r.owedPong = &owed
	}
}

func (r *receiver) sendOwedPong() {
	if r.owedPong != nil {
		r.sendPong(*r.owedPong)
	}
}

// OnWritable sends the pong that is owed, ahead of what the handler has.
func (r *receiver) OnWritable(*endpoint.Conn) error {
	r.sendOwedPong()
	return r.deliverWritable()
}

func (r *receiver) deliverWritable() error {
	if h, ok := r.handler.(WritableHandler); ok && !r.conn.is(closeBegun) {
		return r.call(func() error { return h.OnWritable(r.conn) })
	}
	return nil
}

func (r *receiver) deliverPong(payload []byte) error {
	if h, ok := r.handler.(PongHandler); ok && !r.conn.is(closeBegun) {
		return r.call(func() error { return h.OnPong(r.conn, payload) })
	}
	return nil
}

// call runs a user's callback, and tells the peer if it fails. A panic goes on
// to the endpoint, which logs it and closes. So does a bad message, as the result:
// the endpoint waits for earlier replies, and then calls OnError.
func (r *receiver) call(callback func() error) error {
	returned := false
	defer func() {
		if !returned {
			r.conn.beginClose(closeStatus{code: InternalError})
		}
	}()
	err := callback()
	returned = true
	switch {
	case err == nil:
	case errors.Is(err, net.ErrClosed): // It may carry another connection's cause.
		// A send that lost the race with Close must not cut the handshake short.
		if !r.conn.is(closeBegun) {
			r.conn.endInput(ownFault(err))
		}
	case !errors.Is(err, endpoint.ErrBadMessage):
		r.conn.endInput(ownFault(err))
	case r.conn.is(closeBegun): // No reply can be sent any more.
		r.conn.endInput(inputFault(err))
	default:
		return err
	}
	return nil
}

// OnEOF closes after the replies to all that came before.
func (r *receiver) OnEOF(*endpoint.Conn) error {
	r.conn.endInput(inputFault(ErrNoCloseFrame))
	return nil
}

// OnError is told of a frame that was refused, cut off or late, once the work started with
// Go has replied to earlier messages. The endpoint closes when it returns, so it waits for the close frame.
func (r *receiver) OnError(ep *endpoint.Conn, err error) {
	r.conn.endInput(inputFault(err))
	ep.Blocking(func() { <-ep.Context().Done() })
}

// OnSilence pings a silent peer, and gives up on one that stays silent. The endpoint does not
// call it again while the peer is taking the output that the ping is behind.
func (r *receiver) OnSilence(ep *endpoint.Conn) error {
	if !r.pinged {
		r.pinged = !errors.Is(r.conn.sendControl(ws.OpPing, nil, closeSent, refusing), endpoint.ErrFull)
		return nil
	}
	// A dead peer will take no output either, and must not hold the close up for long.
	ep.SetWriteTimeout(min(cmp.Or(r.conn.settings.pingInterval, defaultCloseTimeout), defaultCloseTimeout))
	r.conn.endInput(inputFault(errNoPong))
	r.conn.closeEndpoint() // without a close frame, if that is behind a write that is stuck
	return nil
}

// OnShutdown starts the closing handshake, after the message that is arriving. The endpoint has
// waited only for its first frame.
func (r *receiver) OnShutdown(*endpoint.Conn) error {
	r.shutdownDue = r.decoder.collecting()
	if r.shutdownDue {
		return nil
	}
	if h, ok := r.handler.(ShutdownHandler); ok && !r.conn.is(closeBegun) {
		if err := r.call(func() error { return h.OnShutdown(r.conn) }); err != nil {
			return err
		}
	}
	status := closeStatus{GoingAway, "server is shutting down"}
	if r.conn.settings.client {
		status.text = "client is shutting down"
	}
	goAway := func() error {
		r.conn.beginClose(status)
		return nil
	}
	// The calls of Go send their replies first. That has a limit, since one may be meant to run until the close.
	r.conn.ep.AfterFunc(cmp.Or(r.conn.settings.closeTimeout, defaultCloseTimeout), goAway)
	_ = r.conn.ep.AfterGo(goAway) // It fails only if the connection is closing.
	return nil
}

// closeReceiver serves a [CloseHandler]. For any other Handler the endpoint logs the cause.
type closeReceiver struct{ *receiver }

// OnClose reports what went wrong, at either level.
func (r closeReceiver) OnClose(_ *endpoint.Conn, cause error) {
	r.conn.endInput(ending{cause: cmp.Or(cause, ErrNoCloseFrame)}) // if the endpoint ended first
	_, first := r.conn.outcome()
	r.handler.(CloseHandler).OnClose(r.conn, both(first, cause))
}
