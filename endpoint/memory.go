package endpoint

import (
	"context"
	"fmt"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ceiling"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/state"
)

func init() {
	engine.BuffersOf = func(conn any) *buffer.Pool { return conn.(*Conn).buffers() }
}

// memoryUnits is an amount of memory in the size of the smallest buffer, which fits 32 bits.
type memoryUnits uint32

const (
	memoryUnit = 64
	// busySlack is how far the count of a connection may be off while it is being served. So an
	// ordinary request, whose buffers come and go within its turn, is never counted.
	busySlack = 16 << 10
	// hugeWrite is a write that is counted before it is copied.
	hugeWrite = 1 << 20
)

func unitsOf(bytes int64) memoryUnits { return memoryUnits(min(bytes/memoryUnit, 1<<32-1)) }

func (u memoryUnits) bytes() int64 { return int64(u) * memoryUnit }

// Charge counts memory that a protocol holds for this peer, such as a request's body, against
// the Reactor's MaxBuffered. A negative size gives it back, and whatever is left is given back
// after OnClose. Near the limit, the connections that hold most are paused, in Read too, and
// then aborted with [ErrMemoryLimit].
func (c *Conn) Charge(bytes int) {
	c.mu.Lock()
	defer c.unlock()
	if c.state.Life.Phase() != state.Finished {
		x := c.makeExtras()
		x.charged = max(x.charged+int64(bytes), 0)
	}
}

// AwaitMemory waits while the connection is paused for holding much memory, as Read does. It is
// for a protocol that makes far more of its input than arrived, such as by inflating it: that
// charges as it grows, and waits here. It fails if the connection closes, as with [ErrMemoryLimit].
func (c *Conn) AwaitMemory() error {
	c.mu.Lock()
	defer c.unlock()
	if !mayGrow(c, nil) {
		c.wait(context.Background(), forCaller, c.newWaiter(mayGrow))
	}
	if c.state.Closing() {
		return c.closedError()
	}
	return nil
}

func mayGrow(c *Conn, _ *waiter) bool {
	return !c.state.Input.Pauses.Has(state.ByMemory) || c.state.Closing()
}

func (c *Conn) dropCharge() {
	if c.extras().charged != 0 {
		c.rare.extras.charged = 0
	}
}

// footprint returns the memory that the connection alone holds for its peer.
func (c *Conn) footprint() int64 {
	bytes, _ := c.out.footprint()
	bytes += unpinnedSize(c.in.buf) + c.transport.Footprint()
	if c.turn != nil {
		bytes += c.turn.message.footprint()
	}
	if r := c.rare; r != nil {
		bytes += r.tasks.footprint() + c.extras().charged
	}
	return bytes
}

// countMemory reports the footprint to the loop's count.
func (c *Conn) countMemory() {
	now := unitsOf(c.footprint())
	if now == c.counted {
		return
	}
	from, to := c.counted.bytes(), now.bytes()
	busy := c.turn != nil || c.state.Output.Has(state.FlushDue) || c.state.Tasks.Has(state.WorkWaiting)
	if !busy || max(to-from, from-to) > busySlack || c.state.Life.Phase() == state.Finished {
		c.countAs(now)
	}
}

// countAhead counts a write before it is copied, and reports whether it may go on. Otherwise
// any number of handlers could be making their copies at once, with none of them counted yet.
func (c *Conn) countAhead(size int) bool {
	c.countAs(unitsOf(c.footprint() + int64(size)))
	return c.state.TakesWrites()
}

// countAs changes the count, which may pause or close the connection.
func (c *Conn) countAs(now memoryUnits) {
	verdict := c.loop().memory.Change((*asHolder)(c), c.counted.bytes(), now.bytes(), c.state.Served(c.loadSignals()))
	c.counted = now
	if c.pause(state.ByMemory, verdict == ceiling.Pause); verdict == ceiling.Close {
		c.evict()
		c.countMemory()
	}
}

func (c *Conn) evict() {
	_, shared := c.out.footprint()
	c.abort(ReasonMemory, fmt.Errorf("%w: it held %d of the %d bytes", ErrMemoryLimit, c.counted.bytes()+shared, c.engine().Memory.Limit()))
}

// holding has the connection's part of the broadcasts that it shares with others too.
func (c *Conn) holding() ceiling.Holding {
	h := ceiling.Holding{
		Holder: (*asHolder)(c), Own: c.counted.bytes(), Served: c.state.Served(c.loadSignals()), Leaving: c.state.Life.Phase() >= state.Closed,
	}
	if box := c.out.outbox; box != nil {
		h.Shared = box.queue.PartOfShared() + box.replies.behind.PartOfShared()
	}
	return h
}

// asHolder is a Conn as the memory ceiling sees it.
type asHolder Conn

func (h *asHolder) Resume() {
	c := (*Conn)(h)
	c.mu.Lock()
	defer c.unlock()
	c.pause(state.ByMemory, false)
}

func (h *asHolder) Evict() {
	c := (*Conn)(h)
	c.mu.Lock()
	defer c.unlock()
	c.evict()
}
