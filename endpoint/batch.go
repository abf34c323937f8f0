package endpoint

import (
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/state"
)

// A system call costs as much as fifty messages do, so a server's speed is the number of
// messages in each. This file decides when output leaves. A write is sent at once only if
// nothing can join it. Any other waits for the work that is runnable now.

const (
	// gatherLimit is a batch that is large enough to leave without waiting for more.
	gatherLimit = 64 << 10
	// gatherTime is how long a callback that blocks can hold back its own writes.
	gatherTime = time.Millisecond
)

// leavesAlone reports whether a write is to be sent at once. That is so for a large one, and
// for the only reply of a turn: the first, when nothing else is waiting to be delivered. If
// that turn is all the server has to do, its reply may be to any connection, which makes a
// relayed round trip a tenth shorter.
func (c *Conn) leavesAlone(size int, mode writeMode) bool {
	only := c.loop().set.Lone.Take()
	if t := c.turn; t != nil {
		t.gathering.writes++
		only = t.gathering.writes == 1 && !t.pipelined.Load() && c.state.Output.Style != state.InParts
	}
	return only || size >= largeWrite || mode&relayed != 0
}

// expectMore notes that a turn has more than one message or task to deliver.
func (c *Conn) expectMore(t *turn) {
	t.pipelined.Store(true)
	c.loop().set.Lone.Set(false)
}

// sendQueued flushes now, or asks once for a flush after the work that is runnable now: by the
// connection's turn when that ends, or else by a chore.
func (c *Conn) sendQueued(now bool) {
	out, t := &c.state.Output, c.turn
	switch pending := c.out.pending(); {
	case now || pending == 0 || pending >= c.settings().gatherLimit || out.Has(state.Blocked|state.Full) || c.out.queue.Files() > 0:
		c.flush()
	case t != nil && !t.gathering.overdue:
		out.Queued()
		if !t.gathering.holding {
			t.gathering.hold(c)
		}
	default:
		out.Queued()
		out.FlushLater(true)
	}
}

// measureBatch works out how many bytes may join the pending output with nothing else to do:
// a flush is due, the connection takes writes, and they would not fill the batch.
func (c *Conn) measureBatch() {
	box, out := c.out.outbox, c.state.Output
	box.batchRoom = 0
	due := out.Has(state.FlushDue) || c.turn != nil && c.turn.gathering.holding && c.turn.gathering.isKnown(c.turn)
	if due && out.Has(state.Pending) && !out.Has(state.Blocked|state.Reserved) && c.state.HasRoom() {
		box.batchRoom = int(min(c.settings().gatherLimit-c.pending(), largeWrite))
	}
}

func (o output) canJoin(size int) bool { return o.outbox != nil && size < o.batchRoom }

// join takes size bytes of the batch's room, if it has them.
func (o output) join(size int) bool {
	fits := o.canJoin(size)
	if fits {
		o.batchRoom -= size
	} else {
		o.batchRoom = 0
	}
	return fits
}

// gathering holds back the writes that are made during a turn, so that they leave together
// when it ends. Its timer sends them if a callback blocks.
type gathering struct {
	writes  int           // counted only until isKnown
	holding bool          // the timer runs
	overdue bool          // it has fired, so later writes are left to a chore
	since   time.Duration // when it began to hold a part of one reply
	timer   *time.Timer
	conn    atomic.Pointer[Conn] // for the timer, which may fire after the turn
}

// isKnown reports whether more writes can tell nothing new about how the handler replies.
func (g *gathering) isKnown(t *turn) bool { return g.writes > 1 || t.pipelined.Load() }

func (g *gathering) hold(c *Conn) {
	g.holding = true
	if !c.turn.pipelined.Load() {
		g.since = c.now()
	}
	g.conn.Store(c)
	if g.timer == nil {
		g.timer = time.AfterFunc(gatherTime, g.expire)
	} else {
		g.timer.Reset(gatherTime)
	}
}

func (g *gathering) expire() {
	c := g.conn.Load()
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.unlock()
	if c.turn != nil && &c.turn.gathering == g && g.holding {
		g.holding, g.overdue = false, true
		c.flush()
	}
}

// stopGathering sends what a turn has held back.
func (c *Conn) stopGathering(t *turn) {
	g := &t.gathering
	if g.holding || g.overdue {
		g.timer.Stop()
		g.conn.Store(nil)
		if !t.pipelined.Load() {
			c.noteParts(g)
		}
		c.flush()
	}
	g.writes, g.holding, g.overdue = 0, false, false
	if t.pipelined.Load() {
		t.pipelined.Store(false)
	}
}

// noteParts remembers a handler that writes one reply in several parts, such as a header and a
// body, so that its next first part waits for the rest. No rule can tell that part from a whole
// reply, and this serves 1.7 times as many such requests. A handler that has once blocked
// between its parts is never made to wait again.
func (c *Conn) noteParts(g *gathering) {
	switch style := &c.state.Output.Style; {
	case *style == state.BlocksBetweenParts || g.overdue || c.now()-g.since > gatherTime: // No timer fires while every P is busy.
		*style = state.BlocksBetweenParts
	case g.writes > 1:
		*style = state.InParts
	default:
		*style = state.Whole
	}
}
