package endpoint

import (
	"context"
	"slices"
	"time"
)

// A waiter is a goroutine that waits for a connection to reach some state. It names that
// state, and unlock wakes it when the state is reached.
type waiter struct {
	until condition
	wake  chan struct{}

	kind waitKind

	// during is the turn whose callback is running during the wait. That callback does not
	// count against the pool's Max meanwhile, since it may be waiting through this goroutine.
	during *turn

	// What some conditions need.
	deadline time.Time
	mark     outputMark
	isReply  bool // a write by one of the connection's calls of Go
	// cannotRunTimers is a Read on another goroutine than the callback's, which may still be running.
	cannotRunTimers bool
}

// A condition is checked under the Conn's lock.
type condition func(*Conn, *waiter) bool

// waiters is the goroutines that wait on one connection.
type waiters struct {
	writers []*waiter // for room, oldest first; only the first is ever woken
	others  []*waiter
}

// A waitKind says who waits.
type waitKind uint8

const (
	forWriter waitKind = iota // takes its place in the line for room
	forFlush                  // Flush, which does not
	forCaller                 // any other caller of the API, who may be a worker of any connection
	forReader                 // Read, which belongs to this connection's callback
	forWharf                  // a goroutine of our own
)

func (c *Conn) newWaiter(until condition) *waiter {
	w := c.loop().conns.spareWaiters.Get().(*waiter)
	w.until = until
	return w
}

// wait returns when w's condition holds or ctx ends, and recycles w. Like sync.Cond's Wait,
// it needs the lock, and releases it while it waits. It reports whether the callback that was
// running when it began still is.
func (c *Conn) wait(ctx context.Context, kind waitKind, w *waiter) (sameCallback bool) {
	r := c.makeParts()
	if r.waiters == nil {
		r.waiters = c.loop().conns.spareLines.Get().(*waiters)
	}
	list := &r.waiters.others
	if kind == forWriter {
		list = &r.waiters.writers
	}
	*list = slices.Insert(*list, w.placeIn(*list), w)
	w.kind = kind
	if kind != forWharf {
		w.joinCallback(c.turn)
	}

	for !w.until(c, w) && ctx.Err() == nil {
		c.unlock()
		if kind != forReader && kind != forWharf {
			c.engine().Blocking(func() { w.sleep(ctx) })
		} else {
			w.sleep(ctx)
		}
		c.mu.Lock()
	}

	sameCallback = w.during != nil
	w.leaveCallback()
	i := slices.Index(*list, w)
	*list = slices.Delete(*list, i, i+1)
	if len(r.waiters.writers)+len(r.waiters.others) == 0 {
		c.loop().conns.spareLines.Put(r.waiters)
		r.waiters = nil
	}
	*w = waiter{wake: w.wake}
	c.loop().conns.spareWaiters.Put(w)
	return sameCallback
}

// placeIn returns w's place in a line. That is the end, except that replies take turns with the
// other writers. Many callers that share a connection must not keep the peer's calls unanswered.
func (w *waiter) placeIn(line []*waiter) int {
	if w.isReply {
		for i := len(line) - 1; i >= 0; i-- {
			if line[i].isReply {
				return min(i+2, len(line))
			}
		}
		return min(1, len(line))
	}
	return len(line)
}

func (w *waiter) sleep(ctx context.Context) {
	if ctx.Done() == nil {
		<-w.wake
		return
	}
	select {
	case <-w.wake:
	case <-ctx.Done():
	}
}

func (w *waiter) joinCallback(t *turn) {
	if w.during == nil && t != nil && t.inCallback {
		w.during = t
		t.standAside()
	}
}

func (w *waiter) leaveCallback() {
	if w.during != nil {
		w.during.comeBack()
		w.during = nil
	}
}

func (c *Conn) wakeWaiters() {
	all := c.rare.waiters
	if all == nil {
		return
	}
	if len(all.writers) > 0 {
		all.writers[0].wakeIfDue(c)
	}
	for _, w := range all.others {
		w.wakeIfDue(c)
	}
}

func (w *waiter) wakeIfDue(c *Conn) {
	if w.kind == forWriter || w.kind == forFlush {
		w.joinCallback(c.turn) // A later callback may wait for this goroutine too.
	}
	if w.until(c, w) {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

// callbackReturned parts the waiters from a callback that they have outlived.
func (all *waiters) callbackReturned() {
	for _, list := range [...][]*waiter{all.writers, all.others} {
		for _, w := range list {
			w.leaveCallback()
		}
	}
}
