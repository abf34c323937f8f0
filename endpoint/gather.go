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
	since    time.Duration // when a first part began to wait
	timer    *time.Timer
	conn     atomic.Pointer[Conn] // the timer's, which may fire after the turn
}

func (c *Conn) gathering() bool {
	return c.turn != nil && (c.turn.writes > 0 || c.habit == writesInParts || c.turn.pipelined.Load())
}

func (g *gatherer) watch(c *Conn) {
	if g.watching = true; c.habit == writesInParts {
		g.since = c.now()
	}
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
		if c.habit != blocksBetween && !t.pipelined.Load() {
			c.learnHabit(t)
		}
		c.flush()
	}
	t.conn.Store(nil)
	t.pipelined.Store(false)
	t.watching = false
}

// learnHabit reads the clock, since the timer cannot fire while every P is busy.
func (c *Conn) learnHabit(t *turn) {
	switch {
	case c.habit == writesInParts && c.now()-t.since > gatherTime:
		c.habit = blocksBetween
	case t.writes < 2:
		c.habit = writesOnce
	case c.habit == writesOnce && c.now()-t.began < gatherTime:
		c.habit = writesInParts
	}
}
