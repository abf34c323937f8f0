package client

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// This file is how a session writes, always under the link's lock. So a write never waits. Nor is it ever
// refused for lack of room: a message with a body waits in the line until there is some, and the rest are few.

const (
	// headStart is how many requests of a burst leave without waiting for the rest. Otherwise the
	// client and the server take turns, and each is idle while the other works. Peers both have work.
	headStart = 64
	// allowance is how many bytes are written before the connection is asked again whether it has room.
	allowance = 16 << 10
	// retryPause is how long OnWritable has to come by itself.
	retryPause = 10 * time.Millisecond
	// header is the room that a message gets for its kind and ID.
	header = 32
)

// takes reports whether c may be sent on s, which may be nil. Once the other end has said stop, that is
// so only while it is sure to wait for c, because it has a call of its own in flight.
func (s *session) takes(c *call) bool {
	switch {
	case s == nil || s.alive.Err() != nil:
		return false
	case c.class == answer:
		return true
	case c.class == login:
		return s.over.Err() == nil
	}
	return s.open.Load() && (!s.heardStop || c.handler != nil && s.served().calls > 0)
}

func (s *session) holdsCalls() bool { return s.cfg.Coalesce && s.calls.awaited.calls > 0 }

func (s *session) hasPlace(class class) bool { return s.cfg.fits(s.calls.load(), class) }

// hasRoom reports whether c can be sent now. If not, a reply or OnWritable is to come.
func (s *session) hasRoom(c *call) bool {
	return (c.kind != KindCall || s.hasPlace(c.class)) && s.outputTakes(len(c.body))
}

func (s *session) outputTakes(size int) bool {
	switch {
	case s.unasked+size <= allowance:
	case kit.HasRoom(s.conn, size):
		s.unasked = 0
	default:
		s.retryLater()
		return false
	}
	return true
}

// retryLater stands in for an OnWritable that is behind a callback, which may be waiting for the sender.
func (s *session) retryLater() {
	if !s.retrying.Swap(true) {
		time.AfterFunc(retryPause, func() {
			_ = s.conn.Flush(s.alive) // Nothing is sent on a connection that has failed.
			s.retrying.Store(false)
			_ = s.OnWritable(s.conn)
		})
	}
}

// send writes a call, and puts it in the table if it is to get a reply.
func (s *session) send(c *call) error {
	if err := c.ctx.Err(); err != nil { // It may have been an earlier connection's.
		return notSent(err)
	}
	if h := c.handler; h != nil && h.session != s && h.session.link == s.link { // So may a handler that still runs.
		return notSent(errPeerClosed)
	}
	if c.class == answer {
		s.writeAnswer(c.kind, c.id, c.body)
		c.body = nil
		return nil
	}
	if c.kind == KindCall && s.cfg.frame != nil {
		c.id = s.calls.nextID(s.cfg.MaxCalls)
	}
	size, err := s.write(c.kind, c.id, c.body)
	c.body = nil
	c.size = size
	switch left := size >= 0; {
	case left && c.kind != KindCall:
	case err == nil:
		s.record(c)
	case left:
		s.record(standIn(c))
	case errors.Is(err, net.ErrClosed) && (!s.guarded || s.alive.Err() != nil): // A Middleware's error may be about another connection.
		s.open.Store(false)
		return lost(err) // It may have failed after the first bytes.
	default:
		return notSent(err)
	}
	return err
}

func (s *session) record(c *call) {
	if s.calls.awaited.calls == 0 {
		s.heard = s.now
		s.link.watch()
	}
	c.since = s.now
	s.calls.put(c)
	s.sent++
	if s.sent%headStart == 0 && !s.cfg.Coalesce && s.cfg.peer == nil {
		_ = s.conn.Flush(s.cfg.ended) // It only starts the sending, and OnClose tells of a failure.
	}
}

// write returns the message's size, or -1 if it has not left. Only a Middleware gives an error for one that has.
func (s *session) write(kind Kind, id uint32, msg []byte) (size int, err error) {
	returned := false
	defer func() {
		if !returned { // The message may have left, and no call would take its reply.
			err = s.conn.ReportPanic(recover())
			s.end(endpoint.ReasonPanic, err)
		}
	}()
	if s.cfg.frame != nil {
		s.scratch.ForceGrow(s.conn, header+len(msg))
		defer s.scratch.Reset(s.conn)
		msg = s.cfg.frame(s.scratch.B, kind, id, msg)
	}
	left := false
	switch {
	case msg == nil && s.cfg.peer != nil:
		err = fmt.Errorf("the Format has no Kind %q", kind)
	case s.guarded:
		left, err = s.sendGuarded(msg)
	default:
		err = kit.ForceSend(s.conn, msg)
		left = err == nil
	}
	returned = true
	if !left {
		return -1, err
	}
	s.unasked += len(msg) + 1
	return len(msg), err
}

// tell sends a Peer's message that has no body, if the Format has it.
func (s *session) tell(kind Kind, id uint32) {
	if s.cfg.peer != nil {
		_, _ = s.write(kind, id, nil) // A connection that fails says so itself.
	}
}

// writeAnswer sends a failure in place of an answer that the Format or the codec refuses. If that is
// refused too, only the end of the connection can tell the caller.
func (s *session) writeAnswer(kind Kind, id uint32, body []byte) {
	size, err := s.write(kind, id, body)
	if size < 0 && kind == KindReply {
		body = []byte(err.Error())
	}
	if size < 0 && kind != KindFailure {
		size, err = s.write(KindFailure, id, body)
	}
	if size < 0 { // The codec may have refused a line end, or the length.
		size, err = s.write(KindFailure, id, fmt.Appendf(nil, "%.40q", body))
	}
	if size < 0 && s.alive.Err() == nil {
		s.end(endpoint.ReasonHandler, fmt.Errorf("client: cannot send the failure %q: %w", body, err))
	}
}
