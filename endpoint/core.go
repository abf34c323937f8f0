package endpoint

import (
	"slices"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/buffer"
)

// Core is how package kit reaches a connection's parts. Use that package instead.
func Core() core { return core{} } //nolint:revive // The type is hidden, so that only kit shows these tools.

// core has the bodies of kit's functions, which document them. Those that belong to one part of a
// Conn are in that part's file.
type core struct{}

func (core) Buffers(c *Conn) *buffer.Pool { return c.buffers() }

// ReplaceMessage frees from, once no call of Go keeps it, and says that the codec makes its next
// message in to. Either may be nil. Calls of Go then keep that buffer instead of a copy.
func (core) ReplaceMessage(c *Conn, from, to *buffer.Buffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if x := c.makeExtras(); to != nil || x.message == from {
		x.message = to
	}
	if c.turn != nil && c.turn.message.home == from {
		c.turn.message.home = nil
	}
	c.buffers().Retire(from)
}

func (core) Go(c *Conn, f func() error) error { return c.startCall(f, true) }

func (core) ForceSend(c *Conn, msg []byte) error { return c.write(framed|forced, msg, nil) }

func (core) HasRoom(c *Conn, n int) bool {
	c.mu.Lock()
	defer c.unlock()
	c.keepKernelShallow()
	room := c.state.HasRoom() && (n < largeWrite || c.isCalm(2*n) || c.account().output.Ask(budget.Output, c.usage().output+int64(n)))
	if !room && c.state.TakesWrites() {
		c.state.Output.OweWritable(true)
	}
	return room
}

func (core) Untaken(c *Conn) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Closing() {
		return 0
	}
	return c.transport.Backlog()
}

func (core) Codec(c *Conn) Codec {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.receiver.codec()
}

func (core) InCallback(c *Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calledByCallback()
}

func (core) Enclose(c *Conn, m Middleware) bool {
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
