package client

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// This file finds the callers that would wait for themselves. Telling goroutines apart takes
// microseconds, so each check begins with a flag that is set only while the user's code runs.

// otherSendTime is how long a Middleware that is passing on a request waits for one that may be itself.
const otherSendTime = 50 * time.Millisecond

var (
	errOwnCallback   = errors.New("the Client's own callbacks cannot wait for a reply, which would wait for them: use Start")
	errNoWaitForRoom = fmt.Errorf("%w, and the Peer's own callbacks cannot wait for room", endpoint.ErrFull)
	errOwnSend       = errors.New("a Middleware cannot use the Client while it is passing on one of its requests")
)

// asCallback runs the user's code, for a caller that holds up the link meanwhile.
func (l *link) asCallback(f func()) {
	l.callbacks.Add(1)
	defer l.callbacks.Add(-1)
	f()
}

// wouldWaitForItself reports whether the caller holds up the link that has its call, or is a callback
// of another. That one could be next, and an error that comes only now and then is hard to find.
func (c *Client) wouldWaitForItself(picked *link) bool {
	for _, l := range c.links {
		s := l.session.Load()
		isDown := s == nil || !s.open.Load()
		if (l.callbacks.Load() > 0 || l == picked && isDown) && l.isHeldUpByCaller() {
			return true
		}
	}
	return false
}

// isHeldUpByCaller reports whether the caller is the link's goroutine, its connection's callback, or under its lock.
func (l *link) isHeldUpByCaller() bool {
	if s := l.session.Load(); s != nil && kit.InCallback(s.conn) {
		return true
	}
	return l.dialer.Load() == kit.Goroutine() || l.callerHoldsLock()
}

// callerHoldsLock reports whether the caller is a Middleware that runs under the link's lock. The stack
// shows only that it runs for some Client, so a send that then ends was another goroutine's.
func (l *link) callerHoldsLock() bool {
	send := l.guardedSends.Load()
	if send%2 == 0 || !isInside((*session).sendGuarded) {
		return false
	}
	for began := time.Now(); l.guardedSends.Load() == send; time.Sleep(time.Millisecond) {
		if time.Since(began) > otherSendTime {
			return true
		}
	}
	return false
}

// isInside reports whether function is among the caller's callers.
func isInside[F any](function F) bool {
	entry := reflect.ValueOf(function).Pointer()
	var callers [128]uintptr
	for _, pc := range callers[:runtime.Callers(2, callers[:])] {
		if runtime.FuncForPC(pc-1).Entry() == entry {
			return true
		}
	}
	return false
}
