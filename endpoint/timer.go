package endpoint

import (
	"time"

	"github.com/wharf/wharf/internal/schedule"
	"github.com/wharf/wharf/internal/state"
)

// Timer is a callback that [Conn.AfterFunc] has set. Any goroutine may use it.
type Timer struct {
	conn *Conn
	f    func() error

	// Under the Conn's lock. Its time is 0 unless f is still to be called. When that time comes,
	// the Timer moves from the Conn's timers to its tasks.
	entry schedule.Entry
}

// timers is those of a connection's Timers whose time has not come. Its one alarm rings for the
// first, so most of them never reach the loop.
type timers = schedule.Heap[*scheduled]

type scheduled Timer

func (t *scheduled) Entry() *schedule.Entry { return &t.entry }

// AfterFunc runs f after d as one of the connection's callbacks, in order with the
// others, and never once the connection has begun to close. Messages that are waiting
// when it falls due go first, so one of them can still stop it. If a callback is waiting
// for the peer in Read or Peek, f runs inside that call, so a deadline holds there too.
// It cannot while another goroutine reads for a callback that may still be running. Bound that
// with [Conn.SetReadDeadline].
func (c *Conn) AfterFunc(d time.Duration, f func() error) *Timer {
	t := &Timer{conn: c, f: f}
	t.Reset(d)
	return t
}

// Stop reports whether it kept f from being called. Called from a callback of the
// same connection, it cannot come too late for an f that has not run.
func (t *Timer) Stop() bool {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Closing() || t.entry.When == 0 {
		return false
	}
	c.rare.timers.Remove((*scheduled)(t))
	t.entry.When = 0
	return true
}

// Reset sets the timer to call f after d, in place of any call still pending.
func (t *Timer) Reset(d time.Duration) {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Closing() {
		return
	}
	r := c.makeParts()
	if r.timers == nil {
		r.timers = new(timers)
	}
	r.timers.Set((*scheduled)(t), c.now()+min(max(d, 1), state.Never))
	c.ringBy(t.entry.When)
}

// claim reports whether the timer has been neither stopped nor reset since it fired, and if so uses that up.
func (t *Timer) claim() bool {
	stands := t.entry.When != 0 && !t.entry.Scheduled()
	if stands {
		t.entry.When = 0
	}
	return stands
}

// fireTimers makes tasks of the timers that are due, and sets the alarm for the next.
func (c *Conn) fireTimers(now time.Duration, unsure bool) {
	all := c.parts().timers
	if all == nil || c.state.Closing() {
		return
	}
	// The process may have been stopped, and a message that stops the timer have come in time.
	first := all.Next()
	if first != 0 && now-first > lateAlarm && c.inputMayHaveCome(unsure) && (unsure || c.transport.ReaderIsBehind()) {
		c.ringBy(now + lateAlarm/10)
		return
	}
	for t, due := all.TakeDue(now); due; t, due = all.TakeDue(now) {
		c.queueTask(task{f: t.f, timer: (*Timer)(t)}, false)
	}
	c.ringBy(all.Next())
}

func (c *Conn) dropTimers() {
	if c.rare != nil {
		c.rare.timers = nil
	}
}
