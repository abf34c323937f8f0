package websocket

// Writers returns how many writes are under way, for a test to wait on.
func (c *Conn) Writers() int { return int(c.state.Load() / oneWriter) }

// Closing reports whether closing has begun, likewise.
func (c *Conn) Closing() bool { return c.is(closeBegun) }
