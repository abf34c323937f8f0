package websocket

import (
	"cmp"
	"fmt"

	"github.com/gobwas/ws"
)

// closing is the state of a connection that takes no more messages. Every end,
// whatever its cause, goes through these steps:
//
//  1. beginClose refuses further sends and leaves all groups.
//  2. The last write still under way sends the close frame, so that none can
//     follow it. Nobody waits on a lock for that, or a peer that does not read
//     could tie up a worker.
//  3. hangUp ends the input: the peer's close frame, an error or a timeout.
//  4. After both 2 and 3, in either order, the endpoint is closed.
type closing struct {
	payload []byte // of our close frame; fixed

	// Under the Conn's mu.
	cause      error // set by step 3
	failed     bool  // and it is a callback's error
	sent       bool  // step 2 is done
	hungUp     bool  // step 3 is done
	peerCode   Code  // 0 until the peer's close frame has come
	peerReason string
}

// Close starts the closing handshake: it sends a close frame after all that was
// sent before, and from then on no message is sent or delivered. The connection
// ends when the peer answers, or after [Upgrader.CloseTimeout].
//
// Close does not wait for the answer, but like [Conn.Send] it may wait for room.
// The reason is cut to the 123 bytes that fit. A code that RFC 6455 keeps off
// the wire is an error, and closes nothing. Closing again has no effect.
func (c *Conn) Close(code Code, reason string) error {
	if err := ws.CheckCloseFrameData(ws.StatusCode(code), ""); err != nil {
		return fmt.Errorf("websocket: cannot close with code %d: %w", code, err)
	}
	c.beginClose(code, reason)
	return nil
}

// CloseStatus returns the code and reason of the peer's close frame. The code is
// [NoStatus] if the frame had none, and [AbnormalClosure] if no frame has come.
func (c *Conn) CloseStatus() (Code, string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if end := c.closing.Load(); end != nil && end.peerCode != 0 {
		return end.peerCode, end.peerReason
	}
	return AbnormalClosure, ""
}

// beginClose is step 1. Only the first call's code and reason count.
func (c *Conn) beginClose(code Code, reason string) {
	c.mu.Lock()
	if c.closing.Load() != nil {
		c.mu.Unlock()
		return
	}
	c.closing.Store(&closing{payload: closePayload(code, reason)})
	c.writers++ // holds the frame back until no broadcast can reach us
	groups := c.groups
	c.groups = nil
	c.mu.Unlock()

	for _, g := range groups {
		g.Leave(c)
	}
	c.writerDone()
}

// writerDone ends a write, and takes step 2 if it was the last.
func (c *Conn) writerDone() {
	c.mu.Lock()
	c.writers--
	end, last := c.closing.Load(), c.writers == 0
	c.mu.Unlock()
	if end == nil || !last {
		return
	}

	if c.writeFrame(ws.OpClose, end.payload) != nil {
		return // the endpoint is closed already, and knows why
	}
	c.mu.Lock()
	end.sent = true
	hungUp := end.hungUp
	c.mu.Unlock()
	if hungUp {
		c.closeEndpoint(end)
	} else if c.upgrader.CloseTimeout >= 0 {
		c.awaitAnswer(false, false)
	}
}

// awaitAnswer runs the close timeout, which is for the peer's delay and not ours. It
// starts again while the close frame is behind other output and once after that, and
// once if input is waiting, since a blocked handler may have kept the answer unread.
func (c *Conn) awaitAnswer(wasBehind, extended bool) {
	c.ep.AfterFunc(cmp.Or(c.upgrader.CloseTimeout, defaultCloseTimeout), func() error {
		if behind := c.ep.Pending() > 0; behind || wasBehind || !extended && c.ep.Available() > 0 {
			c.awaitAnswer(behind, true)
		} else {
			c.hangUp(GoingAway, "", ErrCloseTimeout)
		}
		return nil
	})
}

// closeEndpoint is step 4. A callback's error becomes the endpoint's cause, for its log and its counts.
func (c *Conn) closeEndpoint(end *closing) {
	if !end.failed || c.ep.Do(func() error { return end.cause }) != nil {
		_ = c.ep.Close()
	}
}

// hangUp is step 3, after step 1 if that is still due. Turn only.
func (c *Conn) hangUp(code Code, reason string, cause error) {
	if c.deafened {
		return
	}
	c.deafened, c.in = true, decoder{} // the user may keep c; half a message need not stay with it
	c.beginClose(code, reason)

	end := c.closing.Load()
	c.mu.Lock()
	end.hungUp, end.cause, end.failed = true, cause, code == InternalError && cause != nil
	sent := end.sent
	c.mu.Unlock()
	if sent {
		c.closeEndpoint(end)
	}
}

// refuse fails the connection for bad input, and tells the peer what was wrong.
func (c *Conn) refuse(err error) { c.hangUp(codeFor(err), err.Error(), err) }

// peerClosed takes the peer's close frame, and answers with the same code.
func (c *Conn) peerClosed(payload []byte) {
	code, reason, err := parseClose(payload)
	if err != nil {
		c.refuse(err)
		return
	}
	c.hangUp(code, "", nil)

	end := c.closing.Load()
	c.mu.Lock()
	end.peerCode, end.peerReason = code, reason
	c.mu.Unlock()
}
