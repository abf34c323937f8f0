package endpoint

import (
	"slices"

	"github.com/wharf/wharf/internal/engine"
)

func init() {
	engine.CodecOf = func(conn any) any { return conn.(*Conn).codec() }
	engine.InCallback = func(conn any) bool { return conn.(*Conn).isCallersTurn() }
	engine.Enclose = func(conn, m any) bool { return conn.(*Conn).enclose(m.(Middleware)) }
	engine.UntakenOf = func(conn any) int { return conn.(*Conn).inKernel() }
}

func (c *Conn) codec() Codec {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.receiver.codec
}

func (c *Conn) inKernel() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Closing() {
		return 0
	}
	return c.transport.Backlog()
}

func (c *Conn) isCallersTurn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calledByCallback()
}

func (c *Conn) enclose(m Middleware) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.opened == 0 || c.opened == maxMiddleware {
		return false
	}
	set := *c.settings()
	set.protocol = new(*set.protocol)
	set.Middleware = slices.Concat([]Middleware{m}, set.Middleware)
	c.setup.Store(&set)
	c.opened++
	return true
}
