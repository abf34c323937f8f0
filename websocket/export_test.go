package websocket

import "github.com/wharf/wharf/endpoint"

// Writers returns how many writes are under way, for a test to wait on.
func (c *Conn) Writers() int { return int(c.state.Load() / oneWriter) }

// Closing reports whether closing has begun, likewise.
func (c *Conn) Closing() bool { return c.is(closeBegun) }

// receiver is known only to the endpoint, which shows it only to a broadcast.
func (c *Conn) receiver() (r *receiver) {
	var g endpoint.Group
	_ = g.Join(c.ep)
	_ = g.BroadcastFunc(func(codec endpoint.Codec) []byte { r = codec.(*receiver); return nil })
	return r
}

// WatchShelf returns a function that says whether fragments are on the shelf, which must exist.
func (c *Conn) WatchShelf() func() bool {
	r, found := c.receiver(), make(chan *shelf)
	_ = c.ep.Do(func() error { found <- r.shelf; return nil })
	s := <-found
	return func() bool { return s.fragments.Load() != nil }
}

// PassPingInterval does what the end of a PingInterval does, so that a test needs no clock.
func (c *Conn) PassPingInterval() {
	r, done := c.receiver(), make(chan struct{})
	if c.ep.Do(func() error { defer close(done); return r.OnSilence(c.ep) }) == nil {
		<-done
	}
}
