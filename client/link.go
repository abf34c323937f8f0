package client

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// A link is one of a Client's connections, through all the times that it is dialed. It holds
// the calls that have not been sent. Those in flight belong to its session.
type link struct {
	// Fixed.
	cfg     *settings
	client  *Client
	reactor *reactor.Reactor // nil for an accepted connection
	ended   chan struct{}    // closed when every call has its outcome, and there will be no more

	// These tell whether a caller would wait for itself.
	keeper       atomic.Uint64                 // the goroutine that dials
	conn         atomic.Pointer[endpoint.Conn] // the latest
	callbacks    atomic.Int32                  // how many calls of the user's code hold up a connection that takes calls
	guardedSends atomic.Uint32                 // counts their beginnings and ends, so it is odd during one

	// mu guards the sessions too. It is taken before the Conn's lock, so that requests leave in the
	// order in which they are recorded. No call is finished under it.
	mu       sync.Mutex
	current  atomic.Pointer[session] // takes calls; nil while there is none. Written under mu.
	load     atomic.Int64            // the calls waiting and in flight, if there are other links. Written under mu.
	latest   *session                // may have calls in flight, even if it takes no more
	waiting  line
	watchdog watchdog
	dialed   func() // set while calls wait for a dial, so that a shutdown does too
	downFor  error  // why there is no connection, after the first attempt
	refusal  error  // why no more calls are taken, once that is so
}

// unlock follows every change, and is the one place that acts on what follows from it.
func (l *link) unlock() {
	defer l.mu.Unlock()
	if l.latest != nil {
		l.latest.settle()
	}
	switch awaitDial := l.waiting.calls > 0 && l.reactor != nil && (l.latest == nil || l.latest.alive.Err() != nil); {
	case awaitDial && l.dialed == nil:
		l.dialed = l.reactor.ExpectDial()
	case !awaitDial && l.dialed != nil:
		l.dialed()
		l.dialed = nil
	}
	if l.cfg.Conns > 1 {
		l.load.Store(int64(l.calls()))
	}
}

// calls needs the lock.
func (l *link) calls() int {
	if l.latest == nil {
		return l.waiting.calls
	}
	return l.waiting.calls + l.latest.calls.calls
}

// session returns the one that takes calls, or nil. A connection that has just been lost takes
// none, although its OnClose is still to come.
func (l *link) session() *session {
	if s := l.current.Load(); s != nil && s.alive.Err() == nil {
		return s
	}
	return nil
}

// route returns the session for a new call, or nil if that has to wait for one. It needs the lock.
func (l *link) route(class class) (*session, error) {
	s := l.session()
	switch {
	case l.refusal != nil && (s == nil || class != nested): // A shutdown lets the handlers finish.
		return nil, notSent(l.refusal)
	case s == nil || !s.duplex.takes(class):
		return nil, nil
	}
	return s, nil
}

// submit sends a call, or puts it in the line. A caller that waits holds the request meanwhile,
// so that needs neither a copy nor a limit.
func (l *link) submit(c *call) error {
	if l.callerHoldsLock() {
		return notSent(errOwnSend)
	}
	l.mu.Lock()
	defer l.unlock()
	s, err := l.route(c.class)
	switch {
	case err != nil:
		return err
	case s != nil && c.class == notice:
		c.finish(nil)
		return nil
	case s != nil && (l.waiting.calls == 0 || c.class == nested) && s.hasRoom(c.class) && !s.holdsCalls():
		if err = s.send(c); !s.willRetry(err) {
			c.request = nil
			return err
		}
	}
	switch {
	case c.done == nil:
	case !l.cfg.canWait(l.waiting.load):
		return errFull
	default:
		c.request = bytes.Clone(c.request)
	}
	c.since = l.watchdog.now
	l.waiting.push(c)
	l.watch()
	return nil
}

// await submits a call, and returns its outcome.
func (l *link) await(ctx context.Context, c *call) ([]byte, error) {
	if err := l.submit(c); err != nil {
		return nil, err
	}
	if c.wait(ctx) {
		return l.cfg.recycle(c)
	}
	// The call may still be given its reply, so it is not used again.
	l.mu.Lock()
	defer l.unlock()
	if c.place != nil {
		l.waiting.pull(c)
		return nil, notSent(ctx.Err())
	}
	if c.sentOn != nil {
		c.sentOn.duplex.tell(KindCancel, c.id)
	}
	return nil, ctx.Err()
}

// sendWaiting sends as many waiting calls as have a place. Its caller holds up the connection.
func (l *link) sendWaiting() {
	if over := l.takeWaiting(); len(over) > 0 {
		l.asCallback(func() { finish(over) })
	}
}

func (l *link) takeWaiting() (over []*call) {
	l.mu.Lock()
	defer l.unlock()
	for class := range classes {
		for c := l.waiting.first(class); c != nil; c = l.waiting.first(class) {
			s := l.session()
			if s == nil || !s.duplex.takes(class) || !s.hasRoom(class) {
				break
			}
			if class != notice {
				err := s.send(c) // If a Middleware panics, the call is still in the line.
				if s.willRetry(err) {
					return over
				}
				c.err = err
			}
			l.waiting.pull(c)
			c.request = nil
			if class == notice || c.err != nil {
				over = append(over, c)
			}
		}
	}
	return over
}

// failWaiting gives the waiting calls the link's refusal, or else the cause.
func (l *link) failWaiting(cause error) {
	l.mu.Lock()
	over := l.waiting.fail(math.MaxInt, notSent(cmp.Or(l.refusal, cause)))
	l.unlock()
	finish(over)
}

// asCallback runs the user's code, for a caller that holds up the connection meanwhile.
func (l *link) asCallback(f func()) {
	l.callbacks.Add(1)
	defer l.callbacks.Add(-1)
	f()
}

// refuse ends the link: it sends no more calls, and is not dialed again.
func (l *link) refuse(why error) (hasCalls bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusal = cmp.Or(l.refusal, why)
	l.current.Store(nil)
	return l.calls() > 0
}
