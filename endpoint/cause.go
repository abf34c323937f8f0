package endpoint

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// ending is why a connection closes, if that is not in the orderly way.
type ending struct {
	reason    Reason
	cause     error
	rejection error        // for OnError
	answer    func() error // in place of OnError
}

// setCause records why the connection ends. The first cause stands.
func (c *Conn) setCause(reason Reason, cause error) {
	if c.parts().ending != nil || c.state.Life.Phase() == state.Finished {
		return
	}
	c.makeParts().ending = &ending{reason: reason, cause: cause}
	if reason != ReasonOrderly {
		c.markCut()
	}
}

// addCause records a second fact about the end, which the first must not hide.
func (c *Conn) addCause(reason Reason, cause error) {
	if e := c.parts().ending; e != nil {
		e.cause = fmt.Errorf("%w; %w", e.cause, cause)
	} else {
		c.setCause(reason, cause)
	}
}

// undelivered adds lost output to the cause.
func (c *Conn) undelivered(reason Reason, what string) {
	if errors.Is(c.cause(), ErrUndelivered) {
		return
	}
	c.addCause(reason, fmt.Errorf("%w: %s", ErrUndelivered, what))
	if c.gaveUp(reason) {
		c.loop().conns.Lost.Add(1)
	}
}

// gaveUp reports whether a timeout or a limit of ours is what loses output, and not the user's
// Abort or a peer's reset, even one that came through a Pipe.
func (c *Conn) gaveUp(reason Reason) bool {
	ours := reason == ReasonTimeout || reason == ReasonIdle || reason == ReasonMemory
	return ours && !c.state.Transport.Has(state.Broken) && !c.state.Receiver.Has(state.SourceCut)
}

func (c *Conn) cause() error {
	if e := c.parts().ending; e != nil {
		return e.cause
	}
	return nil
}

func (c *Conn) reason() Reason {
	if e := c.parts().ending; e != nil {
		return e.reason
	}
	return ReasonOrderly
}

// failure is the cause, or net.ErrClosed for an orderly close.
func (c *Conn) failure() error {
	if cause := c.cause(); cause != nil {
		return cause
	}
	return net.ErrClosed
}

func (c *Conn) closedError() error {
	if cause := c.cause(); cause != nil {
		return fmt.Errorf("%w: %w", net.ErrClosed, cause)
	}
	return net.ErrClosed
}

// reasonFor says what kind of failure a callback's error is.
func (c *Conn) reasonFor(err error) Reason {
	switch {
	case errors.Is(err, net.ErrClosed): // It may carry another connection's cause.
		return ReasonHandler
	case errors.Is(err, ErrIdleTimeout):
		return ReasonIdle
	case errors.Is(err, ErrFrameTimeout), errors.Is(err, os.ErrDeadlineExceeded) && c.pastReadDeadline():
		return ReasonTimeout
	case errors.Is(err, ErrBadMessage), errors.Is(err, ErrTruncated):
		return ReasonBadInput
	}
	return ReasonHandler
}

// transportFailed handles every error of the transport, whichever call or event reported it.
func (c *Conn) transportFailed(err *transport.Error) {
	if c.state.Life.Phase() >= state.Closed {
		return
	}
	switch err.Kind {
	case transport.Local:
		c.abort(ReasonAborted, err.Err)
	case transport.TLSFailed:
		c.abort(ReasonTLS, fmt.Errorf("%w: %w", ErrTLS, err.Err))
	case transport.BadRecord:
		c.setCause(ReasonTLS, fmt.Errorf("%w: %w", ErrTLS, err.Err))
	case transport.Truncated:
		c.setCause(ReasonPeerLost, fmt.Errorf("%w: %w", ErrTLS, err.Err))
	case transport.BadFrame:
		c.setCause(ReasonBadInput, err.Err)
	case transport.TruncatedFrame:
		c.setCause(ReasonBadInput, fmt.Errorf("%w of its carrier: %w", ErrTruncated, err.Err))
	default:
		c.peerLost(err)
	}
}

// peerLost handles a reset. The output is dropped, and counted in the cause. An open connection
// still delivers the input that had arrived, and closes after that: see state.Next. One that
// is closing already wants no input, and ends here.
func (c *Conn) peerLost(err *transport.Error) {
	if c.state.Transport.Has(state.Broken) {
		return
	}
	c.state.Transport.Add(state.Broken)
	if !c.state.Closing() {
		c.setCause(ReasonPeerLost, err.Err)
		c.dropOutput(ReasonPeerLost, c.unsent())
		c.readTheRest()
		c.failQueuedHandshake()
		return
	}
	// A peer that has all our output may leave before our FIN or close_notify. That is no failure.
	// The bytes are counted, since the flag Pending is set only after the flush that may have failed here.
	untaken := c.untaken()
	if untaken > 0 || c.pending() > 0 || c.state.Output.Has(state.Reserved) || c.transport.LostOutput(err) {
		c.setCause(ReasonPeerLost, err.Err)
	}
	c.dropOutput(ReasonPeerLost, untaken)
	c.endIO(ReasonPeerLost)
}
