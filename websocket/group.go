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
// A broadcast is compressed and framed once and never waits for a member, and
// all members get broadcasts in the same order.
type Group struct {
	// Limit is how much output a member may have pending. Beyond it the member
	// is dropped, without a close frame, and its close cause is
	// endpoint.ErrSlowMember. 0 means 8 MiB. Set it before first use.
	Limit int

	members endpoint.Group
	setup   sync.Once
	pools   atomic.Pointer[pools] // the first member's; nil until there has been one
	windows atomic.Uint32         // a bit for each window that the next broadcast is likely to meet
}

// Join adds c, if it is not a member yet. For a connection that has begun to
// close it returns an error that wraps net.ErrClosed.
func (g *Group) Join(c *Conn) error {
	g.setup.Do(func() {
		g.members.Limit = g.Limit
		g.pools.Store(&c.settings.pools)
	})
	g.windows.Or(1 << c.window)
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
	b := p.getBroadcast()
	defer p.broadcasts.Put(b)
	b.except = c
	b.plain = wholeFrame(ws.OpCode(kind), msg)
	// Compressing is slow, so it is done before any member is locked.
	expected := g.windows.Load()
	for size := range maxWindow + 1 {
		if expected&(1<<size) != 0 {
			b.formFor(size)
		}
	}
	err := kit.Broadcast(&g.members, b.boundBytesFor)
	g.windows.And(b.windows | ^expected)
	g.windows.Or(b.windows)
	b.finish()
	return err
}

// broadcast is one message on its way to a group's members.
type broadcast struct {
	pools         *pools
	boundBytesFor func(endpoint.Codec) ([]byte, int) // made once, since binding a method allocates

	room, scratch []byte // for the forms, and for compressing; kept for the next broadcast

	except *Conn
	plain  frame
	forms  [maxWindow + 1]form // by window

	windows    uint32 // of the members met so far
	backlogged []backlogged
}

// form is a broadcast as it goes to the members with one window.
type form struct {
	frame frame
	wire  []byte // the frame, as a server sends it
}

// backlogged is a member that was streaming.
type backlogged struct {
	conn *Conn
	hold *outputHold
}

func (p *pools) getBroadcast() *broadcast {
	b, ok := p.broadcasts.Get().(*broadcast)
	if !ok {
		b = &broadcast{pools: p}
		b.boundBytesFor = b.bytesFor
	}
	return b
}

// formFor makes each form the first time that it is needed.
func (b *broadcast) formFor(size window) *form {
	if b.forms[size].wire == nil {
		f := b.plain
		if worthCompressing(f.payload, size) {
			b.scratch = slices.Grow(b.scratch, maxDeflated(len(f.payload)))
			f = b.pools.compress(b.scratch, f, size)
		}
		start := len(b.room)
		b.room = f.appendTo(b.room, false)
		b.forms[size] = form{frame{f.flags, b.room[len(b.room)-len(f.payload):]}, b.room[start:]}
	}
	return &b.forms[size]
}

// bytesFor runs under the member's endpoint's lock. So if it sees no stream, what it
// returns is ahead of any stream's first fragment.
func (b *broadcast) bytesFor(member endpoint.Codec) (p []byte, backlog int) {
	r, ok := member.(*receiver)
	if !ok { // The user has given the endpoint to another protocol.
		return nil, 0
	}
	c := r.conn
	b.windows |= 1 << c.window
	if c == b.except {
		return nil, 0
	}
	form := b.formFor(c.window)
	if c.is(streaming) {
		if backlog, added := b.addToBacklog(c, form.frame); added {
			return nil, backlog
		}
	}
	switch {
	case c.is(closeBegun): // It is about to leave the group, and its output may have ended already.
		return nil, 0
	case c.settings.client: // each frame has its own mask
		return form.frame.appendTo(make([]byte, 0, form.frame.maxSize()), true), 0
	}
	return form.wire, 0
}

// addToBacklog returns how much was waiting before f.
func (b *broadcast) addToBacklog(c *Conn, f frame) (backlog int, added bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hold == nil {
		return 0, false
	}
	b.backlogged = append(b.backlogged, backlogged{c, c.hold})
	backlog = len(c.hold.backlog)
	c.hold.backlog = f.appendTo(c.hold.backlog, c.settings.client)
	return backlog, true
}

// finish does what needs the members' endpoints, now that they are not locked, and empties b.
func (b *broadcast) finish() {
	for _, m := range b.backlogged {
		m.conn.countBacklog(m.hold)
	}
	b.room = b.room[:0]
	if cap(b.room)+cap(b.scratch) > keptRoom {
		b.room, b.scratch = nil, nil
	}
	*b = broadcast{pools: b.pools, boundBytesFor: b.boundBytesFor, room: b.room, scratch: b.scratch}
}
