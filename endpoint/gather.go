package endpoint

import (
	"sync/atomic"
	"time"
)

const (
	// Writes are gathered up to gatherLimit bytes, and for gatherTime, to which Go's
	// timers may add a millisecond.
	gatherLimit = 64 << 10
	gatherTime  = time.Millisecond
)

// habit is what a connection's last turn says about its next one's first write.
type habit uint8

const (
	writesOnce    habit = iota // so it leaves at once
	writesInParts              // so it waits for the rest
	blocksBetween              // it once waited in vain, and never does again
)

// gatherer holds back a turn's writes, so that replies to pipelined requests, and
// the parts of one reply, leave together. A timer sends them if the handler blocks.
type gatherer struct {
	writes   int
	watching bool
	timer    *time.Timer
	conn     atomic.Pointer[Conn] // the timer's, which may fire after the turn
}

func (c *Conn) gathering() bool {
	return c.turn != nil && (c.turn.writes > 0 || c.habit == writesInParts || c.turn.pipelined.Load())
}

func (g *gatherer) watch(c *Conn) {
	g.watching = true
	g.conn.Store(c)
	if g.timer == nil {
		g.timer = time.AfterFunc(gatherTime, g.expire)
	} else {
		g.timer.Reset(gatherTime)
	}
}

func (g *gatherer) expire() {
	c := g.conn.Load()
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turn != nil && &c.turn.gatherer == g {
		if c.habit == writesInParts {
			c.habit = blocksBetween
		}
		g.writes, g.watching = 0, false
		c.flush()
	}
}

func (c *Conn) stopGathering(t *turn) {
	if t.watching {
		t.timer.Stop()
		c.flush()
		if c.habit != blocksBetween && t.writes > 1 && !t.pipelined.Load() {
			c.habit = writesInParts
		} else if c.habit == writesInParts {
			c.habit = writesOnce
		}
	}
	t.conn.Store(nil)
	t.pipelined.Store(false)
	t.watching = false
}
