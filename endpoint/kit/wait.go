package kit

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// Cond is where goroutines wait for a protocol's state to change. It is like [sync.Cond], but a
// wait also ends at a deadline or with the connection, and does not count against a pool's Max.
// Every method needs the lock that guards that state.
type Cond struct {
	sleepers []*sleeper
	spare    *sleeper // so that a wait allocates nothing
}

type sleeper struct {
	woken  chan struct{}
	closed <-chan struct{}
	timer  *time.Timer // stopped unless there is a deadline
	sleep  func()
}

func newSleeper() *sleeper {
	s := &sleeper{woken: make(chan struct{}, 1)}
	s.sleep = func() {
		var expired <-chan time.Time
		if s.timer != nil {
			expired = s.timer.C
		}
		select {
		case <-s.woken:
		case <-s.closed:
		case <-expired:
		}
	}
	return s
}

// Wait unlocks mu until Wake is called, and then locks it again. It returns
// [os.ErrDeadlineExceeded] if the deadline comes first, and the connection's cause if that closes.
// The zero time means no deadline.
func (cond *Cond) Wait(c *endpoint.Conn, mu sync.Locker, deadline time.Time) error {
	return cond.wait(c, mu, deadline, false)
}

// wait calls c only while mu is unlocked, since a codec may take mu under c's lock.
func (cond *Cond) wait(c *endpoint.Conn, mu sync.Locker, deadline time.Time, forPeer bool) error {
	s := cond.spare
	if s == nil {
		s = newSleeper()
	}
	cond.spare = nil
	cond.sleepers = append(cond.sleepers, s)
	mu.Unlock()

	ctx := c.Context()
	s.closed = ctx.Done()
	switch {
	case deadline.IsZero():
	case s.timer == nil:
		s.timer = time.NewTimer(time.Until(deadline))
	default:
		s.timer.Reset(time.Until(deadline))
	}
	if forPeer {
		endpoint.Core().AwaitPeer(c, s.sleep)
	} else {
		c.Blocking(s.sleep)
	}
	if !deadline.IsZero() {
		s.timer.Stop()
	}

	mu.Lock()
	cond.spare = s
	i := slices.Index(cond.sleepers, s)
	if i < 0 {
		select {
		case <-s.woken: // It came as the sleep ended for another reason.
		default:
		}
		return nil
	}
	cond.sleepers = slices.Delete(cond.sleepers, i, i+1)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return os.ErrDeadlineExceeded
}

// WaitForPeer is Wait for something that only the peer can do, such as sending more of a body. If
// all of the connection's work waits so, and others wait for the memory that it has reserved, a
// peer that makes no progress is dropped.
func (cond *Cond) WaitForPeer(c *endpoint.Conn, mu sync.Locker, deadline time.Time) error {
	return cond.wait(c, mu, deadline, true)
}

// Wake ends every wait.
func (cond *Cond) Wake() {
	for _, s := range cond.sleepers {
		s.woken <- struct{}{}
	}
	clear(cond.sleepers)
	cond.sleepers = cond.sleepers[:0]
}

// Waiting reports whether a goroutine waits, and has not been woken.
func (cond *Cond) Waiting() bool { return len(cond.sleepers) > 0 }

// WriteDeadline is a time by which a reply must have been written. Any goroutine may set it, also
// during a write. To let it replace the connection's WriteTimeout, set that to -1.
type WriteDeadline struct {
	writing, passed atomic.Bool

	mu    sync.Mutex
	timer *time.Timer
}

// Set moves the deadline to t, or lifts it for the zero time. When t comes, expire is called, and
// told whether a write is under way. Only [endpoint.Conn.Abort] frees one that is waiting for the
// peer. Once Set has returned, no earlier expire runs, so expire must not call Set.
func (d *WriteDeadline) Set(t time.Time, expire func(writing bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	d.passed.Store(false)
	if wait := time.Until(t); wait > 0 {
		var timer *time.Timer
		timer = time.AfterFunc(wait, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.timer == timer {
				d.pass(expire)
			}
		})
		d.timer = timer
	} else if !t.IsZero() {
		d.pass(expire)
	}
}

func (d *WriteDeadline) pass(expire func(writing bool)) {
	d.passed.Store(true)
	expire(d.writing.Load())
}

// Do calls write, unless the deadline has passed. Then, or if write fails after the deadline, it
// returns [os.ErrDeadlineExceeded]. It is for one goroutine at a time.
func (d *WriteDeadline) Do(write func() error) error {
	d.writing.Store(true)
	defer d.writing.Store(false)
	if !d.passed.Load() {
		err := write()
		if err == nil || !d.passed.Load() {
			return err
		}
	}
	return os.ErrDeadlineExceeded
}
