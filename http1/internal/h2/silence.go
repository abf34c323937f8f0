package h2

import (
	"math"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// This file tells a client that has paused from one that has gone.

const healthPing = "anybody?"

// startProbing comes before a stream waits to send. A shut window is how a client pauses a stream, and it may do so for
// as long as it likes. So WriteTimeout bounds only its silence: half before a ping, and half for the answer.
// A server that pings anyway needs no more.
func (c *Conn) startProbing() {
	if !c.probing && c.srv.PingAfter <= 0 && c.srv.WriteTimeout > 0 {
		c.probing = true
		c.conn.SetSilenceTimeout(max(c.srv.WriteTimeout/2, 1))
	}
}

// OnSilence asks whether the client is still there, and gives up on it if it has asked already.
func (c *Conn) OnSilence(*endpoint.Conn) error {
	c.mu.Lock()
	defer c.unlock()
	switch {
	case c.probing:
		c.probe()
	case c.awaitsPong:
		c.fail(endpoint.ReasonIdle, endpoint.ErrSilenceTimeout)
	default:
		c.ping()
		c.conn.SetSilenceTimeout(c.srv.PingTimeout)
	}
	return nil
}

func (c *Conn) ping() {
	c.awaitsPong = true
	c.backlog = appendPing(c.backlog, 0, healthPing)
}

// probe costs a silent client only the streams that wait for it, since the others may have deadlines of their own.
func (c *Conn) probe() {
	switch {
	case !slices.ContainsFunc(c.streams, (*Stream).waitsImpatiently):
		c.probing = false
		c.awaitsPong = false
		c.conn.SetSilenceTimeout(0)
	case c.full: // No ping can pass, and the connection's own timeout runs.
		c.awaitsPong = false
	case !c.awaitsPong:
		c.ping()
	default:
		c.awaitsPong = false
		for _, s := range c.streams {
			if s.waitsImpatiently() {
				s.reset(Cancel, endpoint.ErrWriteTimeout)
			}
		}
	}
}

func (s *Stream) waitsImpatiently() bool { return s.writer.Waiting() && !s.patientWriter }

// AllowSlowClient lifts WriteTimeout for this stream's windows.
func (s *Stream) AllowSlowClient() {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.patientWriter = true
}

// AllowStall keeps the connection for a client that reads nothing, at least until a stream's write deadline. The zero
// time means for ever. This outlasts the stream, because the end of its response may still be in the output.
func (c *Conn) AllowStall(deadline time.Time) {
	wait := time.Duration(math.MaxInt64)
	if !deadline.IsZero() {
		wait = time.Until(deadline)
	}
	c.mu.Lock()
	defer c.unlock()
	// While the output is full the timeout is running, and setting it starts it again.
	if current := max(c.patience, c.srv.WriteTimeout); c.srv.WriteTimeout > 0 && (wait > current || c.full) {
		c.patience = max(wait, current)
		c.conn.SetWriteTimeout(c.patience)
	}
}

// endPatience puts WriteTimeout back, for a connection that has no streams, if their output has left too.
func (c *Conn) endPatience() {
	if len(c.backlog) == 0 && c.conn.Pending() == 0 {
		c.patience = 0
		c.conn.SetWriteTimeout(c.srv.WriteTimeout)
	}
}
