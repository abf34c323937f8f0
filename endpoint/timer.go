package endpoint

import (
	"time"

	"github.com/wharf/wharf/selector"
)

// Timer is a callback that [Conn.AfterFunc] has set. Any goroutine may use it.
type Timer struct {
	conn  *Conn
	f     func() error
	alarm selector.Timer // loop only

	// Under the Conn's lock.
	when       time.Duration // 0 once it has fired or been stopped
	setting    uint32        // counts Resets, so that one overtakes a firing that waits for the turn
	pending    bool          // f is still to be called
	submitted  bool          // it is in the loop's changes queue
	listed     bool          // it is among the Conn's scheduled timers, which closing cancels
	prev, next *Timer        // in that list
}

// AfterFunc runs f after d as one of the connection's callbacks, in order with the
// others, and never once the connection has begun to close. Messages that are waiting
// when it falls due go first, so one of them can still stop it. If a callback is waiting
// for the peer in Read or Peek, f runs inside that call, so a deadline holds there too.
func (c *Conn) AfterFunc(d time.Duration, f func() error) *Timer {
	t := &Timer{conn: c, f: f}
	t.alarm.Change = (*timerOnLoop)(t)
	t.Reset(d)
	return t
}

// Stop reports whether it kept f from being called. Called from a callback of the
// same connection, it cannot come too late for an f that has not run.
func (t *Timer) Stop() bool {
	t.conn.mu.Lock()
	defer t.conn.mu.Unlock()
	was := t.pending && !t.conn.state.Closing()
	if t.pending, t.when = false, 0; t.listed {
		t.submit()
	}
	return was
}

// Reset sets the timer to call f after d, in place of any call still pending.
func (t *Timer) Reset(d time.Duration) {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Closing() {
		return
	}
	was := t.when
	t.pending, t.when = true, c.now()+min(max(d, 1), 1<<61)
	t.setting++
	if was == 0 || t.when < was { // An alarm that rings early sets itself again.
		t.submit()
	}
}

// submit has the loop, which owns the alarm, bring that up to date.
func (t *Timer) submit() {
	if !t.submitted {
		t.submitted = t.conn.loop().set.Submit((*timerOnLoop)(t))
	}
}

// claim reports whether the firing with this setting still stands, and if so uses it up.
func (t *Timer) claim(setting uint32) bool {
	stands := t.pending && t.setting == setting
	t.pending = t.pending && !stands
	return stands
}

// timerOnLoop is a Timer as the loop sees it, both when it was changed and when it rings.
type timerOnLoop Timer

func (l *timerOnLoop) Apply() {
	t := (*Timer)(l)
	c := t.conn
	c.mu.Lock()
	t.submitted = false
	switch {
	case t.when == 0 || c.state.Closing():
		t.unlist()
	case t.when > c.now():
		t.list()
		c.loop().set.Schedule(&t.alarm, t.when)
	default:
		t.unlist()
		t.when = 0
		c.queueTask(task{f: t.f, timer: t, setting: t.setting})
	}
	c.unlock()
}

func (t *Timer) list() {
	if t.listed {
		return
	}
	r := t.conn.makeParts()
	if t.listed, t.next = true, r.timers; t.next != nil {
		t.next.prev = t
	}
	r.timers = t
}

func (t *Timer) unlist() {
	if !t.listed {
		return
	}
	t.conn.loop().set.Cancel(&t.alarm)
	if t.next != nil {
		t.next.prev = t.prev
	}
	if t.prev != nil {
		t.prev.next = t.next
	} else {
		t.conn.rare.timers = t.next
	}
	t.listed, t.prev, t.next = false, nil, nil
}

// cancelTimers is for the loop only.
func (c *Conn) cancelTimers() {
	for c.parts().timers != nil {
		c.rare.timers.unlist()
	}
}
