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

const (
	// The pause between attempts to connect doubles from the first to the longest. Up to half of it is
	// left out at random, so that a server's clients do not all come back at once.
	firstBackoff, maxBackoff = 20 * time.Millisecond, time.Second
	// maxRefusal is the most messages with which a server is taken to turn a connection away.
	maxRefusal = 16
)

type dialFunc func(context.Context, endpoint.Protocol) (*endpoint.Conn, error)

func dialer(r *reactor.Reactor, network, addr string) dialFunc {
	return func(ctx context.Context, p endpoint.Protocol) (*endpoint.Conn, error) {
		return r.Dial(ctx, network, addr, p)
	}
}

// keepUp returns a Peer whose links dial until it is closed.
func (set *settings) keepUp(r *reactor.Reactor, dial dialFunc) *Peer {
	set.reactor = r
	set.dial = dial
	ctx, stop := context.WithCancel(context.Background())
	p := set.newPeer(stop)
	for _, l := range p.links {
		go l.keepUp(ctx)
	}
	return p
}

// keepUp dials the link again and again. It sleeps while the connection is up.
func (l *link) keepUp(ctx context.Context) {
	l.dialer.Store(kit.Goroutine())
	defer close(l.ended)
	defer l.failWaiting(nil)
	for backoff := firstBackoff; ctx.Err() == nil; backoff = min(2*backoff, maxBackoff) {
		s, cause := l.connect(ctx)
		if cause != nil {
			l.failWaiting(cause)
		} else {
			began := time.Now()
			<-s.over.Done()
			cause = s.failCalls()
			if s.hasServed() || time.Since(began) >= maxBackoff {
				backoff = firstBackoff
			}
		}
		if !l.noteDown(cause, cause == errShutdown) { //nolint:errorlint // a Login's error may wrap another Client's
			return
		}
		if l.cfg.OnDown != nil {
			l.cfg.OnDown(cause)
		}
		select {
		case <-time.After(backoff - rand.N(backoff/2+1)):
		case <-ctx.Done():
		}
	}
}

// hasServed reports whether the server has answered calls. One that is full may send an error before it
// closes, which passes for the replies to the first.
func (s *session) hasServed() bool {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.replies > min(s.opening, maxRefusal)
}

// connect returns a session that takes calls.
func (l *link) connect(ctx context.Context) (s *session, err error) {
	if l.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.cfg.Timeout)
		defer cancel()
	}
	// Unless a login needs its replies, a Peer is not read until it can answer the first notices.
	paused := l.cfg.peer != nil && l.cfg.Login == nil
	opened := make(chan *session, 1)
	_, err = l.cfg.dial(ctx, l.cfg.protocol(func(c *endpoint.Conn) (endpoint.Handler, error) {
		if paused {
			c.PauseReading()
		}
		s, err := l.newSession(c)
		opened <- s
		return s.handler, err
	}))
	switch {
	case errors.Unwrap(err) == net.ErrClosed && len(opened) == 0: //nolint:errorlint // a failed connection adds its cause
		return nil, errShutdown // The Reactor has stopped, so no later attempt can work.
	case err != nil:
		return nil, err
	case len(opened) == 0:
		return nil, errors.New("client: a Middleware closed the connection before it opened")
	}
	s = <-opened
	if err = s.start(l.cfg.Login); err != nil {
		s.fail(endpoint.ReasonHandler, err)
		_ = s.failCalls()
	} else if paused {
		s.conn.ResumeReading()
	}
	return s, err
}

// start takes a connection from its Open to its first calls.
func (s *session) start(logIn func(call func([]byte) ([]byte, error)) error) error {
	if err := s.takeOver(); err != nil {
		return err
	}
	if logIn != nil {
		if err := logIn(s.callToLogIn); err != nil {
			return err
		}
	}
	return s.takeCalls()
}

func (s *session) callToLogIn(request []byte) ([]byte, error) {
	if kit.InCallback(s.conn) {
		return nil, notSent(errOwnCallback)
	}
	s.wrapCodec()
	reply, err := s.link.do(s.cfg.newCall(s.over, login, KindCall, request))
	if err != nil && s.over.Err() != nil {
		return nil, lost(s.failCalls())
	}
	return reply, err
}
