package endpoint

import (
	"math"
	"time"

	"github.com/wharf/wharf/internal/state"
)

// A direction is one half of a connection's traffic.
type direction uint8

const (
	inbound direction = iota
	outbound
)

// traffic counts the bytes that pass the socket. The low halves fit an idle Conn, and those of a
// connection that has passed 4 GiB go on in its extras.
type traffic [2]uint32

// Received returns how many bytes the socket has given, those of TLS included.
func (c *Conn) Received() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moved(inbound)
}

// Sent returns how many bytes the socket has taken, those of TLS included.
func (c *Conn) Sent() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moved(outbound)
}

func (c *Conn) moved(d direction) uint64 {
	return uint64(c.extras().traffic[d])<<32 | uint64(c.traffic[d])
}

// countTraffic follows every read and write that has moved bytes.
func (c *Conn) countTraffic(d direction, bytes int) {
	c.traffic[d] += uint32(bytes)
	if c.traffic[d] < uint32(bytes) {
		c.makeExtras().traffic[d]++
	}
	// What a closing connection discards is not held back, so paying for it would only run up a debt for others.
	if c.state.Transport.Has(state.Limited) && (d == outbound || !c.state.Closing()) {
		c.payFor(d, bytes)
	}
}

// A Limiter is a token bucket in which a token is a byte. A *rate.Limiter of golang.org/x/time is
// one. Connections that are given the same Limiter share its rate. It is called under a connection's
// lock, so it must not wait.
type Limiter[R interface{ DelayFrom(time.Time) time.Duration }] interface {
	// ReserveN takes n tokens, at most Burst. The result says how long it is until they are there.
	ReserveN(now time.Time, n int) R
	// Burst is the most that one read or write may move.
	Burst() int
}

// LimitInput holds what c receives to the rate of every one of limiters, in place of any earlier
// ones. That covers messages, Read and Pipe. A connection that is held back takes no worker and
// meets no timeout, and its peer's writes stall once the kernel's buffers are full.
func LimitInput[R interface{ DelayFrom(time.Time) time.Duration }](c *Conn, limiters ...Limiter[R]) {
	c.setThrottle(inbound, throttleOf(limiters))
}

// LimitOutput is LimitInput for what c sends, by any kind of write, SendFile and Pipe included.
// The output fills as it does for a slow peer.
func LimitOutput[R interface{ DelayFrom(time.Time) time.Duration }](c *Conn, limiters ...Limiter[R]) {
	c.setThrottle(outbound, throttleOf(limiters))
}

// A throttle limits one direction. It pays for each read or write afterwards, and then waits until that is covered.
type throttle struct {
	buckets []bucket
	until   time.Duration // 0 unless it is waiting
}

type bucket struct {
	burst func() int
	take  func(now time.Time, n int) time.Duration
}

func throttleOf[R interface{ DelayFrom(time.Time) time.Duration }](limiters []Limiter[R]) (t throttle) {
	for _, l := range limiters {
		t.buckets = append(t.buckets, bucket{l.Burst, func(now time.Time, n int) time.Duration { return l.ReserveN(now, n).DelayFrom(now) }})
	}
	return t
}

// most returns the size of the largest read or write. A bucket with no burst has no limit or no rate.
func (b bucket) most() int {
	if burst := b.burst(); burst > 0 {
		return burst
	}
	return math.MaxInt
}

// pay takes tokens a burst at a time, and returns how long it is until they are there. A limiter
// answers "never" to more than its burst, which may have just been lowered, so that is asked again in halves.
func (b bucket) pay(now time.Time, tokens int) (delay time.Duration) {
	const never = math.MaxInt64
	for n := min(tokens, b.most()); tokens > 0 && delay != never; n = min(n, tokens) {
		if wait := b.take(now, n); wait == never && n > 1 {
			n /= 2
		} else {
			delay = max(delay, wait)
			tokens -= n
		}
	}
	return delay
}

func (c *Conn) setThrottle(d direction, t throttle) {
	c.mu.Lock()
	defer c.unlock()
	x := c.makeExtras()
	if x.throttles == nil {
		x.throttles = new([2]throttle)
	}
	x.throttles[d] = t
	c.state.Transport.Put(state.Limited, len(x.throttles[inbound].buckets)+len(x.throttles[outbound].buckets) > 0)
	c.holdBack(d, false)
}

// allowed returns how much of size one read or write may move.
func (c *Conn) allowed(d direction, size int) int {
	if c.state.Transport.Has(state.Limited) {
		for _, b := range c.rare.extras.throttles[d].buckets {
			size = min(size, b.most())
		}
	}
	return size
}

func (c *Conn) payFor(d direction, bytes int) {
	t, now := &c.rare.extras.throttles[d], time.Now()
	var delay time.Duration
	for _, b := range t.buckets {
		delay = max(delay, b.pay(now, bytes))
	}
	if delay > 0 {
		t.until = c.now() + min(delay, state.Never)
		c.holdBack(d, true)
		c.ringBy(t.until)
	}
}

func (c *Conn) holdBack(d direction, on bool) {
	if d == inbound {
		c.pause(state.ByRate, on)
		return
	}
	c.state.Transport.Put(state.Throttled, on)
	if !on && (c.state.Output.Has(state.Pending) || c.state.EndIsDue()) {
		c.state.Output.FlushLater(true)
	}
}

// checkThrottles follows the alarm.
func (c *Conn) checkThrottles(now time.Duration) {
	for _, d := range [...]direction{inbound, outbound} {
		switch t := &c.rare.extras.throttles[d]; {
		case t.until > now:
			c.ringBy(t.until)
		case t.until != 0:
			t.until = 0
			c.holdBack(d, false)
		}
	}
}
