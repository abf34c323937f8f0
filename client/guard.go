package client

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// Replies reach the right calls only if each call writes one request and each message is handled once. This
// file holds a connection's Middleware to that.

var (
	errDropped       = errors.New("a Middleware dropped the request")
	errExtraWrite    = errors.New("client: a Middleware may pass on each request once, and write nothing else")
	errReplyDropped  = errors.New("a Middleware dropped a message that may have been a reply: use OnPush for those that are not")
	errReplyRepeated = errors.New("a Middleware passed on a message twice")
)

// A ticket lets one event through. It is atomic because a Middleware may use other goroutines.
type ticket struct{ atomic.Int32 }

// Each use takes a ticket one further, once it has been issued.
const (
	unissued int32 = iota
	issued
	used
)

// isOverused uses the ticket. A message that finds none was on its way when the guard was set up.
func (t *ticket) isOverused() bool { return t.Load() != unissued && t.Add(1) > used }

// sendGuarded reports whether the message has left. If it has, an error is still the call's outcome,
// since the reply may be to something else that the Middleware wrote.
func (s *session) sendGuarded(msg []byte) (left bool, err error) {
	s.link.guardedSends.Add(1)
	defer s.link.guardedSends.Add(1)
	s.request.Store(issued)
	err = kit.ForceSend(s.conn, msg)
	switch state := s.request.Swap(unissued); {
	case err == nil && s.cfg.peer != nil: // Its messages say what they are, so none has to be counted.
		return true, nil
	case err == nil && state == issued:
		return false, errDropped
	case err == nil && state > used:
		return true, errExtraWrite
	default:
		return state > issued, err
	}
}

// guard is the Middleware nearest to the wire, on a connection that has others.
func (s *session) guard(_ *endpoint.Conn, e endpoint.Event) error {
	if e.Kind == endpoint.EventSend || e.Kind == endpoint.EventWrite {
		return s.passWrite(e)
	}
	if e.Kind == endpoint.EventGo {
		return e.Next()
	}
	s.link.callbacks.Add(1)
	defer s.link.callbacks.Add(-1)
	if e.Kind != endpoint.EventMessage {
		return e.Next()
	}
	s.message.Store(issued)
	err := e.Next()
	if dropped := s.message.CompareAndSwap(issued, used); dropped && err == nil && s.cfg.frame == nil && s.awaitsReply() {
		s.fail(endpoint.ReasonHandler, fmt.Errorf("%w: %.64q", errReplyDropped, e.Msg))
	}
	return err
}

func (s *session) passWrite(e endpoint.Event) error {
	if !s.request.CompareAndSwap(issued, used) && s.cfg.peer == nil {
		s.request.CompareAndSwap(used, used+1)
		return errExtraWrite
	}
	err := e.Next()
	if err != nil { // Nothing was written, so the Middleware may try something else.
		s.request.CompareAndSwap(used, issued)
	}
	return err
}

func (s *session) awaitsReply() bool {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.calls.awaited.calls > 0
}
