package host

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

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// Shutdown stops serving, and waits for the requests or for ctx.
func (s *Server) Shutdown(ctx context.Context) error {
	reactors, _ := s.stop()
	_ = s.Server.Shutdown(endedContext()) // for RegisterOnShutdown; the waiting is done here
	go func() {
		for _, r := range reactors {
			_ = r.Drain(context.Background()) // A caller that still waits has the same error.
		}
		s.endWhenQuiet(nil) // for the connections that are not on those
	}()
	var err error
	for _, r := range reactors {
		err = errors.Join(err, r.Drain(ctx))
	}
	if err == nil {
		select {
		case <-s.ended.Done():
			return nil
		case <-ctx.Done():
		}
	}
	switch {
	case ctx.Err() == nil:
		return err
	case s.hasWork(reactors):
		return ctx.Err()
	}
	// Programs often pass the context whose end has told them to stop, and net/http then fails only if it has to wait.
	return nil
}

// Close stops serving, and cuts the requests.
func (s *Server) Close() error {
	s.end()
	for _, h := range s.openConns() {
		if c := h.conn.Load(); h.isIdle() && c.Pending() == 0 {
			_ = c.Close() // A reset would destroy what the kernel has yet to deliver of a finished response.
		} else if h.borrowed {
			c.Abort(nil)
		}
	}
	reactors, _ := s.stop()
	for _, r := range reactors {
		_ = r.Close() // As in net/http, it is no error that Close cuts a response.
	}
	return nil
}

// innerStops follows Shutdown or Close on the http.Server, which begin alike. That looks at its connections as soon as
// this returns, so an idle server must have ended by then.
func (s *Server) innerStops() {
	reactors, first := s.stop()
	if !first {
		return
	}
	if !s.isBusy() {
		s.awaitIdleConns()
	}
	// net/http does not wait for a client to close its side, as the reactors do.
	if s.isQuiet(reactors) {
		s.end()
	} else {
		go s.endWhenQuiet(reactors)
	}
}

// stop frees the ports, and begins the drain unless Close has called it. It reports whether this call was the first to.
func (s *Server) stop() (reactors []*reactor.Reactor, first bool) {
	s.announced.Store(true)
	s.mu.Lock()
	first = !isClosed(s.stopping)
	if first {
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
	if s.ended.Err() != nil {
		return reactors, first
	}
	for _, r := range reactors {
		_ = r.Drain(endedContext())
	}
	for _, h := range s.openConns() {
		h.drain()
	}
	return reactors, first
}

// awaitIdleConns waits for the drain to close those that it closes at once. A client of HTTP/2 has a say in that, and
// net/http's Close would not wait for it.
func (s *Server) awaitIdleConns() {
	patience, cancel := context.WithTimeout(context.Background(), time.Second) // A request may have come first.
	defer cancel()
	for _, h := range s.openConns() {
		if h.isIdle() && !h.isShared() {
			select {
			case <-h.conn.Load().Context().Done():
			case <-patience.Done():
			}
		}
	}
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
	return !s.isBusy() && !slices.ContainsFunc(s.openConns(), (*conn).isIdle) && !s.hasWork(reactors)
}

// hasWork reports whether a request or a response would be cut if the program ended now.
func (s *Server) hasWork(reactors []*reactor.Reactor) bool {
	return s.isBusy() || slices.ContainsFunc(reactors, func(r *reactor.Reactor) bool {
		return slices.ContainsFunc(r.Conns(), func(c endpoint.ConnInfo) bool { return c.Pending > 0 })
	})
}

// openConns returns those that a reactor has, and that have not begun to close.
func (s *Server) openConns() []*conn {
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	return slices.DeleteFunc(conns, func(h *conn) bool {
		c := h.conn.Load()
		return c == nil || c.Context().Err() != nil
	})
}

func (h *conn) isIdle() bool { return h.current() == http.StateIdle }
