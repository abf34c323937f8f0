package h2

import "time"

// delay is how long a request has waited. It stays zero until some handler of the Server has asked.
type delay struct {
	arrived time.Time
	waited  time.Duration
}

// noteArrival is for the callback that has the stream's header.
func (s *Stream) noteArrival() {
	if c := s.conn; c.srv.timed.Load() {
		s.delay.arrived = time.Now().Add(-c.conn.Waited())
	}
}

func (s *Stream) noteStart() {
	if d := &s.delay; !d.arrived.IsZero() {
		d.waited = time.Since(d.arrived)
	}
}

// Waited returns the connection's wait for the stream's header, and the handler's for a worker.
func (s *Stream) Waited() time.Duration {
	if timed := &s.conn.srv.timed; !timed.Load() {
		timed.Store(true)
	}
	return s.delay.waited
}
