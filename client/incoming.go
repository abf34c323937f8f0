package client

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint/kit"
)

// This file answers the other end's calls.
//
// Each end keeps its own calls within the limits, so the other has no need to stop reading. A peer that
// sends more is not read meanwhile, unless a reply is awaited from it. Then its excess is refused.
// No handler starts while answers wait for room, which bounds a peer that does not read.

var errNotReading = errors.New("client: the peer keeps making calls that are refused, and does not read")

// incoming is a Peer's part of a session.
type incoming struct {
	serving      queue            // the calls whose handlers have not returned
	answers      queue            // those that wait for room, as part of the link's line
	spare        queue            // those that have been answered, to be used again
	contexts     []handlerContext // not yet given out
	refused      int              // how many calls since the output last had room
	place        kit.Cond         // where the call that has stopped the reading waits
	room         kit.Cond         // where handlers wait to start
	backedUp     atomic.Bool      // answers wait for room. It is read without the lock.
	needsInput   bool             // as the connection has been told
	heardStop    bool
	heardGoodbye bool
	lastWords    *time.Timer // ends the wait for that
	heartbeat    *time.Timer
}

// served is the calls that have not been answered. From here to cancel, all need the lock.
func (s *session) served() load { return s.serving.plus(s.answers.load) }

func (s *session) stopsReading() bool {
	return s.calls.awaited.calls == 0 && !s.cfg.fits(s.served(), nestedCall)
}

// settleIncoming wakes whoever may go on, and keeps the replies that handlers need being read.
func (s *session) settleIncoming() {
	if s.place.Waiting() && !s.stopsReading() {
		s.place.Wake()
	}
	if backedUp := s.answers.calls > 0; backedUp != s.backedUp.Load() {
		s.backedUp.Store(backedUp)
		s.room.Wake()
	}
	if needed := s.calls.nested > 0; needed != s.needsInput {
		s.needsInput = needed
		kit.NeedInput(s.conn, needed)
	}
}

// startHandler starts a call's handler, or refuses the call.
func (s *session) startHandler(id uint32, request []byte, size int) error {
	switch {
	case s.cfg.peer.OnCall == nil:
		s.refuse(id, "it has no OnCall")
	case !s.cfg.fits(s.served(), nestedCall):
		s.refuse(id, "it has too many calls in flight: give both ends the same MaxCalls and OutputLimit")
	case s.draining && s.heardGoodbye && s.calls.awaited.calls == 0: // It serves no call of ours.
		s.refuse(id, "it is shutting down")
	default:
		c := s.spare.last
		if c == nil {
			c = s.cfg.newCall(s.alive, answer, KindReply, nil)
		} else {
			c.leave()
		}
		c.kind = KindReply
		c.body = request
		c.id = id
		c.size = size
		c.handler = s.newHandlerContext()
		s.serving.push(c)
		return s.conn.Go(c.run)
	}
	return nil
}

// refuse cannot wait for room, since that would stop the reading.
func (s *session) refuse(id uint32, why string) {
	s.refused++
	if s.outputTakes(len(why)) {
		s.refused = 0
	}
	if s.refused > s.cfg.MaxCalls {
		s.conn.Abort(errNotReading)
		return
	}
	s.writeAnswer(KindRefusal, id, []byte(why))
}

// cancel ends the context of the call with this ID, unless that has been answered. It is rare, so it searches.
func (s *session) cancel(id uint32) {
	for c := s.serving.first; c != nil; c = c.next {
		if c.id == id {
			c.handler.end()
		}
	}
}

// admit takes a call. Only one too many stops the reading, since a peer that has just filled the limits may
// still cancel or notify. That one does not wait in the callback, which would keep OnWritable from coming.
func (s *session) admit(id uint32, request []byte, size int) error {
	s.link.mu.Lock()
	defer s.link.unlock()
	if !s.stopsReading() {
		return s.startHandler(id, request, size)
	}
	s.conn.PauseReading()
	return s.conn.Go(func() error {
		defer s.conn.ResumeReading()
		s.link.mu.Lock()
		defer s.link.unlock()
		for s.stopsReading() {
			if err := s.place.Wait(s.conn, &s.link.mu, time.Time{}); err != nil {
				return err
			}
		}
		return s.startHandler(id, request, size)
	})
}

// serve runs a call's handler, and makes the call its answer.
func (c *call) serve() error {
	s := c.handler.session
	if s.backedUp.Load() {
		s.awaitRoom()
	}
	reply, err := s.cfg.peer.OnCall(c.handler, s.link.peer, c.body)
	c.handler.end()
	c.body = reply
	if err != nil {
		c.kind = KindFailure
		c.body = []byte(err.Error())
	}
	_, _ = s.link.do(c) // It fails only with its connection.
	return nil
}

// awaitRoom also ends with the connection, which the handler's context then tells.
func (s *session) awaitRoom() {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	for s.backedUp.Load() && s.alive.Err() == nil {
		_ = s.room.Wait(s.conn, &s.link.mu, time.Time{})
	}
}
