package websocket

import (
	"errors"
	"fmt"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// closing is the state of a connection that takes no more messages. Every end,
// whatever its cause, goes through these steps:
//
//  1. beginClose refuses further messages and leaves all groups.
//  2. The last write still under way sends the close frame, so that none can
//     follow it. Nobody waits on a lock for that, or a peer that does not read
//     could tie up a worker. A stream may finish first, unless step 3 has come.
//  3. endInput follows the peer's close frame, an error or a timeout.
//  4. After both 2 and 3, in either order, the endpoint is closed.
type closing struct {
	ours   closeStatus // fixed by step 1
	ending ending      // set by step 3, under the Conn's mu
}

// ending is why a connection's input has ended.
type ending struct {
	status closeStatus // for the peer, unless a close frame is on its way already
	peer   closeStatus // zero unless the peer's close frame has come
	reason endpoint.Reason
	cause  error
}

// Close starts the closing handshake: it sends a close frame after all that was
// sent before, and from then on no message is sent or delivered. The connection
// ends when the peer answers, or after the CloseTimeout. Close does not wait for that.
//
// The reason is cut to the 123 bytes that fit. A code that RFC 6455 keeps off
// the wire is an error, and closes nothing. Closing again has no effect.
func (c *Conn) Close(code Code, reason string) error {
	if err := ws.CheckCloseFrameData(ws.StatusCode(code), ""); err != nil {
		return fmt.Errorf("websocket: cannot close with code %d: %w", code, err)
	}
	c.beginClose(closeStatus{code, reason})
	return nil
}

// CloseStatus returns the code and reason of the peer's close frame. The code is
// [NoStatus] if the frame had none, and [AbnormalClosure] if no frame has come.
func (c *Conn) CloseStatus() (Code, string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing == nil || c.closing.ending.peer.code == 0 {
		return AbnormalClosure, ""
	}
	return c.closing.ending.peer.code, c.closing.ending.peer.text
}

// beginClose is step 1.
func (c *Conn) beginClose(status closeStatus) { c.takeSteps(closeBegun, ending{status: status}) }

// endInput is step 3, after step 1 if that is still due.
func (c *Conn) endInput(why ending) { c.takeSteps(closeBegun|inputEnded, why) }

// takeSteps takes those that have not been taken yet. It counts as a write, whose end does what follows.
func (c *Conn) takeSteps(steps uint32, why ending) {
	c.mu.Lock()
	steps &^= c.state.Load()
	if steps == 0 {
		c.mu.Unlock()
		return
	}
	if steps&closeBegun != 0 {
		c.closing = &closing{ours: why.status}
	}
	if steps&inputEnded != 0 {
		c.closing.ending = why
	}
	c.state.Add(steps + oneWriter)
	c.mu.Unlock()
	if steps&closeBegun != 0 {
		kit.LeaveGroups(c.ep)
	}
	c.endWrite()
}

// proceed does what had to wait for the writes under way. s is the state as the last one left it.
func (c *Conn) proceed(s uint32) {
	switch {
	case s&(streaming|inputEnded) == streaming:
		c.wakeHold()
	case s&closeSent == 0:
		if c.state.CompareAndSwap(s, s+closeSent+oneWriter) { // If not, another write has begun, and will come here.
			c.sendCloseFrame()
			c.endWrite()
		}
	case s&inputEnded != 0:
		c.closeEndpoint()
	}
}

// sendCloseFrame is step 2. Filling a reserved place is the one write that never waits for room.
func (c *Conn) sendCloseFrame() {
	place := c.ep.Reserve()
	if err := place.Write(c.closing.ours.frame().appendTo(nil, c.settings.client)); err != nil {
		_ = place.Write() // gives it up
		c.writeFailed(err)
	} else if c.settings.closeTimeout > 0 && !c.is(inputEnded) {
		c.awaitAnswer(0, false)
	}
}

// awaitAnswer runs the close timeout. Delays on our side must not count, so it starts again:
//   - while the close frame is pending, which WriteTimeout bounds;
//   - while the output that it is behind in the kernel changes, which includes once after it has left;
//   - once if input is waiting, since a blocked handler may have left the answer unread.
func (c *Conn) awaitAnswer(wasAhead int64, extended bool) {
	c.ep.AfterFunc(c.settings.closeTimeout, func() error {
		pending := c.ep.Pending()
		ahead := pending + int64(kit.Untaken(c.ep))
		if pending > 0 || ahead != wasAhead || !extended && kit.Available(c.ep) > 0 {
			c.awaitAnswer(ahead, true)
		} else {
			c.endInput(ending{reason: endpoint.ReasonTimeout, cause: ErrCloseTimeout})
		}
		return nil
	})
}

// closeEndpoint is step 4. The endpoint counts and logs the cause.
func (c *Conn) closeEndpoint() { c.ep.CloseWithCause(c.outcome()) }

// outcome returns why the input ended. A stream that is not over by now never will be, so it adds that.
func (c *Conn) outcome() (endpoint.Reason, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	why := &c.closing.ending
	if c.hold != nil && !errors.Is(why.cause, errStreamCut) {
		c.hold.backlog = nil
		if why.cause == nil {
			why.reason = endpoint.ReasonPeerLost
		}
		why.cause = both(why.cause, errStreamCut)
	}
	return why.reason, why.cause
}

// writeFailed ends the connection for a write whose error no caller will see. Unless a
// Middleware has refused the write, the endpoint is closed already, and knows why.
func (c *Conn) writeFailed(err error) {
	if c.ep.Context().Err() == nil {
		c.ep.CloseWithCause(endpoint.ReasonHandler, fmt.Errorf("%w: %w", endpoint.ErrUndelivered, err))
	}
}

// both returns an error that says what a and b say, each thing once. Either may be nil.
func both(a, b error) error {
	switch {
	case b == nil || errors.Is(a, b):
		return a
	case a == nil || errors.Is(b, a):
		return b
	}
	return fmt.Errorf("%w; %w", a, b)
}
