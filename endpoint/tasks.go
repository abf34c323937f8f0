package endpoint

import (
	"fmt"
	"time"

	"github.com/wharf/wharf/selector"
)

// taskLimit is how many calls of Do may wait for a blocked handler.
const taskLimit = 1 << 20

// A task is a callback that waits for the turn: a function given to Do, or a Timer's.
type task struct {
	f       func() error
	timer   *Timer
	setting uint32 // the timer's, when it fired
	yielded bool   // the socket has been read since
}

// Do runs f as one of the connection's callbacks, in order with the others, so f
// may use the handler's state. It does not wait for f, which never runs if the
// connection begins to close first. It returns [ErrFull] if a million calls are waiting.
func (c *Conn) Do(f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flags.has(closing) {
		return c.closedError()
	}
	x := c.extra()
	if len(x.tasks) >= taskLimit {
		return fmt.Errorf("%w: %d calls of Do are waiting", ErrFull, taskLimit)
	}
	x.tasks = append(x.tasks, task{f: f})
	c.rouse()
	return nil
}

// timerYields reports whether the next task is a timer that must let input go first,
// for one read. A deadline then does not fire on an answer that came in time, and was
// only waiting for a worker.
func (c *Conn) timerYields(last step) bool {
	if c.x == nil || len(c.x.tasks) == 0 || c.x.tasks[0].timer == nil {
		return false
	}
	return !c.x.tasks[0].yielded || last == stepRead && c.flags.has(undecoded)
}

func (c *Conn) runTask(t *turn) {
	x := c.x
	next := x.tasks[0]
	x.tasks[0] = task{}
	if len(x.tasks) == 1 && cap(x.tasks) <= 4 {
		x.tasks = x.tasks[:0]
	} else if x.tasks = x.tasks[1:]; len(x.tasks) == 0 {
		x.tasks = nil
	}
	if timer := next.timer; timer != nil {
		if !timer.pending || timer.setting != next.setting {
			return
		}
		timer.pending = false
	}
	c.call(t, next.f)
}

// Go runs f on a goroutine of its own, beside the callbacks, for replies out of
// order. The peer's FIN, idleness and Shutdown wait for f, and reading pauses while
// GoLimit calls are in flight. An error or a panic in f closes the connection.
// f must not keep the current message: copy it first.
func (c *Conn) Go(f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flags.has(closing) {
		return c.closedError()
	}
	if c.extra().working++; c.x.working >= c.site.GoLimit {
		c.signals.Or(interrupted)
	}
	go c.work(f)
	return nil
}

// working reports whether any call of Go is in flight.
func (c *Conn) working() bool { return c.x != nil && c.x.working > 0 }

func (c *Conn) work(f func() error) {
	var err error
	reason := ReasonPanic
	defer func() {
		if reason == ReasonPanic {
			err = c.reportPanic(recover())
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil {
			c.close(reason, err)
		}
		if c.x.working--; c.x.working == 0 || c.x.working == c.site.GoLimit-1 {
			c.progressed()
			c.signals.Or(interrupted)
			if c.signals.Load()&scheduled == 0 && (c.nextStep(false) != stepNone || c.alarmIsLate()) {
				c.post()
			}
		}
	}()
	err = f()
	reason = ReasonHandler
}

// Timer is a callback that [Conn.AfterFunc] has set. Any goroutine may use it.
type Timer struct {
	conn  *Conn
	f     func() error
	alarm selector.Timer // loop only

	// Under the Conn's lock.
	when       time.Duration // 0 once it has fired or been stopped
	pending    bool          // f is still to be called
	setting    uint32        // counts Resets, so that one overtakes a firing that waits for the turn
	posted     bool
	listed     bool   // among the Conn's scheduled timers, which closing cancels
	prev, next *Timer // in that list
}

// AfterFunc runs f after d as one of the connection's callbacks, in order with the
// others, and never once the connection has begun to close. Messages that are waiting
// when it falls due go first, so one of them can still stop it.
func (c *Conn) AfterFunc(d time.Duration, f func() error) *Timer {
	t := &Timer{conn: c, f: f}
	t.alarm.Change = (*timerAlarm)(t)
	t.Reset(d)
	return t
}

// Stop reports whether it kept f from being called. Called from a callback of the
// same connection, it cannot come too late for an f that has not run.
func (t *Timer) Stop() bool {
	t.conn.mu.Lock()
	defer t.conn.mu.Unlock()
	was := t.pending && !t.conn.flags.has(closing)
	t.pending, t.when = false, 0
	if t.listed {
		t.post()
	}
	return was
}

// Reset sets the timer to call f after d, in place of any call still pending.
func (t *Timer) Reset(d time.Duration) {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flags.has(closing) {
		return
	}
	was := t.when
	t.pending, t.when = true, c.now()+min(max(d, 1), 1<<61)
	t.setting++
	if was == 0 || t.when < was { // An alarm that rings early sets itself again.
		t.post()
	}
}

func (t *Timer) post() {
	if !t.posted {
		t.posted = t.conn.site.set.Submit((*timerAlarm)(t))
	}
}

// timerAlarm is a Timer as the loop sees it, both when it was changed and when it rings.
type timerAlarm Timer

func (a *timerAlarm) Apply() {
	t := (*Timer)(a)
	c := t.conn
	c.mu.Lock()
	t.posted = false
	switch {
	case t.when == 0 || c.flags.has(closing):
		t.unlist()
	case t.when > c.now():
		t.list()
		c.site.set.Schedule(&t.alarm, t.when)
	default:
		t.unlist()
		t.when = 0
		c.extra().tasks = append(c.extra().tasks, task{f: t.f, timer: t, setting: t.setting})
		c.signals.Or(interrupted)
		c.schedule()
	}
	c.mu.Unlock()
}

func (t *Timer) list() {
	if t.listed {
		return
	}
	x := t.conn.extra()
	if t.listed, t.next = true, x.timers; t.next != nil {
		t.next.prev = t
	}
	x.timers = t
}

func (t *Timer) unlist() {
	if !t.listed {
		return
	}
	t.conn.site.set.Cancel(&t.alarm)
	if t.next != nil {
		t.next.prev = t.prev
	}
	if t.prev != nil {
		t.prev.next = t.next
	} else {
		t.conn.x.timers = t.next
	}
	t.listed, t.prev, t.next = false, nil, nil
}

// cancelTimers is for the loop only.
func (c *Conn) cancelTimers() {
	if c.clock != nil {
		c.site.set.Cancel(&c.clock.alarm)
	}
	for c.x != nil && c.x.timers != nil {
		c.x.timers.unlist()
	}
}
