package websocket

import (
	"fmt"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// backlogLimit is how much may wait behind a stream before Send does.
const backlogLimit = 64 << 10

// outputHold keeps other messages from coming between a streamed message's fragments.
type outputHold struct {
	owner uint64 // the goroutine that runs the function given to SendStream

	// Under the Conn's mu.
	changed  kit.Cond // no write is under way, or the hold has ended
	backlog  []byte   // the frames of the messages that follow
	sending  int      // the size of those that releaseOutput has taken from it
	complete bool     // the last fragment is on its way
	refused  bool     // TrySend has found no room in the backlog

	// A broadcast adds to the backlog under the endpoint's lock, so the counting comes afterwards.
	memoryMu sync.Mutex // taken before the Conn's mu
	memory   kit.Memory
}

// holdOutput waits for any other stream, and then for the writes that are under way.
// A hold that it returns must be released, even with an error.
func (c *Conn) holdOutput(owner uint64) (h *outputHold, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.hold != nil && c.closing == nil {
		if err := c.awaitRelease(); err != nil {
			return nil, err
		}
	}
	if c.closing != nil {
		return nil, errClosing
	}
	h = &outputHold{owner: owner}
	c.hold = h
	c.state.Or(streaming)
	for err == nil && c.state.Load() >= oneWriter {
		err = c.awaitChange(h)
	}
	return h, err
}

// wakeHold tells holdOutput that the writes are over.
func (c *Conn) wakeHold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hold != nil {
		c.hold.changed.Wake()
	}
}

// awaitRelease waits for the end of the current hold. It needs mu.
func (c *Conn) awaitRelease() (err error) {
	h := c.hold
	if h.owner == kit.Goroutine() {
		return errInsideStream
	}
	for err == nil && c.hold == h {
		err = c.awaitChange(h)
	}
	return err
}

// awaitChange also returns if the endpoint closes, since the stream may be waiting for its source.
func (c *Conn) awaitChange(h *outputHold) error {
	if err := h.changed.Wait(c.ep, &c.mu, time.Time{}); err != nil {
		return fmt.Errorf("%w: %w", errClosing, err)
	}
	return nil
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
func (c *Conn) sendBehindStream(f frame, mode writeMode) (queued bool, err error) {
	c.mu.Lock()
	h := c.hold
	switch {
	case c.closing != nil:
		err = errClosing
	case h == nil:
	case !h.complete && len(h.backlog) < backlogLimit: // One that is being sent takes no more, or SendStream might never return.
		h.backlog = f.appendTo(h.backlog, c.settings.client)
		queued = true
	case mode == refusing:
		h.refused = true
		err = endpoint.ErrFull
	default:
		err = c.awaitRelease()
	}
	c.mu.Unlock()
	if queued {
		c.countBacklog(h)
	}
	return queued, err
}

// countBacklog follows each change of a backlog, once mu is released.
func (c *Conn) countBacklog(h *outputHold) {
	h.memoryMu.Lock()
	defer h.memoryMu.Unlock()
	c.mu.Lock()
	size := cap(h.backlog) + h.sending
	c.mu.Unlock()
	h.memory.Set(c.ep, size)
}

// releaseOutput sends or drops the backlog, and lets other messages and the close frame go.
func (c *Conn) releaseOutput(h *outputHold, send bool) {
	c.mu.Lock()
	// Broadcasts may start another backlog meanwhile, for as long as the peer lags.
	for send && h.backlog != nil {
		frames := h.backlog
		h.backlog = nil
		h.sending = cap(frames)
		c.mu.Unlock()
		if err := c.ep.Writev(frames); err != nil {
			c.writeFailed(err)
		}
		c.mu.Lock()
	}
	h.backlog, h.sending = nil, 0
	c.hold = nil
	c.state.And(^streaming)
	h.changed.Wake()
	frameWaited := c.releaseCloseFrame()
	c.mu.Unlock()

	c.countBacklog(h)
	if r, ok := kit.Codec(c.ep).(*receiver); ok && h.refused {
		_ = c.ep.Do(r.deliverWritable) // It fails only if the endpoint is closing.
	}
	if frameWaited {
		c.endWrite()
	}
}
