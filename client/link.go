package client

import (
	"bytes"
	"cmp"
	"container/list"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/goroutine"
)

// The pause between attempts to connect doubles from the first to the longest. Up to half of it is
// left out at random, so that a server's clients do not all come back at once.
const firstBackoff, maxBackoff = 20 * time.Millisecond, time.Second

// A link is one of a Client's connections, through all the times that it is dialed. It holds
// the calls that have not been sent. Those in flight belong to its session.
type link struct {
	// Fixed.
	cfg   *Config
	dial  func(context.Context, endpoint.Protocol) (*endpoint.Conn, error)
	ended chan struct{} // closed when every call has its outcome, and there will be no more

	// These tell whether a caller would wait for itself.
	keeper       atomic.Uint64                 // the goroutine of keepUp
	conn         atomic.Pointer[endpoint.Conn] // the latest
	callbacks    atomic.Int32                  // how many calls of the user's code hold up a connection that takes calls
	guardedSends atomic.Uint32                 // counts their beginnings and ends, so it is odd during one

	// mu guards the sessions too. It is taken before the Conn's lock, so that requests leave in the
	// order in which they are recorded. No call is finished under it.
	mu           sync.Mutex
	current      atomic.Pointer[session] // takes calls; nil while there is none. Written under mu.
	load         atomic.Int64            // the calls waiting and in flight, if there are other links. Written under mu.
	latest       *session                // may have calls in flight, even if it takes no more
	waiting      list.List               // of *unsent
	waitingBytes int
	watchdog     watchdog
	downFor      error // why there is no connection, after the first attempt
	refusal      error // why no more calls are taken, once that is so
}

// unsent is a call that waits for a connection, or for a place on it.
type unsent struct {
	request []byte
	done    func([]byte, error)
	stays   bool
	since   int // by the watchdog's count
}

// failure is a call that is to be finished once the lock is released.
type failure struct {
	done func([]byte, error)
	err  error
}

func finish(failed []failure) {
	logged := false
	for _, f := range failed {
		func() {
			// There may be no connection to blame, and the other calls still need their outcome.
			defer func() {
				if value := recover(); value != nil && !logged {
					logged = true
					slog.Error("wharf: panic in the done function of a failed call", "panic", value, "stack", string(debug.Stack()))
				}
			}()
			f.done(nil, f.err)
		}()
	}
}

// session returns the one that takes calls, or nil. A connection that has just been lost takes
// none, although its OnClose is still to come.
func (l *link) session() *session {
	if s := l.current.Load(); s != nil && s.alive.Err() == nil {
		return s
	}
	return nil
}

// submit sends a request, or returns its place among those that wait. A caller that stays holds
// the request meanwhile, so that needs neither a copy nor a limit.
func (l *link) submit(request []byte, done func([]byte, error), stays bool) (*list.Element, error) {
	if l.callerHoldsLock() {
		return nil, notSent(errOwnSend)
	}
	l.mu.Lock()
	defer l.unlock()
	switch s := l.session(); {
	case l.refusal != nil:
		return nil, notSent(l.refusal)
	case s != nil && l.waiting.Len() == 0 && s.hasRoom() && !s.holdsCalls():
		return nil, s.send(request, done, stays)
	case stays:
	case !l.cfg.fits(l.waiting.Len(), l.waitingBytes):
		return nil, errFull
	default:
		request = bytes.Clone(request)
	}
	l.waitingBytes += len(request)
	l.watch()
	return l.waiting.PushBack(&unsent{request, done, stays, l.watchdog.now}), nil
}

// unlock is for those who may have changed the number of calls.
func (l *link) unlock() {
	if l.cfg.Conns > 1 {
		l.load.Store(int64(l.calls()))
	}
	l.mu.Unlock()
}

// calls needs the lock.
func (l *link) calls() int {
	if l.latest == nil {
		return l.waiting.Len()
	}
	return l.waiting.Len() + l.latest.calls.places
}

// withdraw reports whether a call was still waiting, and makes sure that it no longer does.
func (l *link) withdraw(place *list.Element) bool {
	if place == nil {
		return false
	}
	l.mu.Lock()
	defer l.unlock()
	waits := place.Value != nil
	if waits {
		l.remove(place)
	}
	return waits
}

func (l *link) remove(place *list.Element) *unsent {
	call := l.waiting.Remove(place).(*unsent)
	place.Value = nil
	l.waitingBytes -= len(call.request)
	return call
}

// sendWaiting sends as many waiting calls as have a place.
func (l *link) sendWaiting() (failed []failure) {
	l.mu.Lock()
	defer l.unlock()
	for l.waiting.Len() > 0 {
		s := l.session()
		if s == nil || !s.hasRoom() {
			break
		}
		call := l.waiting.Front().Value.(*unsent)
		if err := s.send(call.request, call.done, call.stays); err != nil {
			failed = append(failed, failure{call.done, err})
		}
		l.remove(l.waiting.Front())
	}
	return failed
}

// failWaiting gives the waiting calls the cause, or else the link's refusal.
func (l *link) failWaiting(cause error) {
	var failed []failure
	l.mu.Lock()
	for err := notSent(cmp.Or(l.refusal, cause)); l.waiting.Len() > 0; {
		failed = append(failed, failure{l.remove(l.waiting.Front()).done, err})
	}
	l.unlock()
	finish(failed)
}

// finishAsCallback is finish for a caller that holds up the connection meanwhile.
func (l *link) finishAsCallback(failed []failure) {
	if len(failed) > 0 {
		l.callbacks.Add(1)
		defer l.callbacks.Add(-1)
		finish(failed)
	}
}

// refuse ends the link: it sends no more calls, and is not dialed again.
func (l *link) refuse(why error) (hasCalls bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusal = cmp.Or(l.refusal, why)
	l.current.Store(nil)
	return l.calls() > 0
}

// noteDown reports whether the link is to be dialed again.
func (l *link) noteDown(cause error) (again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.downFor = cause
	return l.refusal == nil
}

// keepUp is the link's goroutine. It sleeps while the connection is up.
func (l *link) keepUp(ctx context.Context) {
	l.keeper.Store(uint64(goroutine.Current()))
	defer close(l.ended)
	defer l.failWaiting(nil)
	for backoff := firstBackoff; ctx.Err() == nil; backoff *= 2 {
		healthy, cause := l.serve(ctx)
		if !l.noteDown(cause) {
			return
		}
		if l.cfg.OnDown != nil {
			l.cfg.OnDown(cause)
		}
		if healthy {
			backoff = firstBackoff
		}
		backoff = min(backoff, maxBackoff)
		select {
		case <-time.After(backoff - rand.N(backoff/2+1)):
		case <-ctx.Done():
		}
	}
}

// serve makes one connection, and returns why it failed or ended. It was healthy if it served
// calls or lasted for a while, which a server that accepts only to close again does not manage.
func (l *link) serve(ctx context.Context) (healthy bool, cause error) {
	s, err := l.connect(ctx)
	if err != nil {
		l.failWaiting(err)
		return false, err
	}
	defer context.AfterFunc(ctx, func() { s.end(endpoint.ReasonOrderly, errClosed) })()
	if err = s.logIn(); err == nil {
		err = s.takeCalls()
	}
	if err != nil {
		s.end(endpoint.ReasonHandler, err)
		l.failWaiting(err)
		return false, err
	}
	began := time.Now()
	l.finishAsCallback(l.sendWaiting())
	s.closeIfDrained()
	<-s.closed
	return s.failCalls() || time.Since(began) >= maxBackoff, s.cause
}

func (l *link) connect(ctx context.Context) (*session, error) {
	if l.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.cfg.Timeout)
		defer cancel()
	}
	s := newSession(l)
	_, err := l.dial(ctx, s.protocol())
	switch {
	case err != nil:
		if errors.Unwrap(err) == net.ErrClosed && s.conn == nil { //nolint:errorlint // a failed connection adds its cause
			l.refuse(errShutdown) // The Reactor has stopped, so no later attempt can work.
		}
	case s.conn == nil:
		err = errors.New("client: a Middleware closed the connection before it opened")
	default:
		err = s.takeOver()
	}
	return s, err
}
