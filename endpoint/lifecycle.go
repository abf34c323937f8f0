package endpoint

import (
	"errors"
	"fmt"
	"net"

	"github.com/wharf/wharf/internal/state"
)

// This file makes every move of the life cycle. Package state says which moves are legal.
//
// A connection ends in one of three ways: close delivers the output first, abort resets at once,
// and a failure of the transport goes to peerLost, in cause.go. Each reaches endIO. A turn or a chore
// then calls closeTransport, and OnClose follows once no callback is running.

// start takes a new connection to its first phase.
func (c *Conn) start(expectPreamble bool) {
	if !expectPreamble {
		c.beginProtocol()
	}
	c.register()
}

// beginProtocol ends the preamble, if there was one. From here on the bytes are the protocol's.
func (c *Conn) beginProtocol() {
	set := c.settings()
	c.state.Life.Move(state.Opening)
	if set.TLS != nil {
		c.startTLS(set.TLS)
	} else if c.transport.ExpectOwnTLS() {
		c.awaitStreamTLS()
	}
	switch {
	case c.state.Life.Has(state.Refused):
		c.sayBusy()
	case set.Open == nil && len(set.Middleware) == 0 && !c.state.Transport.Has(state.Handshaking):
		c.state.Life.Add(state.OpenCalled)
		c.state.Life.Add(state.OpenSucceeded)
		c.endOpen(nil) // There is nothing to call, so it needs no worker.
	}
}

// reopen has the current protocol's Open called next, after a Switch.
func (c *Conn) reopen() {
	if c.state.Life.Phase() == state.Open {
		c.state.Life.Move(state.Opening)
	}
	c.state.Life.Remove(state.OpenCalled | state.OpenSucceeded)
}

// openFailed leaves a handler that Open has made its OnClose. It was the middleware that failed then.
func (c *Conn) openFailed() {
	if !c.state.Life.Has(state.OpenSucceeded) {
		c.dropHandler()
	}
}

func (c *Conn) endOpen(err error) {
	life := &c.state.Life
	if err == nil && !life.Has(state.OpenCalled) {
		return // Open has switched to another protocol, whose Open is next.
	}
	switch {
	case err != nil || c.state.Closing():
	case !life.Has(state.OpenSucceeded):
		err = errOpenSkipped
	case c.state.Unhandled() && !c.settings().dialed:
		err = errNoHandler
	}
	switch {
	case err != nil:
		c.openFailed()
		c.callbackFailed(err)
	case life.Phase() == state.Opening:
		life.Move(state.Open)
		c.shareSettings()
	default:
		life.Add(state.Opened) // An Open that closes the connection has not failed.
	}
}

// Close closes the connection without losing output, and returns at once. From the
// call on, input is discarded and no message is delivered. Pending output and reserved
// replies are sent, within WriteTimeout, and then the peer sees the end of the stream.
// It always returns nil.
func (c *Conn) Close() error {
	c.CloseWithCause(ReasonOrderly, nil)
	return nil
}

// CloseWithCause is Close for a failure that a protocol has found by itself, such as a
// timeout of its own. The connection is counted under reason, and cause goes to OnClose or the log.
func (c *Conn) CloseWithCause(reason Reason, cause error) {
	if cause == nil && reason != ReasonOrderly {
		cause = fmt.Errorf("endpoint: closed for the reason %v", reason)
	}
	c.mu.Lock()
	defer c.unlock()
	c.close(min(reason, reasonCount-1), cause)
}

// CloseWrite ends the output, after what is pending. Messages still arrive, and the
// connection closes when the peer has finished too.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.unlock()
	if c.state.Ending() {
		return c.closedError()
	}
	c.endOutput(state.CleanEnd)
	return nil
}

// Abort drops pending output and resets the connection, with no need of a worker.
// A nil cause means [ErrAborted].
func (c *Conn) Abort(cause error) {
	if cause == nil {
		cause = ErrAborted
	}
	c.mu.Lock()
	defer c.unlock()
	c.abort(ReasonAborted, cause)
}

// reject ends the input for a bad frame or a timeout. Once the replies to earlier messages
// are written, or have had WriteTimeout for that, OnError may answer, and the connection
// closes. If answer is not nil, it is called in place of OnError.
func (c *Conn) reject(reason Reason, err error, answer func() error) {
	if c.state.Life.Has(state.Rejected) || c.state.Closing() {
		return
	}
	c.setCause(reason, err)
	c.rare.ending.rejection, c.rare.ending.answer = err, answer
	c.state.Life.Add(state.Rejected)
	c.forgetExpiry()
}

// close begins the orderly way to close: flush, send the end, and linger.
func (c *Conn) close(reason Reason, cause error) {
	// A callback that returns a closed connection's own error adds nothing.
	if cause != nil && (!c.state.Ending() || !errors.Is(cause, net.ErrClosed)) {
		c.setCause(reason, cause)
	}
	if c.state.Closing() {
		return
	}
	if c.state.Transport.Has(state.Broken) {
		c.endIO(reason)
		return
	}
	if c.state.Receiver.Has(state.Streams) {
		c.cutPipedStreams()
	}
	c.state.Life.Move(state.Flushing)
	if c.out.pending() <= c.transport.Unprotected() && !c.state.Output.Has(state.Reserved) {
		c.callOffHandshake() // It would go on only to deliver what was written for it.
	}
	if c.state.Output.Has(state.EndSent) {
		c.linger()
	} else if c.awaitsOtherEnd() {
		c.flush()
	} else {
		c.endOutput(state.CleanEnd)
	}
}

// markCut records that the other end of a Pipe must not take this one's end for a clean one.
func (c *Conn) markCut() { c.state.Life.Add(state.Cut) }

func (c *Conn) markRefused() { c.state.Life.Add(state.Refused) }

// linger keeps the transport of a closing connection until the peer has taken all output, so
// that the cause can say if it has not. Closing sooner could also cost the peer replies: a
// socket that is closed with input unread sends a reset. The alarm ends a wait that is too long.
func (c *Conn) linger() {
	if c.state.Life.Phase() == state.Flushing && c.state.Output.Has(state.EndSent) {
		c.state.Life.Move(state.Lingering)
	}
	if c.state.Life.Phase() == state.Lingering && c.peerNeedsNothingMore() {
		c.endIO(ReasonOrderly)
	}
}

// stopLingering gives up on a peer that has not taken all output. There is no reset, so the
// kernel keeps trying, and the peer may get the rest yet.
func (c *Conn) stopLingering(reason Reason, cause error) {
	c.setCause(reason, cause)
	c.undelivered(reason, fmt.Sprintf("%d bytes", c.untaken()))
	c.endIO(reason)
}

func (c *Conn) peerNeedsNothingMore() bool {
	return (c.state.Transport.Has(state.SocketEnded) || c.state.EndsWithReset()) && c.untaken() == 0
}

// abort resets the connection now.
func (c *Conn) abort(reason Reason, cause error) {
	if c.state.Life.Phase() >= state.Closed {
		return
	}
	// The reset also drops what the kernel holds. After a Close or an earlier cause, nothing
	// else would say so, and bytes that are not acknowledged count as lost too.
	lost := c.unsent()
	if c.state.Closing() || c.cause() != nil {
		lost = c.untaken()
	}
	c.setCause(reason, cause)
	c.dropOutput(reason, lost)
	c.state.Output.Cut()
	c.endIO(reason)
}

// endIO moves to Closed, and drops what is pending.
func (c *Conn) endIO(reason Reason) {
	if c.state.Life.Phase() < state.Closed {
		c.callOffHandshake()
		c.dropOutput(reason, 0)
		c.state.Life.Move(state.Closed)
	}
}

// closeTransport moves from Closed to Released, unless a file is being sent to the descriptor.
func (c *Conn) closeTransport() {
	if c.state.Life.Phase() != state.Closed || c.state.Transport.Has(state.ReadingFile) {
		return
	}
	c.cancelAlarm()
	c.dropTimers()
	c.transport.Unwatch(c.loop().set.SelectSet)
	c.transport.Close(c.state.EndsWithReset() && !c.state.Transport.Has(state.Broken))
	c.state.Life.Move(state.Released)
	c.loop().released(c)
}

// finish comes just before OnClose.
func (c *Conn) finish() { c.state.Life.Move(state.Finished) }

// retire lets go of what a finished Conn holds, since users may keep it for long.
func (c *Conn) retire() {
	c.dropInput()
	c.dropTasks()
	c.dropReceiver()
	c.dropCharges()
	c.countMemory()
	c.loop().retired(c)
	if c.state.Life.Has(state.Disowned) {
		c.engine().Disowned.Add(-1)
	}
}
