package endpoint

import (
	"fmt"

	"github.com/wharf/wharf/internal/ceiling"
	"github.com/wharf/wharf/internal/state"
)

// memoryUnits is an amount of memory in the size of the smallest buffer, which fits 32 bits.
type memoryUnits uint32

const (
	memoryUnit = 64
	// busySlack is how far the count of a connection may be off while it is being served. So an
	// ordinary request, whose buffers come and go within its turn, is never counted.
	busySlack = 16 << 10
)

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

func (c *Conn) dropCharge() {
	if c.extras().charged != 0 {
		c.rare.extras.charged = 0
	}
}

// footprint returns the memory that the connection alone holds for its peer.
func (c *Conn) footprint() int64 {
	bytes, _ := c.out.footprint()
	bytes += int64(c.in.buf.Cap()) + c.transport.Footprint()
	if c.turn != nil {
		bytes += int64(c.turn.held.Cap())
	}
	if r := c.rare; r != nil {
		bytes += r.tasks.footprint() + c.extras().charged
	}
	return bytes
}

// countMemory reports the footprint to the loop's count, and pauses the reading if that says so.
func (c *Conn) countMemory() {
	now := memoryUnits(min(c.footprint()/memoryUnit, 1<<32-1))
	if now == c.counted {
		return
	}
	from, to := c.counted.bytes(), now.bytes()
	busy := c.turn != nil || c.state.Output.Has(state.FlushDue) || c.state.Tasks.Has(state.WorkWaiting)
	if busy && max(to-from, from-to) <= busySlack && c.state.Life.Phase() != state.Finished {
		return
	}
	c.counted = now
	c.pause(state.ByMemory, c.loop().memory.Change((*asHolder)(c), from, to))
}

// holding counts broadcasts that the connection shares with others too. Those are counted
// once in the total, but closing their slowest holders is what frees them.
func (c *Conn) holding() ceiling.Holding {
	_, shared := c.out.footprint()
	return ceiling.Holding{Holder: (*asHolder)(c), Bytes: c.counted.bytes() + shared, Leaving: c.state.Life.Phase() >= state.Closed}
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
	c.abort(ReasonMemory, fmt.Errorf("%w: it held %d of the %d bytes", ErrMemoryLimit, c.holding().Bytes, c.engine().Memory.Limit()))
}
