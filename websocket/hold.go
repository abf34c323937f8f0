package websocket

import (
	"context"
	"fmt"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/goroutine"
)

// backlogLimit is how much may wait behind a stream before Send does.
const backlogLimit = 64 << 10

// outputHold keeps other messages from coming between a streamed message's fragments.
type outputHold struct {
	owner      goroutine.ID  // runs the function that was given to SendStream
	writesOver chan struct{} // signalled when no write is under way
	released   chan struct{} // closed at the end

	// Under the Conn's mu.
	backlog  *buffer.Buffer // the frames of the messages that follow
	charged  int            // to the endpoint, for the backlog
	complete bool           // the last fragment is on its way
}

// holdOutput waits for any other stream, and then for the writes that are under way.
func (c *Conn) holdOutput(owner goroutine.ID) (*outputHold, error) {
	h := &outputHold{owner: owner, writesOver: make(chan struct{}, 1), released: make(chan struct{})}
	for {
		c.mu.Lock()
		other, closing := c.hold, c.closing != nil
		if other == nil && !closing {
			c.hold = h
			c.state.Or(streaming)
		}
		c.mu.Unlock()
		if closing {
			return nil, errClosing
		} else if other == nil {
			break
		} else if err := c.awaitRelease(other); err != nil {
			return nil, err
		}
	}
	for c.state.Load() >= oneWriter {
		c.ep.Blocking(func() { <-h.writesOver })
	}
	return h, nil
}

// wakeStream tells holdOutput that the writes are over.
func (c *Conn) wakeStream() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hold != nil {
		select {
		case c.hold.writesOver <- struct{}{}:
		default:
		}
	}
}

// awaitRelease also returns if the endpoint closes, since the stream may be waiting for its source.
func (c *Conn) awaitRelease(h *outputHold) (err error) {
	if h.owner == goroutine.Current() {
		return errInsideStream
	}
	ctx := c.ep.Context()
	c.ep.Blocking(func() {
		select {
		case <-h.released:
		case <-ctx.Done():
			err = fmt.Errorf("%w: %w", errClosing, context.Cause(ctx))
		}
	})
	return err
}

// beginFragment is beginWrite for a stream.
func (c *Conn) beginFragment(h *outputHold, last bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	ok := c.beginWrite(closeDue)
	h.complete = ok && last
	return ok
}

// sendBehindStream leaves a message in the backlog. If there is no room it waits for the
// stream's end, and the caller must try again.
func (c *Conn) sendBehindStream(f frame) (queued bool, err error) {
	c.mu.Lock()
	h, closing, growth := c.hold, c.closing != nil, 0
	// A backlog that is being sent takes no more, or SendStream might never return.
	if queued = !closing && h != nil && !h.complete && h.backlog.Len() < backlogLimit; queued {
		growth = c.addToBacklog(f)
	}
	c.mu.Unlock()

	switch {
	case closing:
		return false, errClosing
	case queued:
		c.chargeBacklog(h, growth)
		return true, nil
	case h != nil:
		return false, c.awaitRelease(h)
	}
	return false, nil
}

// addToBacklog needs mu. The caller must release that, and pass the result to chargeBacklog.
func (c *Conn) addToBacklog(f frame) (growth int) {
	h := c.hold
	before := h.backlog.Cap()
	h.backlog = c.buffers.Reserve(h.backlog, f.maxSize())
	h.backlog.B = f.appendTo(h.backlog.B, c.settings.client)
	return h.backlog.Cap() - before
}

// chargeBacklog counts a backlog's growth against MaxBuffered, unless the hold has ended meanwhile.
func (c *Conn) chargeBacklog(h *outputHold, growth int) {
	if growth == 0 {
		return
	}
	c.ep.Charge(growth)
	c.mu.Lock()
	h.charged += growth
	ended := c.hold != h
	c.mu.Unlock()
	if ended {
		c.ep.Charge(-growth)
	}
}

// releaseOutput sends or drops the backlog, and lets other messages and the close frame go.
func (c *Conn) releaseOutput(h *outputHold, send bool) {
	c.mu.Lock()
	for h.backlog != nil {
		// Broadcasts may start another backlog meanwhile, for as long as the peer lags.
		frames, charged := h.backlog, h.charged
		h.backlog, h.charged = nil, 0
		c.mu.Unlock()
		if send {
			if err := c.ep.Writev(frames.B); err != nil {
				c.writeFailed(err)
			}
		}
		c.buffers.Put(frames)
		c.ep.Charge(-charged)
		c.mu.Lock()
	}
	c.hold = nil
	c.state.And(^streaming)
	charged, frameWaited := h.charged, c.releaseCloseFrame()
	c.mu.Unlock()

	c.ep.Charge(-charged)
	close(h.released)
	if frameWaited {
		c.endWrite()
	}
}
