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
// A stream that fails keeps its hold, until the connection has closed.
type outputHold struct {
	conn  *Conn
	owner uint64 // the goroutine that runs the function given to SendStream

	// Under the Conn's mu.
	changed kit.Cond // no write is under way, or the hold has ended
	backlog []byte   // the frames of the messages that follow
	sending int      // the size of those that release has taken from it
	refused bool     // TrySend has found no room in the backlog

	// A broadcast adds to the backlog under the endpoint's lock, so the counting comes afterwards.
	memoryMu sync.Mutex // taken before the Conn's mu
	memory   kit.Memory
}

// holdOutput waits for any other stream, and then for the writes that are under way.
// It may return a hold even with an error.
func (c *Conn) holdOutput(owner uint64) (h *outputHold, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.hold != nil && c.closing == nil {
		if err := c.hold.awaitEnd(); err != nil {
			return nil, err
		}
	}
	if c.closing != nil {
		return nil, errClosing
	}
	h = &outputHold{conn: c, owner: owner}
	c.hold = h
	c.state.Or(streaming)
	for err == nil && c.state.Load() >= oneWriter {
		err = h.awaitChange()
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

// awaitEnd needs the Conn's mu.
func (h *outputHold) awaitEnd() (err error) {
	if h.owner == kit.Goroutine() {
		return errInsideStream
	}
	for err == nil && h.conn.hold == h {
		err = h.awaitChange()
	}
	return err
}

// awaitChange also returns if the endpoint closes, since the stream may be waiting for its source.
func (h *outputHold) awaitChange() error {
	if err := h.changed.Wait(h.conn.ep, &h.conn.mu, time.Time{}); err != nil {
		return fmt.Errorf("%w: %w", errClosing, err)
	}
	return nil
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
	case h.sending == 0 && len(h.backlog) < backlogLimit: // One that is being sent takes no more, or SendStream might never return.
		h.backlog = f.appendTo(h.backlog, c.settings.client)
		queued = true
	case mode == refusing:
		h.refused = true
		err = endpoint.ErrFull
	default:
		err = h.awaitEnd()
	}
	c.mu.Unlock()
	if queued {
		h.count()
	}
	return queued, err
}

// count follows each change of the backlog, once the Conn's mu is released.
func (h *outputHold) count() {
	h.memoryMu.Lock()
	defer h.memoryMu.Unlock()
	h.conn.mu.Lock()
	size := cap(h.backlog) + h.sending
	h.conn.mu.Unlock()
	h.memory.Set(h.conn.ep, size)
}

// release sends the backlog, and lets other messages go. It is part of the last fragment's write.
func (h *outputHold) release() {
	c := h.conn
	c.mu.Lock()
	// Broadcasts may start another backlog meanwhile, for as long as the peer lags.
	for h.backlog != nil {
		frames := h.backlog
		h.backlog = nil
		h.sending = cap(frames)
		c.mu.Unlock()
		if err := c.ep.Writev(frames); err != nil {
			c.writeFailed(err)
		}
		c.mu.Lock()
	}
	h.sending = 0
	c.hold = nil
	c.state.And(^streaming)
	h.changed.Wake()
	c.mu.Unlock()

	h.count()
	if r, ok := kit.Codec(c.ep).(*receiver); ok && h.refused {
		_ = c.ep.Do(r.deliverWritable) // It fails only if the endpoint is closing.
	}
}
