package websocket

import (
	"errors"
	"slices"
	"sync"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
)

// Group is a set of connections to broadcast to. The zero value is ready for
// use, from any goroutine. A connection leaves by itself when it begins to close.
//
// A broadcast is framed once and never waits for a member, and all members get
// broadcasts in the same order.
type Group struct {
	// Limit is how much output a member may have pending. Beyond it the member
	// is dropped, without a close frame, and its close cause is
	// endpoint.ErrSlowMember. 0 means 8 MiB. Set it before first use.
	Limit int

	// mu spans a whole broadcast, so that none reaches a connection after its
	// Leave. It is taken before a Conn's mu.
	mu      sync.Mutex
	members endpoint.Group
	framer  framer
}

// Join adds c, if it is not a member yet. For a connection that has begun to
// close it returns an error that wraps net.ErrClosed.
func (g *Group) Join(c *Conn) error {
	g.lock()
	defer g.mu.Unlock()

	c.mu.Lock()
	open := c.closing.Load() == nil
	if open && !slices.Contains(c.groups, g) {
		c.groups = append(c.groups, g)
	}
	c.mu.Unlock()
	if !open {
		return errClosing
	}
	return g.members.Join(c.ep)
}

// Leave removes c, if it is a member. No broadcast is queued for it afterwards.
func (g *Group) Leave(c *Conn) {
	g.lock()
	defer g.mu.Unlock()
	g.members.Leave(c.ep)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.groups = slices.DeleteFunc(c.groups, func(joined *Group) bool { return joined == g })
}

// Len returns the number of members.
func (g *Group) Len() int {
	g.lock()
	defer g.mu.Unlock()
	return g.members.Len()
}

// Broadcast sends msg to every member. It refuses what [Conn.Send] refuses.
func (g *Group) Broadcast(kind Kind, msg []byte) error { return g.BroadcastExcept(nil, kind, msg) }

// BroadcastExcept is [Group.Broadcast] to every member but c.
func (g *Group) BroadcastExcept(c *Conn, kind Kind, msg []byte) error {
	if err := checkOutgoing(kind, msg); err != nil {
		return err
	}
	g.lock()
	defer g.mu.Unlock()
	g.framer.kind = kind
	if c == nil {
		return g.members.Broadcast(msg)
	}
	return g.members.BroadcastExcept(c.ep, msg)
}

// lock takes mu, and sets up a zero Group.
func (g *Group) lock() {
	g.mu.Lock()
	if g.members.Codec == nil {
		g.members.Codec, g.members.Limit = &g.framer, g.Limit
	}
}

// framer is the codec of a group's broadcasts.
type framer struct{ kind Kind }

func (f *framer) Encode(dst, msg []byte) ([]byte, error) {
	return append(appendHeader(dst, ws.OpCode(f.kind), len(msg)), msg...), nil
}

func (*framer) Decode([]byte, int, bool) ([]byte, int, error) { return nil, 0, errors.ErrUnsupported }
