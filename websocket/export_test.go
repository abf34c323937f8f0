package websocket

import "github.com/wharf/wharf/endpoint"

// Writers returns how many writes are under way, for a test to wait on.
func (c *Conn) Writers() int { return int(c.state.Load() / oneWriter) }

// Closing reports whether closing has begun, likewise.
func (c *Conn) Closing() bool { return c.is(closeBegun) }

// PassPingInterval does what the end of a PingInterval does, so that a test needs no clock.
func (c *Conn) PassPingInterval() {
	var r *receiver // Only the endpoint refers to it, and shows it only to a broadcast.
	var g endpoint.Group
	_ = g.Join(c.ep)
	_ = g.BroadcastFunc(func(codec endpoint.Codec) []byte { r = codec.(*receiver); return nil })
	done := make(chan struct{})
	if c.ep.Do(func() error { defer close(done); return r.OnSilence(c.ep) }) == nil {
		<-done
	}
}
