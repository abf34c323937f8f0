package websocket

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// keptRoom is the most memory that a pooled broadcast keeps.
const keptRoom = 1 << 20

// Group is a set of connections to broadcast to. The zero value is ready for
// use, from any goroutine. A connection leaves by itself when it begins to close.
//
// A broadcast is compressed and framed once, and all members get broadcasts in the same order.
// As with an [endpoint.Group], it waits for lagging members only while memory is short.
type Group struct {
	// Limit is how much output a member may have pending. Beyond it the member
	// is dropped, without a close frame, and its close cause is
	// endpoint.ErrSlowMember. 0 means 8 MiB. Set it before first use.
	Limit int

	members endpoint.Group
	setup   sync.Once
	pools   atomic.Pointer[pools] // the first member's; nil until there has been one
}

// Join adds c, if it is not a member yet. For a connection that has begun to
// close it returns an error that wraps net.ErrClosed.
func (g *Group) Join(c *Conn) error {
	g.setup.Do(func() {
		g.members.Limit = g.Limit
		g.pools.Store(&c.settings.pools)
	})
	err := g.members.Join(c.ep)
	if c.is(closeBegun) { // Asked afterwards, so that either this or beginClose undoes the joining.
		g.Leave(c)
		return errClosing
	}
	return err
}

// Leave removes c, if it is a member. No broadcast is queued for it afterwards.
func (g *Group) Leave(c *Conn) { g.members.Leave(c.ep) }

// Len returns the number of members.
func (g *Group) Len() int { return g.members.Len() }

// Broadcast sends msg to every member. It refuses what [Conn.Send] refuses.
func (g *Group) Broadcast(kind Kind, msg []byte) error { return g.BroadcastExcept(nil, kind, msg) }

// BroadcastExcept is [Group.Broadcast] to every member but c.
func (g *Group) BroadcastExcept(c *Conn, kind Kind, msg []byte) error {
	if err := checkMessage(kind, msg); err != nil {
		return err
	}
	p := g.pools.Load()
	if p == nil {
		return nil
	}
	b, ok := p.broadcasts.Get().(*broadcast)
	if !ok {
		b = new(broadcast)
		b.boundBytesFor = b.bytesFor
	}
	defer p.broadcasts.Put(b)
	defer b.finish()
	b.except = c
	b.plain = wholeFrame(ws.OpCode(kind), msg)
	return kit.Broadcast(&g.members, b.boundBytesFor)
}

// broadcast is one message on its way to a group's members.
type broadcast struct {
	boundBytesFor func(endpoint.Codec) ([]byte, int) // made once, since binding a method allocates
	room, scratch []byte                             // for the forms, and for compressing; kept for the next broadcast

	except *Conn
	plain  frame
	forms  [maxWindow + 1]form // by window
	holds  []*outputHold       // of the members that were streaming
}

// form is a broadcast as it goes to the members with one window.
type form struct {
	frame frame
	wire  []byte // the frame, as a server sends it
}

// formFor makes each form the first time that a member needs it.
func (b *broadcast) formFor(c *Conn) *form {
	form := &b.forms[c.window]
	if form.wire == nil {
		f := b.plain
		if worthCompressing(f.payload, c.window) {
			b.scratch = slices.Grow(b.scratch, maxDeflated(len(f.payload)))
			f = c.settings.pools.compress(b.scratch, f, c.window)
		}
		start := len(b.room)
		b.room = f.appendTo(b.room, false)
		form.wire = b.room[start:]
		form.frame = frame{f.flags, b.room[len(b.room)-len(f.payload):]}
	}
	return form
}

// bytesFor runs under the member's endpoint's lock. So what it returns is ahead of
// any close frame or first fragment that it does not see coming.
func (b *broadcast) bytesFor(member endpoint.Codec) (p []byte, backlog int) {
	r, ok := member.(*receiver) // The user may have given the endpoint to another protocol.
	if !ok || r.conn == b.except || r.conn.is(closeBegun) {
		return nil, 0
	}
	c := r.conn
	form := b.formFor(c)
	if c.is(streaming) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if h := c.hold; h != nil {
			b.holds = append(b.holds, h)
			backlog = len(h.backlog)
			h.backlog = form.frame.appendTo(h.backlog, c.settings.client)
			return nil, backlog
		}
	}
	if c.settings.client { // Each frame has its own mask.
		return form.frame.appendTo(make([]byte, 0, len(form.wire)+maskSize), true), 0
	}
	return form.wire, 0
}

// finish does what needs the members' endpoints, now that they are not locked, and empties b.
func (b *broadcast) finish() {
	for _, h := range b.holds {
		h.count()
	}
	if cap(b.room)+cap(b.scratch) > keptRoom {
		b.room, b.scratch = nil, nil
	}
	*b = broadcast{boundBytesFor: b.boundBytesFor, room: b.room[:0], scratch: b.scratch}
}
