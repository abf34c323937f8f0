package websocket

import "github.com/wharf/wharf/endpoint/kit"

// Writers returns how many writes are under way, for a test to wait on.
func (c *Conn) Writers() int { return int(c.state.Load() / oneWriter) }

// Closing reports whether closing has begun, likewise.
func (c *Conn) Closing() bool { return c.is(closeBegun) }

// IsCollected reports whether msg lies where the decoder has joined or inflated it. It is for OnMessage.
func (c *Conn) IsCollected(msg []byte) bool {
	return &msg[0] == &kit.Codec(c.ep).(*receiver).decoder.collected.B[0]
}
