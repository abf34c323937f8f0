package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/reactor"
)

// The pause between attempts to connect doubles from the first to the longest. Up to half of it is
// left out at random, so that a server's clients do not all come back at once.
const firstBackoff, maxBackoff = 20 * time.Millisecond, time.Second

// A keeper dials one link, again and again. Its goroutine sleeps while the connection is up.
type keeper struct {
	*link
	network, addr string
}

func (c *Client) keepUp(r *reactor.Reactor, network, addr string) {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	for _, l := range c.links {
		l.reactor = r
		go keeper{l, network, addr}.run(ctx)
	}
}

func (k keeper) run(ctx context.Context) {
	k.keeper.Store(kit.Goroutine())
	defer close(k.ended)
	defer k.failWaiting(nil)
	for backoff := firstBackoff; ctx.Err() == nil; backoff *= 2 {
		healthy, cause := k.serve(ctx)
		if !k.noteDown(cause) {
			return
		}
		if k.cfg.OnDown != nil {
			k.cfg.OnDown(cause)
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

// noteDown reports whether the link is to be dialed again.
func (k keeper) noteDown(cause error) (again bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.downFor = cause
	return k.refusal == nil
}

// serve makes one connection, and returns why it failed or ended. It was healthy if it served
// calls or lasted for a while, which a server that accepts only to close again does not manage.
func (k keeper) serve(ctx context.Context) (healthy bool, cause error) {
	s, err := k.connect(ctx)
	if err != nil {
		k.failWaiting(err)
		return false, err
	}
	defer context.AfterFunc(ctx, s.close)()
	if err = s.logIn(); err == nil {
		err = s.takeCalls()
	}
	if err != nil {
		s.end(endpoint.ReasonHandler, err)
		k.failWaiting(err)
		return false, err
	}
	began := time.Now()
	k.sendWaiting()
	if s.duplex != nil {
		s.conn.ResumeReading()
	}
	<-s.over.Done()
	served, cause := s.failCalls()
	return served || time.Since(began) >= maxBackoff, cause
}

func (k keeper) connect(ctx context.Context) (*session, error) {
	if k.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, k.cfg.Timeout)
		defer cancel()
	}
	var s *session
	_, err := k.reactor.Dial(ctx, k.network, k.addr, k.cfg.protocol(func(c *endpoint.Conn) (endpoint.Handler, error) {
		s = newSession(k.link, c)
		if s.duplex != nil && k.cfg.Login == nil {
			c.PauseReading() // Until it takes calls, or else the first notices could not be answered.
		}
		return s.open()
	}))
	switch {
	case errors.Unwrap(err) == net.ErrClosed && s == nil: //nolint:errorlint // a failed connection adds its cause
		k.refuse(errShutdown) // The Reactor has stopped, so no later attempt can work.
		return nil, err
	case err != nil:
		return nil, err
	case s == nil:
		return nil, errors.New("client: a Middleware closed the connection before it opened")
	}
	return s, s.takeOver()
}
