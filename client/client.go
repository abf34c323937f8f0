// Package client calls a server that speaks a protocol of requests and replies. Many callers
// share a few connections, and their requests leave together.
//
// Replies are matched to calls by their order, as in Redis, or by an ID if the [Config] says how.
// [Client.Call] waits for its reply, and [Client.Start] needs no goroutine.
//
// A lost connection fails the calls in flight on it with the cause, and is dialed again, with
// pauses that grow to a second. Nothing is ever sent twice, since only the caller knows whether that
// is safe. A call that is made while there is no connection waits for the next attempt, and fails if
// that does.
package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// Find these with [errors.Is].
var (
	// ErrNotSent is part of a call's error if its request certainly never left, so that it is
	// safe to try again. After any other error the server may have acted on it.
	ErrNotSent = errors.New("client: the request was not sent")
	// ErrTimeout is a reply, or a place in flight, that did not come within Timeout.
	// It also matches os.ErrDeadlineExceeded.
	ErrTimeout = fmt.Errorf("client: the server did not reply in time: %w", os.ErrDeadlineExceeded)
)

var (
	errClosed   = fmt.Errorf("client: closed: %w", net.ErrClosed)
	errShutdown = fmt.Errorf("client: the reactor has shut down: %w", net.ErrClosed)
	errFull     = notSent(endpoint.ErrFull)
)

func notSent(why error) error { return fmt.Errorf("%w: %w", ErrNotSent, why) }

// Client is the connections to one server. Any goroutine may call any method.
type Client struct {
	// Fixed.
	links      []*link
	stop       context.CancelFunc
	unattended *unattended

	closed  atomic.Bool
	turn    atomic.Uint32 // spreads the calls over the links
	waiters sync.Pool
}

// New starts to connect to a "tcp", "tcp4", "tcp6" or "unix" address, and does not wait for that.
// It fails only for a bad Config. The Client keeps its connections up until Close.
func New(r *reactor.Reactor, network, addr string, cfg Config) (*Client, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.setDefaults()
	ctx, stop := context.WithCancel(context.Background())
	c := &Client{stop: stop, unattended: newUnattended(), waiters: sync.Pool{New: func() any { return newWaiter() }}}
	for range cfg.Conns {
		l := &link{cfg: &cfg, ended: make(chan struct{}), dial: func(ctx context.Context, p endpoint.Protocol) (*endpoint.Conn, error) {
			return r.Dial(ctx, network, addr, p)
		}}
		c.links = append(c.links, l)
	}
	for _, l := range c.links {
		go l.keepUp(ctx)
	}
	return c, nil
}

// Call sends a request and returns its reply, which is the caller's to keep. If MaxCalls are in
// flight, it first waits for a place, in order of arrival.
//
// If ctx ends first, Call returns its error. A request that was still waiting is then never sent.
// One that had left keeps its place until the reply comes, which is dropped.
//
// The Client's own callbacks, such as done, OnPush, Login and OnDown, would wait for themselves, so
// there Call fails at once.
func (c *Client) Call(ctx context.Context, request []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, notSent(err)
	}
	if c.closed.Load() {
		return nil, notSent(errClosed)
	}
	l := c.pick()
	if c.wouldWaitForItself(l) {
		return nil, notSent(errOwnCallback)
	}
	w := c.waiters.Get().(*waiter)
	place, err := l.submit(request, w.done, true)
	if err != nil {
		c.waiters.Put(w)
		return nil, err
	}
	if !w.wait(ctx.Done()) { // w may still be given its reply, so it is not used again.
		if l.withdraw(place) {
			return nil, notSent(ctx.Err())
		}
		return nil, ctx.Err()
	}
	reply, err := w.take()
	c.waiters.Put(w)
	return reply, err
}

// Start is Call for a caller that must not wait. The caller keeps request. Unless Start fails,
// done is called exactly once, on another goroutine, and reply is valid until it returns. If it is nil,
// [Client.Close] waits for the call, and reports its failure.
//
// Later replies on the connection wait for done, so it must be quick. It may use Start and Close,
// but not Call. The done of a call that has timed out does not wait for others.
// A panic in it is logged, and closes the connection if done was given a reply.
//
// Start's error matches [endpoint.ErrFull] if MaxCalls are waiting for a place already.
func (c *Client) Start(request []byte, done func(reply []byte, err error)) error {
	if done != nil {
		return c.start(request, done)
	}
	c.unattended.open.Add(1) // First, so that a Close which does not refuse the call waits for it.
	err := c.start(request, c.unattended.done)
	if err != nil {
		c.unattended.remove()
	}
	return err
}

func (c *Client) start(request []byte, done func([]byte, error)) error {
	if c.closed.Load() {
		return notSent(errClosed)
	}
	_, err := c.pick().submit(request, done, false)
	return err
}

// pick returns the link with the fewest calls, and takes equal ones in turn. It passes over those
// that are down unless all are.
func (c *Client) pick() *link {
	n := uint32(len(c.links))
	if n == 1 {
		return c.links[0]
	}
	first := c.turn.Add(1) % n
	best, least := c.links[first], int64(math.MaxInt64)
	for i := uint32(0); i < n && least > 0; i++ {
		l := c.links[(first+i)%n]
		if load := l.load.Load(); load < least && l.session() != nil {
			best, least = l, load
		}
	}
	return best
}

// A waiter passes one call's outcome to the goroutine that waits for it.
type waiter struct {
	done  func([]byte, error)
	ready chan struct{}
	reply []byte
	err   error
}

func newWaiter() *waiter {
	w := &waiter{ready: make(chan struct{}, 1)}
	w.done = func(reply []byte, err error) {
		w.reply, w.err = bytes.Clone(reply), err
		w.ready <- struct{}{}
	}
	return w
}

// wait reports whether the outcome came before cancel, which may be nil.
func (w *waiter) wait(cancel <-chan struct{}) bool {
	if cancel == nil {
		<-w.ready
		return true
	}
	select {
	case <-w.ready:
		return true
	case <-cancel:
	}
	select {
	case <-w.ready:
		return true
	default:
		return false
	}
}

func (w *waiter) take() (reply []byte, err error) {
	reply, err, w.reply, w.err = w.reply, w.err, nil, nil
	return reply, err
}
