package endpoint

import (
	"cmp"
	"time"

	"github.com/wharf/wharf/selector"
)

// samples is how often within a timeout the kernel is asked whether the peer has
// taken output. A timeout may thus be late by that fraction of itself, never early.
const samples = 8

// clock is a Conn's timeouts. They are lazy: progress only notes the time in
// Conn.active, and one alarm checks it when it rings.
type clock struct {
	alarm              selector.Timer
	due                time.Duration // when the alarm rings; 0 if it is not set
	idle, frame, write time.Duration // 0 for none

	sampled  time.Duration // when untaken was measured
	untaken  int
	heard    time.Duration // when input was last discarded
	arrived  int           // what is left to read of the input that Shutdown found
	reported int64         // this Conn's part of Stats.Pending
}

func (c *Conn) timing() *clock {
	if c.clock == nil {
		c.clock = &clock{
			alarm: selector.Timer{Change: (*onAlarm)(c)},
			idle:  c.site.IdleTimeout, frame: c.site.FrameTimeout, write: c.site.WriteTimeout,
		}
	}
	return c.clock
}

// SetIdleTimeout changes this connection's IdleTimeout, counted from now. Here 0 means none.
func (c *Conn) SetIdleTimeout(d time.Duration) {
	c.setTimeout(func(k *clock) { k.idle = max(d, 0) })
}

// SetFrameTimeout changes this connection's FrameTimeout, counted from now. Here 0 means none.
func (c *Conn) SetFrameTimeout(d time.Duration) {
	c.setTimeout(func(k *clock) { k.frame = max(d, 0) })
}

// SetWriteTimeout changes this connection's WriteTimeout, counted from now. Here 0 means none.
func (c *Conn) SetWriteTimeout(d time.Duration) {
	c.setTimeout(func(k *clock) { k.write = max(d, 0) })
}

func (c *Conn) setTimeout(set func(*clock)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	set(c.timing())
	if !c.flags.has(prelude) {
		c.active = c.now()
	}
	if c.alarmIsLate() {
		c.post()
	}
}

// progressed notes that the peer sent or took bytes. A connection that has never
// had a timeout running is spared reading the clock.
func (c *Conn) progressed() {
	if c.clock != nil {
		c.restartTimeouts()
	}
}

func (c *Conn) restartTimeouts() {
	if !c.flags.has(prelude) && (!c.rejected() || c.flags.has(closing)) {
		c.active = c.now()
	}
}

// patience returns how long the peer may go without progress in the present
// state, or 0 if nothing is waiting for it.
func (c *Conn) patience() time.Duration {
	idle, frame, write := c.site.IdleTimeout, c.site.FrameTimeout, c.site.WriteTimeout
	if k := c.clock; k != nil {
		idle, frame, write = k.idle, k.frame, k.write
	}
	switch f, signals := c.flags, c.signals.Load(); {
	case f.has(dead | atDisk):
		return 0
	case f.has(prelude):
		return c.site.HandshakeTimeout
	case f.has(closing) && f.has(finSent):
		return cmp.Or(write, defaultWriteTimeout)
	case signals&wantWrite != 0:
		return write
	case f.has(closing | broken | expired | filesDue):
		return 0
	case c.rejected() && signals&scheduled == 0:
		return cmp.Or(write, defaultWriteTimeout)
	case signals&wantRead != 0:
		return frame
	case signals&scheduled != 0 || c.paused() || c.arrivedIsRead():
		return 0
	case c.insideFrame() && frame > 0:
		return frame
	case c.working():
		return 0
	}
	return idle
}

func (c *Conn) insideFrame() bool {
	if l := c.tls(); l != nil && l.raw.Len() > 0 {
		return !c.flags.has(sawEOF)
	}
	return c.in.Len() > 0
}

// nextCheck returns when the alarm should ring, or 0 if it need not.
func (c *Conn) nextCheck() time.Duration {
	patience := min(c.patience(), 1<<61) // Users say "never" with the largest Duration.
	if patience == 0 {
		return 0
	}
	k, deadline := c.timing(), c.active+patience
	switch {
	case c.flags.has(closing) && c.flags.has(finSent):
		return max(c.active, k.sampled) + quietTime/4
	case c.flags.has(prelude) || k.sampled >= c.active && k.untaken == 0:
		return deadline
	}
	return min(deadline, max(c.active, k.sampled)+patience/samples)
}

// alarmIsLate reports whether the loop must set the alarm earlier.
func (c *Conn) alarmIsLate() bool {
	next := c.nextCheck()
	return next != 0 && (c.clock.due == 0 || next < c.clock.due)
}

// setAlarm is for the loop only.
func (c *Conn) setAlarm() {
	if c.alarmIsLate() {
		c.clock.due = c.nextCheck()
		c.site.set.Schedule(&c.clock.alarm, c.clock.due)
	}
}

// onAlarm is a Conn as its alarm sees it.
type onAlarm Conn

func (a *onAlarm) Apply() {
	c := (*Conn)(a)
	c.mu.Lock()
	c.clock.due = 0
	if next, now := c.nextCheck(), c.now(); next != 0 && next <= now {
		c.checkProgress(now)
	}
	c.reconcile()
}

func (c *Conn) checkProgress(now time.Duration) {
	if c.flags.has(prelude) {
		c.preludeTimedOut(now)
		return
	}
	// A slow reader frees too little of the send buffer to cause an event, so ask the
	// kernel. With no earlier figure to compare, output still there counts as moving.
	k, untaken := c.clock, c.fd.Untaken()
	if k.sampled < c.active {
		k.untaken = 0
	}
	if untaken != k.untaken {
		c.active = now
	}
	k.sampled, k.untaken = now, untaken

	switch {
	case c.flags.has(closing) && c.flags.has(finSent):
		c.lingerOver(now)
	case now-c.active < c.patience():
	case c.signals.Load()&wantWrite != 0:
		c.abort(ReasonTimeout, ErrWriteTimeout)
	default:
		c.flags |= expired
		c.notify()
	}
}

// handleTimeout runs once the turn has read all that it could.
func (c *Conn) handleTimeout(t *turn) {
	c.flags &^= expired
	k := c.timing()
	if t.received || c.active > k.sampled || c.paused() || c.arrivedIsRead() {
		return
	}
	if c.insideFrame() && k.frame > 0 {
		c.reject(ReasonTimeout, ErrFrameTimeout)
	} else if h, ok := c.handler.(IdleHandler); ok {
		c.call(t, func() error { return h.OnIdle(c) })
		c.active = c.now()
	} else {
		c.reject(ReasonIdle, ErrIdleTimeout)
	}
}
