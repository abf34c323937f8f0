package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// This file is the callbacks of a Peer's connection, its heartbeats, and its drain.
//
// The end that shuts down says stop. The other says goodbye, which follows its last ordinary call. All its
// later calls serve one that is in flight, so when none is left either way, the first end may close.

const (
	heartbeats = 4 // within SilenceTimeout
	// goodbyePatience is how long a drain that has no calls in flight waits for the other end's goodbye.
	goodbyePatience = 2 * time.Second
)

var errPeerClosed = fmt.Errorf("the peer closed the connection: %w", io.ErrUnexpectedEOF)

// duplex is a session as the handler of a connection on which both ends may call.
type duplex struct{ *session }

func (d duplex) OnMessage(_ *endpoint.Conn, msg []byte) error {
	cfg := d.cfg.peer
	kind, id, body, err := cfg.Format.Cut(msg)
	found := true
	switch {
	case err != nil:
	case kind == KindCall:
		return d.admit(id, body, len(msg))
	case kind == KindReply:
		found = d.deliver(id, body, nil)
	case kind == KindFailure:
		found = d.deliver(id, nil, PeerError(body))
	case kind == KindRefusal:
		found = d.deliver(id, nil, notSent(fmt.Errorf("the peer refused it: %s", body)))
	case kind == KindNotice && cfg.OnNotice != nil:
		d.link.asCallback(func() { err = cfg.OnNotice(d.link.peer, body) })
		return err
	default:
		err = d.hear(kind, id)
	}
	if !found && d.over.Err() == nil { // Otherwise its call has failed, and the notices behind it still count.
		err = errors.New("it answers no call")
	}
	if err != nil {
		d.fail(endpoint.ReasonBadInput, fmt.Errorf("%w %.64q from the peer: %w", endpoint.ErrBadMessage, msg, err))
	}
	return nil
}

// hear acts on a message that has no body.
func (s *session) hear(kind Kind, id uint32) error {
	s.link.mu.Lock()
	defer s.link.unlock()
	switch kind {
	case KindCancel:
		s.cancel(id)
	case KindPing:
		s.showLife(KindPong)
	case KindPong:
	case KindStop:
		if !s.heardStop {
			s.tell(KindGoodbye, 0)
		}
		s.heardStop = true
	case KindGoodbye:
		s.heardGoodbye = true
	default:
		return errors.New("its kind is unknown, or it is a notice and there is no OnNotice")
	}
	return nil
}

// startHeartbeats needs the lock. Its timer is not the connection's, since a callback may be holding that up.
func (s *session) startHeartbeats() {
	silence := s.cfg.Protocol.SilenceTimeout
	if silence <= 0 {
		return
	}
	s.conn.SetSilenceTimeout(silence)
	s.heartbeat = time.AfterFunc(silence/heartbeats, func() {
		s.link.mu.Lock()
		defer s.link.unlock()
		if s.alive.Err() == nil {
			s.showLife(KindPing)
			s.heartbeat.Reset(silence / heartbeats)
		}
	})
	context.AfterFunc(s.alive, func() { s.heartbeat.Stop() })
}

// showLife leaves it to the pending output, if there is any. So heartbeats cannot pile up. It needs the lock.
func (s *session) showLife(kind Kind) {
	if s.conn.Pending() == 0 {
		s.tell(kind, 0)
	}
}

func (s *session) callOnUp() {
	defer func() {
		if value := recover(); value != nil {
			s.fail(endpoint.ReasonPanic, s.conn.ReportPanic(value))
		}
	}()
	err := s.cfg.peer.OnUp(s.over, s.link.peer)
	s.link.mu.Lock()
	defer s.link.unlock()
	// The end of the connection, or of the calls on it, is no failure of OnUp's.
	if err != nil && s.over.Err() == nil && !s.heardStop && !s.conn.ShuttingDown() {
		s.end(endpoint.ReasonHandler, err)
	}
}

// OnDrain stops the other end's calls. Ours go on until OnShutdown, since other connections' work may need them.
func (d duplex) OnDrain(*endpoint.Conn) error {
	d.link.mu.Lock()
	defer d.link.unlock()
	d.tell(KindStop, 0)
	d.heardGoodbye = d.heardGoodbye || !d.cfg.peer.has(KindStop) || !d.cfg.peer.has(KindGoodbye)
	return nil
}

// awaitsGoodbye is for a drain that has nothing else to wait for. It needs the lock.
func (s *session) awaitsGoodbye() bool {
	awaits := s.cfg.peer != nil && !s.heardGoodbye
	if awaits && s.lastWords == nil {
		s.lastWords = time.AfterFunc(goodbyePatience, func() { _ = s.hear(KindGoodbye, 0) })
	}
	return awaits
}

func (d duplex) OnSilence(*endpoint.Conn) error {
	d.fail(endpoint.ReasonIdle, endpoint.ErrSilenceTimeout)
	return nil
}

// OnInputEnd stands in for OnEOF and OnError while those wait for the handlers. A peer that has only
// finished sending still gets its answers. One that has gone answers the ping with a reset.
func (d duplex) OnInputEnd(c *endpoint.Conn) error {
	d.link.mu.Lock()
	defer d.link.unlock()
	select {
	case <-c.PeerDone():
		if d.served().calls > 0 {
			d.setOver(errPeerClosed)
			d.showLife(KindPing)
		}
	default:
	}
	return nil
}

func (d duplex) OnEOF(*endpoint.Conn) error {
	d.fail(endpoint.ReasonOrderly, errPeerClosed)
	return nil
}
