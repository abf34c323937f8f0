package client

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
)

var (
	errDropped       = errors.New("a Middleware dropped the request")
	errExtraWrite    = errors.New("client: a Middleware may pass on each request once, and write nothing else")
	errSendPanicked  = fmt.Errorf("a Middleware did not return from a request: %w", endpoint.ErrPanic)
	errReplyDropped  = errors.New("a Middleware dropped a message that may have been a reply: use OnPush for those that are not")
	errReplyRepeated = errors.New("a Middleware passed on a message twice")
)

// A guard is the Middleware nearest to the wire, on a connection that has others. Replies reach the
// right calls only if each call writes one request and each message is handled once, so it sees to that.
type guard struct {
	request, message ticket
}

// A ticket lets one event through. It is atomic because a Middleware may use other goroutines.
type ticket struct{ state atomic.Int32 }

const (
	unissued int32 = iota
	issued
	used
	overused
)

func (t *ticket) issue() { t.state.Store(issued) }

// use reports whether the event may pass.
func (t *ticket) use() bool {
	if t.state.CompareAndSwap(issued, used) {
		return true
	}
	t.state.CompareAndSwap(used, overused)
	return false
}

// send reports whether the request has left. If it has, an error is still the call's outcome,
// since the reply may be to something else that the Middleware wrote.
func (g *guard) send(c *endpoint.Conn, request []byte) (left bool, err error) {
	g.request.issue()
	err = c.TrySend(request)
	switch state := g.request.state.Swap(unissued); {
	case err != nil:
		return state != issued, err
	case state == issued:
		return false, errDropped
	case state == overused:
		return true, errExtraWrite
	}
	return true, nil
}

func (g *guard) passWrite(e endpoint.Event) error {
	if !g.request.use() {
		return errExtraWrite
	}
	err := e.Next()
	if err != nil { // Nothing was written, so the Middleware may try something else.
		g.request.state.CompareAndSwap(used, issued)
	}
	return err
}

// intercept is the guard as a Middleware.
func (s *session) intercept(_ *endpoint.Conn, e endpoint.Event) error {
	switch writes := e.Kind == endpoint.EventSend || e.Kind == endpoint.EventWrite; {
	case writes && s.duplex == nil:
		return s.guard.passWrite(e)
	case writes || e.Kind == endpoint.EventGo: // A Peer's messages say what they are, so none is counted.
		return e.Next()
	}
	s.link.callbacks.Add(1)
	defer s.link.callbacks.Add(-1)
	if e.Kind != endpoint.EventMessage || s.duplex != nil {
		return e.Next()
	}
	s.guard.message.issue()
	err := e.Next()
	if dropped := s.guard.message.use(); dropped && err == nil && s.awaitsReplyInOrder() {
		s.end(endpoint.ReasonHandler, fmt.Errorf("%w: %.64q", errReplyDropped, e.Msg))
	}
	return err
}

// admit reports whether a message that has reached the handler may be handled. One that has not
// passed the guard at all was on its way when that was set up.
func (g *guard) admit() bool { return g.message.state.Load() == unissued || g.message.use() }

func (s *session) awaitsReplyInOrder() bool {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.calls.inOrder.Len() > 0
}
