package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

const (
	// The pause between attempts to connect doubles from the first to the longest. Up to half of it is
	// left out at random, so that a server's clients do not all come back at once.
	firstBackoff, maxBackoff = 20 * time.Millisecond, time.Second
	// maxRefusal is the most messages with which a server is taken to turn a connection away.
	maxRefusal = 16
)

// keepUp dials the link again and again. It sleeps while the connection is up.
func (l *link) keepUp(ctx context.Context, network, addr string) {
	l.dialer.Store(kit.Goroutine())
	defer close(l.ended)
	defer l.failWaiting(nil)
	for backoff := firstBackoff; ctx.Err() == nil; backoff = min(2*backoff, maxBackoff) {
		s, cause := l.connect(ctx, network, addr)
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
		if !l.noteDown(cause) {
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

// noteDown reports whether the link is to be dialed again.
func (l *link) noteDown(cause error) (again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.downFor = cause
	return l.refusal == nil
}

// connect returns a session that takes calls.
func (l *link) connect(ctx context.Context, network, addr string) (s *session, err error) {
	if l.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.cfg.Timeout)
		defer cancel()
	}
	// Unless a login needs its replies, a Peer is not read until it can answer the first notices.
	paused := l.cfg.peer != nil && l.cfg.Login == nil
	opened := make(chan *session, 1)
	_, err = l.reactor.Dial(ctx, network, addr, l.cfg.protocol(func(c *endpoint.Conn) (endpoint.Handler, error) {
		if paused {
			c.PauseReading()
		}
		s, err := l.newSession(c)
		opened <- s
		return s.handler, err
	}))
	switch {
	case errors.Unwrap(err) == net.ErrClosed && len(opened) == 0: //nolint:errorlint // a failed connection adds its cause
		l.refuse(errShutdown) // The Reactor has stopped, so no later attempt can work.
		return nil, err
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
