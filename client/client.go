// Package client makes calls over a connection, in a protocol of requests and replies. Many callers
// share it, and their requests leave together.
//
// A [Client] calls a server. Replies are matched to calls by their order, as in Redis, or by an ID if
// the [Config] says how. [Client.Call] waits for its reply, and [Client.Start] needs no goroutine.
//
// A [Peer] is a Client that the other end can call too. Make one with [DialPeer] or [AcceptPeers].
//
// A lost connection fails the calls in flight on it with the cause, and is dialed again, with
// pauses that grow to a second. Nothing is ever sent twice, since only the caller knows whether that
// is safe. A call that is made while there is no connection waits for the next attempt, and fails if
// that does.
package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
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
	errClosed    = fmt.Errorf("client: closed: %w", net.ErrClosed)
	errShutdown  = fmt.Errorf("client: the reactor has shut down: %w", net.ErrClosed)
	errPeerStops = notSent(errors.New("the peer is shutting down"))
	errFull      = notSent(endpoint.ErrFull)
)

func notSent(why error) error { return fmt.Errorf("%w: %w", ErrNotSent, why) }

// Client is the connections to one server. Any goroutine may call any method.
type Client struct {
	// Fixed.
	links []*link
	stop  context.CancelFunc // ends the dialing

	closed     atomic.Bool
	turn       atomic.Uint32 // spreads the calls over the links
	unattended unattended
}

// New starts to connect to a "tcp", "tcp4", "tcp6" or "unix" address, and does not wait for that.
// It fails only for a bad Config. The Client keeps dialing until Close, or until the Reactor stops.
func New(r *reactor.Reactor, network, addr string, cfg Config) (*Client, error) {
	set, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	return set.keepUp(r, dialer(r, network, addr)).Client, nil
}

func (set *settings) newPeer(stop context.CancelFunc) *Peer {
	p := &Peer{&Client{stop: stop}}
	p.unattended.progress = make(chan struct{}, 1)
	for range set.Conns {
		p.links = append(p.links, &link{cfg: set, peer: p, ended: make(chan struct{})})
	}
	return p
}

// Call sends a request and returns its reply, which is the caller's to keep. If MaxCalls are in
// flight, it first waits for a place, in order of arrival.
//
// If ctx ends first, Call returns its error. A request that was still waiting is then never sent.
// One that had left keeps its place until the reply comes, which is dropped. A [Peer] tells
// the other end, whose handler's context then ends.
//
// The Client's own callbacks, such as done, OnPush, Login and OnDown, would wait for themselves, so
// there Call fails at once.
func (c *Client) Call(ctx context.Context, request []byte) ([]byte, error) {
	if c.closed.Load() {
		return nil, notSent(errClosed)
	}
	l := c.pick()
	if c.wouldWaitForItself(l) {
		return nil, notSent(errOwnCallback)
	}
	call := l.cfg.newCall(ctx, outerCall, KindCall, request)
	if pending, err := l.submit(call); !pending {
		return nil, err
	}
	if ctx.Done() != nil {
		return l.await(call)
	}
	<-call.ready // Here, since each frame beneath a goroutine's wait costs a mispredicted return.
	return l.cfg.recycle(call)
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
	err := c.start(request, c.unattended.note)
	if err != nil {
		c.unattended.note(nil, nil)
	}
	return err
}

func (c *Client) start(request []byte, done func([]byte, error)) error {
	if c.closed.Load() {
		return notSent(errClosed)
	}
	l := c.pick()
	started := l.cfg.newCall(context.Background(), outerCall, KindCall, request)
	started.done = done
	_, err := l.submit(started)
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
		if load := l.load.Load(); load < least && l.isUp() {
			best, least = l, load
		}
	}
	return best
}
