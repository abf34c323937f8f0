package endpoint

import (
	"context"

	"github.com/wharf/wharf/internal/state"
)

// unlock releases the lock after a change. It is the one place that wakes anybody: it looks
// at the state as it now stands, and tells the running turn, the waiting goroutines, the
// pool and the alarm whatever concerns them. Code that changes the state never has to.
func (c *Conn) unlock() {
	s := &c.state
	c.countMemory()
	if c.out.outbox != nil {
		c.measureBatch()
		if s.Transport.Has(state.Shallow) {
			c.deepenKernel()
		}
	}
	signals := c.publish()
	if c.rare != nil {
		c.wakeWaiters()
		c.endContexts()
		c.showPipeStatus()
		if s.NeedsWorker() {
			c.callWorker()
		}
		if s.NeedsHandshake() {
			c.queueHandshake()
		}
	}
	if s.Drain.Any() || c.admission.Has(inHolding) {
		c.countHold(signals)
	}
	c.ringBy(c.nextAlarm(signals))
	if s.NeedsChore(signals) {
		c.requestChore()
	}
	c.mu.Unlock()
}

// unlockIfChanged is unlock for the calls that are made for every message, most of which only
// add to a queue that is already due to be served, and so concern nobody.
func (c *Conn) unlockIfChanged(before *state.State) {
	if c.state == *before && !before.Output.Has(state.Full|state.Blocked|state.WritersWait) && c.parts().waiters == nil {
		c.mu.Unlock()
	} else {
		c.unlock()
	}
}

// publish updates the signals that mirror the state, and returns all signals. They are read
// after the update, so an event that the loop noted without the lock is not missed.
func (c *Conn) publish() state.Signals {
	signals := c.loadSignals()
	want, have := c.state.Publish(), signals&state.Published
	if want == have {
		return signals
	}
	if want&^have != 0 {
		c.raise(want)
	}
	if have&^want != 0 {
		c.lower(have &^ want)
	}
	return c.loadSignals()
}

// Context returns a context that is cancelled when the connection begins to close
// or is reset, even while its handler is blocked. The peer's FIN does not cancel
// it. [context.Cause] gives the cause, or [net.ErrClosed] for an orderly close.
func (c *Conn) Context() context.Context {
	c.mu.Lock()
	defer c.unlock()
	r := c.makeParts()
	if r.ctx == nil {
		r.ctx, r.cancel = context.WithCancelCause(context.Background())
	}
	return r.ctx
}

// PeerDone returns a channel that is closed when the peer's FIN arrives, even with
// input still unread, and when a bad frame, a reset or a close ends the input.
// A TLS close_notify alone does not close it.
func (c *Conn) PeerDone() <-chan struct{} {
	c.mu.Lock()
	defer c.unlock()
	x := c.makeExtras()
	if x.peerDone == nil {
		x.peerDone = make(chan struct{})
	}
	return x.peerDone
}

func (c *Conn) endContexts() {
	r, x := c.rare, c.extras()
	if r.cancel != nil && c.state.Ending() {
		r.cancel(c.failure())
		r.cancel = nil
	}
	if x.stopHandshake != nil && c.handshakeIsOver() {
		x.stopHandshake()
		x.stopHandshake = nil
	}
	if x.peerDone != nil && c.state.PeerDone() {
		select {
		case <-x.peerDone:
		default:
			close(x.peerDone)
		}
	}
}
