package endpoint

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/state"
)

// lateAlarm is a delay after which the events of input that has arrived may be late too.
const lateAlarm = 50 * time.Millisecond

// timeouts is a connection's clock, and the one alarm that checks it and fires the timers. Package state decides
// which timeout runs and when it starts again. c.state.Timeouts has the rest of this part.
type timeouts struct {
	clock state.Clock
	own   *ownTimeouts  // nil while the protocol's limits are all that is needed
	due   time.Duration // when the alarm rings; 0 if it is not set
	alarm selector.Timer
}

// ownTimeouts is what few connections need.
type ownTimeouts struct {
	limits  state.Limits
	backlog *state.Backlog // nil unless a ping is behind output
}

func (c *Conn) makeTimeouts() *timeouts {
	if c.timeouts == nil {
		c.timeouts = &timeouts{alarm: selector.Timer{Change: (*onLoop)(c)}}
	}
	return c.timeouts
}

func (c *Conn) makeOwnTimeouts() *ownTimeouts {
	t := c.makeTimeouts()
	if t.own == nil {
		t.own = &ownTimeouts{limits: c.settings().limits}
	}
	return t.own
}

func (c *Conn) limits() *state.Limits {
	if c.timeouts != nil && c.timeouts.own != nil {
		return &c.timeouts.own.limits
	}
	return &c.settings().limits
}

// SetIdleTimeout changes this connection's IdleTimeout, counted from now. This method and the next
// three read d as [Protocol] reads its field: 0 means the default, here none, and a negative value none.
func (c *Conn) SetIdleTimeout(d time.Duration) {
	c.setLimit(func(l *state.Limits) { l.Idle = limitOf(d, 0) })
}

// SetSilenceTimeout changes this connection's SilenceTimeout, counted from now. The default is none.
func (c *Conn) SetSilenceTimeout(d time.Duration) {
	c.setLimit(func(l *state.Limits) {
		l.Silence = limitOf(d, 0)
		c.state.Timeouts.Add(state.Heard)
	})
}

// SetFrameTimeout changes this connection's FrameTimeout, counted from now. 0 means 30 s, and a negative value none.
func (c *Conn) SetFrameTimeout(d time.Duration) {
	c.setLimit(func(l *state.Limits) { l.Frame = limitOf(d, defaultFrameTimeout) })
}

// SetWriteTimeout changes this connection's WriteTimeout, counted from now. 0 means 30 s, and a negative value none.
func (c *Conn) SetWriteTimeout(d time.Duration) {
	c.setLimit(func(l *state.Limits) { l.Write = limitOf(d, state.DefaultWriteTimeout) })
}

// limitOf turns a timeout as users write it into one of state.Limits.
func limitOf(d, byDefault time.Duration) time.Duration { return max(cmp.Or(d, byDefault), 0) }

func (c *Conn) setLimit(change func(*state.Limits)) {
	c.mu.Lock()
	defer c.unlock()
	change(&c.makeOwnTimeouts().limits)
	c.forgetExpiry()
	c.noteProgress()
}

// useProtocolLimits counts them from now, since the peer was not bound by them before.
func (c *Conn) useProtocolLimits() {
	if c.timeouts != nil {
		c.timeouts.own = nil
	}
	c.noteDelivery()
}

// noteProgress says that the peer has taken bytes, or that the wait for it starts afresh.
func (c *Conn) noteProgress() {
	if c.timeouts != nil {
		c.state.Timeouts.Add(state.Progressed)
	}
}

// noteOutput says that the transport has taken n bytes.
func (c *Conn) noteOutput(n int) {
	c.noteProgress()
	if b := c.backlog(); b != nil {
		b.Sent(n)
	}
}

func (c *Conn) backlog() *state.Backlog {
	if c.timeouts == nil || c.timeouts.own == nil {
		return nil
	}
	return c.timeouts.own.backlog
}

// watchBacklog notes the output that a ping sent now would be behind.
func (c *Conn) watchBacklog(now time.Duration) {
	if b := state.NewBacklog(c.pending(), c.transport.Backlog(), now); b != c.backlog() {
		c.makeOwnTimeouts().backlog = b
	}
}

// restartTimeout gives the running timeout its whole length again.
func (c *Conn) restartTimeout() {
	if c.timeouts != nil {
		c.timeouts.clock.Restart(c.now())
	}
}

// noteCallReturned keeps the reading paused, since the calls of Go are not stuck.
func (c *Conn) noteCallReturned() {
	if c.timeouts != nil && c.state.Input.PausedBy(state.ByWork|state.ByReplies) {
		c.timeouts.clock.CallReturned(c.now())
	}
}

// noteInput says that the peer has sent bytes.
func (c *Conn) noteInput() {
	if c.turn != nil {
		c.turn.received = true
	}
	c.noteDelivery()
}

// noteDelivery says that a message has been handled. The time that took was not the peer's.
func (c *Conn) noteDelivery() {
	if c.timeouts != nil {
		c.state.Timeouts.Add(state.Heard)
		if !c.state.Life.Has(state.Rejected) {
			c.forgetExpiry()
		}
	}
}

// noteTaskDone keeps the time of a run of tasks from counting against the peer.
func (c *Conn) noteTaskDone() {
	if c.timeouts != nil && !c.state.Tasks.Has(state.Queued) {
		c.timeouts.clock.Skip(c.turn.began, c.now())
	}
}

func (c *Conn) forgetExpiry() { c.state.Timeouts.Remove(state.Expired) }

// nextAlarm brings the clock up to date, and returns when the alarm should ring, or 0. A
// connection that has never had a timeout running allocates nothing, and never reads the time.
func (c *Conn) nextAlarm(signals state.Signals) time.Duration {
	s, limits := &c.state, c.limits()
	running := s.Timeout(signals)
	if running == state.Suspended || c.timeouts == nil && s.Limit(running, limits) == 0 && limits.Silence == 0 {
		return 0
	}
	clock := &c.makeTimeouts().clock
	if clock.Stale(s, running) {
		clock.Update(s, running, c.now())
	}
	when := clock.NextAlarm(s, signals, running, limits)
	if b := c.backlog(); b != nil && limits.Silence > 0 {
		when = min(when, b.NextSample(clock, limits))
	}
	return when
}

// ringBy has the alarm ring no later than when, unless that is 0. One that is early is left alone.
func (c *Conn) ringBy(when time.Duration) {
	if when == 0 {
		return
	}
	if t := c.makeTimeouts(); t.due == 0 || when < t.due {
		t.due = when
		c.loop().set.Schedule(&t.alarm, when)
	}
}

func (c *Conn) cancelAlarm() {
	if c.timeouts != nil {
		c.loop().set.Cancel(&c.timeouts.alarm)
	}
}

// checkAlarm deals with the timeouts and the timers, if the alarm's time has come. It need not have
// rung yet, or turns that follow each other closely would put a timeout off for ever.
// There is one alarm: whoever calls ringBy must call it again from checkAlarm.
func (c *Conn) checkAlarm() {
	if c.timeouts == nil || c.timeouts.due == 0 {
		return
	}
	now := c.now()
	if now < c.timeouts.due {
		return
	}
	// The process may have been stopped. A stream's reader may then have input in hand, where no look finds it.
	unsure := now-c.timeouts.due > lateAlarm && c.transport.IsStream() && !c.state.Timeouts.Has(state.PutOff)
	c.state.Timeouts.Remove(state.PutOff)
	c.timeouts.due = 0
	if c.state.Transport.Has(state.Limited) {
		c.checkThrottles(now)
	}
	signals := c.loadSignals()
	if when := c.nextAlarm(signals); when != 0 && when <= now {
		c.checkTimeouts(signals, now, unsure)
	}
	c.fireTimers(now, unsure)
}

func (c *Conn) checkTimeouts(signals state.Signals, now time.Duration, unsure bool) {
	s, clock, limits := &c.state, &c.timeouts.clock, c.limits()
	untaken := c.transport.Backlog()
	clock.Sample(s, untaken, now)
	if b := c.backlog(); b != nil && b.Sample(clock, untaken, now) {
		c.timeouts.own.backlog = nil
	}
	if s.Life.Phase() == state.Lingering && c.untaken() == 0 {
		if clock.LingeredEnough(now) {
			c.endIO(ReasonOrderly)
		}
		return
	}
	blamesInput := clock.Expired(s, limits, now).AwaitsInput() || clock.Silent(s, signals, limits, now)
	if blamesInput && c.inputMayHaveCome(unsure) {
		clock.Postpone(s, limits, now)
		return
	}
	if clock.Silent(s, signals, limits, now) {
		s.Timeouts.Add(state.SilenceEnded)
		c.watchBacklog(now) // for a callback that waits in Read, and pings from there
	}
	if clock.Stalled(s, limits, now) {
		if !c.hasUnreadInput() {
			c.abort(ReasonIdle, ErrSilenceTimeout)
			return
		}
		clock.RestartSilence(now) // The peer has spoken, so this is for WriteTimeout to judge.
	}
	switch clock.Expired(s, limits, now) {
	case state.NoTimeout:
	case state.ForRoom:
		c.abort(ReasonTimeout, ErrWriteTimeout)
	case state.ForLinger:
		c.stopLingering(ReasonTimeout, ErrWriteTimeout)
	case state.ForCalls:
		clock.Restart(now)
		c.readPastCalls()
		c.readPastReplies()
	case state.ForGreeting:
		c.endGreeting()
	case state.ForHandshake:
		c.handshakeTimedOut(signals, now)
	case state.ForReplies:
		if c.out.isStreaming() {
			clock.Restart(now) // The first place is a large write's, and the socket has room, so the delay is ours.
		} else if s.Life.Has(state.Rejected) && !s.Closing() && !s.Output.Has(state.WritersWait) {
			s.Timeouts.Add(state.WaitExpired)
		} else {
			c.abort(ReasonTimeout, errReplyTimeout)
		}
	default:
		// The turn deals with it, after a last look for input.
		s.Timeouts.Add(state.WaitExpired)
	}
}

// inputMayHaveCome looks at the socket before a deadline blames the peer, since the event may still
// be on its way. If that look is unsure, the peer gets the benefit of the doubt, but not twice in a row.
func (c *Conn) inputMayHaveCome(unsure bool) bool {
	if !unsure && !c.transport.InputWaits() {
		return false
	}
	c.state.Timeouts.Put(state.PutOff, unsure)
	c.raise(state.Readable)
	return true
}

var errReplyTimeout = fmt.Errorf("endpoint: a reserved reply did not come within WriteTimeout: %w", os.ErrDeadlineExceeded)

func (c *Conn) handshakeTimedOut(signals state.Signals, now time.Duration) {
	switch {
	case c.state.Life.Phase() != state.Preamble:
		c.handshakeFailed(ReasonTimeout, os.ErrDeadlineExceeded)
	case signals.Has(state.Scheduled):
		c.timeouts.clock.Restart(now) // It is waiting for a worker, not for the peer.
	default:
		c.close(ReasonTimeout, preambleError(os.ErrDeadlineExceeded))
	}
}

// takeExpiry deals with one expired timeout, and returns the callback that is due, if any.
func (c *Conn) takeExpiry() (kind EventKind, due bool) {
	s := &c.state
	switch {
	case s.Paused():
		c.forgetExpiry()
		return 0, false
	case !s.Timeouts.Has(state.WaitExpired):
		s.Timeouts.Remove(state.SilenceEnded)
		return EventSilence, true
	case s.InsideFrame() && c.limits().Frame > 0:
		c.reject(ReasonTimeout, ErrFrameTimeout, nil)
		return 0, false
	}
	s.Timeouts.Remove(state.WaitExpired)
	return EventIdle, true
}

// restartAfter starts the timeout again whose callback has just returned.
func (c *Conn) restartAfter(kind EventKind) {
	now := c.now()
	if kind != EventSilence {
		c.timeouts.clock.Restart(now)
		return
	}
	c.timeouts.clock.RestartSilence(now)
	if c.state.Listening() {
		c.watchBacklog(now)
	}
}
