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

// gatherer holds back a turn's writes, so that replies to pipelined requests, and
// all but the first of one callback's writes, leave together. A timer sends them
// if the handler blocks.
type gatherer struct {
	wrote, watching bool
	timer           *time.Timer
	conn            atomic.Pointer[Conn] // the timer's, which may fire after the turn
}

func (c *Conn) gathering() bool {
	return c.turn != nil && (c.turn.wrote || c.turn.pipelined.Load())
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
		g.wrote, g.watching = false, false
		c.flush()
	}
}

func (c *Conn) stopGathering(t *turn) {
	if t.watching {
		t.timer.Stop()
		c.flush()
	}
	t.conn.Store(nil)
	t.pipelined.Store(false)
	t.watching = false
}
