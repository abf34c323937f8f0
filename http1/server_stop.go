package http1

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// This file stops a Server.

// Shutdown starts the functions given to RegisterOnShutdown, and drains the connections as [reactor.Reactor.Shutdown]
// does. If ctx ends first it returns ctx's error, and as in net/http the requests go on until they end or Close is called.
// If there are none, it returns nil. Called from a handler, it begins the shutdown, and returns an error instead of
// waiting for itself.
func (s *Server) Shutdown(ctx context.Context) error {
	reactors, _ := s.stop()
	drained := s.drain(reactors)
	atOnce, cancel := context.WithCancel(ctx)
	cancel()
	_ = s.Server.Shutdown(atOnce) // for RegisterOnShutdown; the waiting is done here
	if slices.ContainsFunc(reactors, (*reactor.Reactor).InCallback) {
		return errShutdownInHandler
	}
	select {
	case err := <-drained:
		return err
	case <-ctx.Done():
	}
	// Programs often pass the context whose end has told them to stop, and net/http then fails only if it has to wait.
	if s.hasWork(reactors) {
		return ctx.Err()
	}
	return nil
}

// Close closes the listeners and the idle connections, and aborts the others.
func (s *Server) Close() error {
	reactors, _ := s.stop()
	s.end()
	closeIdle(s.openSessions())
	for _, r := range reactors {
		_ = r.Close() // As in net/http, it is no error that Close cuts a response.
	}
	for _, session := range s.openSessions() {
		if session.hooks.borrowed && session.hooks.current() != http.StateHijacked {
			session.conn.Abort(nil)
		}
	}
	return nil
}

// SetKeepAlivesEnabled with false closes the idle connections, and makes each response its connection's last.
func (s *Server) SetKeepAlivesEnabled(on bool) {
	s.noKeepAlives.Store(!on)
	if on {
		return
	}
	for _, session := range s.openSessions() {
		_ = session.conn.Do(session.endKeepAlive) // If it is closing, there is nothing to do.
	}
}

// innerStops follows Shutdown or Close on the http.Server, which begin alike. That looks at its connections as soon as
// this returns, so an idle server must have ended by then.
func (s *Server) innerStops() {
	reactors, first := s.stop()
	if !first {
		return
	}
	if !s.isBusy() {
		// A client of HTTP/2 is owed a GOAWAY, and net/http waits for that too.
		closeIdle(slices.DeleteFunc(s.openSessions(), func(session *session) bool { return session.hooks.multiplexed.Load() }))
	}
	s.drain(reactors)
	// net/http does not wait for a client to close its side, as the reactors do.
	if s.isQuiet(reactors) {
		s.end()
	} else {
		go s.endWhenQuiet(reactors)
	}
}

// stop ends serving, and reports whether this call was the first to.
func (s *Server) stop() (reactors []*reactor.Reactor, first bool) {
	s.announced.Store(true)
	s.mu.Lock()
	if first = !isClosed(s.stopping); first {
		close(s.stopping)
	}
	reactors = slices.Clone(s.finishing)
	if s.reactor != nil {
		reactors = append(reactors, s.reactor)
	}
	listeners := s.listeners
	s.mu.Unlock()
	for _, closeListener := range listeners {
		closeListener()
	}
	return reactors, first
}

// drain lets every connection finish, and then gives the result.
func (s *Server) drain(reactors []*reactor.Reactor) <-chan error {
	for _, session := range s.openSessions() {
		if session.hooks.borrowed {
			_ = session.conn.Do(session.drain) // If it is closing, there is nothing to do.
		}
	}
	drained := make(chan error, 1)
	go func() {
		var err error
		for _, r := range slices.Backward(reactors) {
			err = errors.Join(err, r.Shutdown(context.Background()))
		}
		s.endWhenQuiet(nil) // for the connections that are not on those
		drained <- err
	}()
	return drained
}

// drain does what the shutdown of the connection's reactor would.
func (s *session) drain() error {
	if s.h2 != nil {
		return s.h2.OnDrain(s.conn)
	}
	return s.OnDrain(s.conn)
}

// endWhenQuiet polls, as net/http does, so that requests pay nothing for it.
func (s *Server) endWhenQuiet(reactors []*reactor.Reactor) {
	for pause := time.Millisecond; s.ended.Err() == nil && !s.isQuiet(reactors); pause = min(2*pause, 50*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-s.ended.Done():
		}
	}
	s.end()
}

// isQuiet reports whether no request is running, and none can come on a connection that has opened.
func (s *Server) isQuiet(reactors []*reactor.Reactor) bool {
	return !s.isBusy() && !slices.ContainsFunc(s.openSessions(), (*session).isIdle) && !s.hasWork(reactors)
}

// hasWork reports whether a request or a response would be cut if the program ended now.
func (s *Server) hasWork(reactors []*reactor.Reactor) bool {
	return s.isBusy() || slices.ContainsFunc(reactors, func(r *reactor.Reactor) bool {
		return slices.ContainsFunc(r.Conns(), func(c endpoint.ConnInfo) bool { return c.Pending > 0 })
	})
}

// openSessions leaves out those that have begun to close.
func (s *Server) openSessions() []*session {
	s.mu.Lock()
	sessions := slices.Collect(maps.Keys(s.sessions))
	s.mu.Unlock()
	return slices.DeleteFunc(sessions, func(session *session) bool { return session.conn.Context().Err() != nil })
}

func (s *session) isIdle() bool { return s.hooks.current() == http.StateIdle }

// closeIdle takes the idle connections away from their reactor, and closes them. An abort would reset them, and so
// destroy what the kernel has yet to deliver of a finished response.
func closeIdle(sessions []*session) {
	sessions = slices.DeleteFunc(sessions, func(session *session) bool {
		return !session.isIdle() || session.conn.Pending() > 0 || session.conn.Do(session.closeSocket) != nil
	})
	// The wait has a limit, because a request may have come first.
	patience, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, session := range sessions {
		select {
		case <-session.conn.Context().Done():
		case <-patience.Done():
		}
	}
}
