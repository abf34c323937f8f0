package websocket

import (
	"fmt"
	"runtime"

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
//
// All of it is under the Conn's mu.
type closing struct {
	payload   []byte // of our close frame
	frameSent bool
	ending    ending      // set by step 3
	peer      closeStatus // zero until the peer's close frame has come
}

// ending is why a connection's input has ended.
type ending struct {
	status closeStatus // for the peer, unless a close frame is on its way already
	reason endpoint.Reason
	cause  error
}

// Close starts the closing handshake: it sends a close frame after all that was
// sent before, and from then on no message is sent or delivered. The connection
// ends when the peer answers, or after the CloseTimeout.
//
// Close does not wait for the answer, but like [Conn.Send] it may wait for room.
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
	if c.closing != nil && c.closing.peer.code != 0 {
		return c.closing.peer.code, c.closing.peer.text
	}
	return AbnormalClosure, ""
}

// beginClose is step 1. Only the first call's status counts.
func (c *Conn) beginClose(status closeStatus) {
	c.mu.Lock()
	if c.closing != nil {
		c.mu.Unlock()
		return
	}
	c.closing = &closing{payload: status.payload()}
	c.state.Add(oneWriter) // holds the frame back until no broadcast can reach us
	c.state.Or(closeBegun)
	if c.hold == nil {
		c.state.Or(closeDue)
	}
	c.mu.Unlock()

	kit.LeaveGroups(c.ep)
	c.endWrite()
}

// sendCloseFrame is step 2.
func (c *Conn) sendCloseFrame() {
	if err := c.write(wholeFrame(ws.OpClose, c.closing.payload)); err != nil {
		c.writeFailed(err)
		return
	}
	c.mu.Lock()
	c.closing.frameSent = true
	ended, why := c.is(inputEnded), c.closing.ending
	c.mu.Unlock()
	if ended {
		c.closeEndpoint(why)
	} else if c.settings.closeTimeout > 0 {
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

// endInput is step 3, after step 1 if that is still due. Only the first call counts.
func (c *Conn) endInput(why ending) {
	c.beginClose(why.status)

	c.mu.Lock()
	if c.is(inputEnded) {
		c.mu.Unlock()
		return
	}
	switch {
	case c.hold == nil || c.hold.complete:
	case why.cause == nil:
		why.reason, why.cause = endpoint.ReasonPeerLost, errStreamCut
	default:
		why.cause = fmt.Errorf("%w; %w", why.cause, errStreamCut)
	}
	c.closing.ending = why
	c.state.Or(inputEnded)
	frameSent, frameWaited := c.closing.frameSent, c.releaseCloseFrame()
	c.mu.Unlock()

	if frameWaited {
		c.endWrite()
	} else if frameSent {
		c.closeEndpoint(why)
	}
}

// releaseCloseFrame reports whether the close frame was waiting for a stream, and ends
// that wait. If so, the caller must call endWrite once it has released mu.
func (c *Conn) releaseCloseFrame() bool {
	if c.closing == nil || !c.beginWrite(closeDue) {
		return false
	}
	c.state.Or(closeDue)
	return true
}

// closeEndpoint is step 4. The endpoint counts and logs the cause.
func (c *Conn) closeEndpoint(why ending) { c.ep.CloseWithCause(why.reason, why.cause) }

// writeFailed ends the connection for a write whose error no caller will see. Unless a
// Middleware has refused the write, the endpoint is closed already, and knows why.
func (c *Conn) writeFailed(err error) {
	if c.ep.Context().Err() == nil {
		c.closeEndpoint(ownFault(fmt.Errorf("%w: %w", endpoint.ErrUndelivered, err)))
	}
}

// peerClosed takes the peer's close frame, and answers with the same code.
func (c *Conn) peerClosed(status closeStatus) {
	answer := closeStatus{code: status.code}
	c.beginClose(answer)
	c.mu.Lock()
	c.closing.peer = status
	c.mu.Unlock()
	c.endInput(ending{status: answer})
}

// awaitCloseFrame waits until step 2 is done, or the endpoint has failed. Writes wait only
// for room, so this waits in Flush, where the worker gives up its place in the pool.
func (c *Conn) awaitCloseFrame() {
	for ctx := c.ep.Context(); ctx.Err() == nil && c.ep.Flush(ctx) == nil; { // step 4 ends ctx
		runtime.Gosched()
	}
}

// cause returns why the input ended.
func (c *Conn) cause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closing.ending.cause
}
