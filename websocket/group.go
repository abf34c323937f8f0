package websocket

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
)

const (
	defaultGroupLimit = 8 << 20
	// keptRoom is the most memory that a pooled broadcast keeps.
	keptRoom = 1 << 20
)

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

	// mu spans a whole broadcast, so that none reaches a connection after its
	// Leave. It is taken before the endpoints' locks, and those before a Conn's mu.
	mu      sync.Mutex
	members endpoint.Group
	pools   *pools    // the first member's; nil until there has been one
	windows windowSet // has every member's
}

// windowSet has a bit for each window, and one for noCompression.
type windowSet uint16

// Join adds c, if it is not a member yet. For a connection that has begun to
// close it returns an error that wraps net.ErrClosed.
func (g *Group) Join(c *Conn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !c.noteGroup(g) {
		return errClosing
	}
	if g.pools == nil {
		g.pools = &c.settings.pools
		g.members.Limit = cmp.Or(max(g.Limit, 0), defaultGroupLimit)
	}
	g.windows |= 1 << c.window
	return g.members.Join(c.ep)
}

// noteGroup has c leave g when it begins to close. It reports false if it has begun already.
func (c *Conn) noteGroup(g *Group) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing != nil {
		return false
	}
	if c.groups == nil {
		c.groups = map[*Group]struct{}{}
	}
	c.groups[g] = struct{}{}
	return true
}

// Leave removes c, if it is a member. No broadcast is queued for it afterwards.
func (g *Group) Leave(c *Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members.Leave(c.ep)

	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.groups, g)
}

// Len returns the number of members.
func (g *Group) Len() int { return g.members.Len() }

// Broadcast sends msg to every member. It refuses what [Conn.Send] refuses.
func (g *Group) Broadcast(kind Kind, msg []byte) error { return g.BroadcastExcept(nil, kind, msg) }

// BroadcastExcept is [Group.Broadcast] to every member but c.
func (g *Group) BroadcastExcept(c *Conn, kind Kind, msg []byte) error {
	if err := checkMessage(kind, msg); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.windows == 0 {
		return nil
	}
	b := g.pools.getBroadcast()
	defer g.pools.broadcasts.Put(b)
	b.except = c
	b.prepare(g.pools, wholeFrame(ws.OpCode(kind), msg), g.windows)
	err := g.members.BroadcastFunc(b.boundBytesFor)
	g.windows = b.windows
	b.finish(g.members.Limit)
	return err
}

// broadcast is one message on its way to a group's members.
type broadcast struct {
	boundBytesFor func(endpoint.Codec) []byte // made once, since binding a method allocates

	room, scratch []byte // for the forms, and for compressing; kept for the next broadcast

	except *Conn
	forms  [maxWindow + 1]form // by window

	windows    windowSet // of the members met so far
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
	size int
}

func (p *pools) getBroadcast() *broadcast {
	b, ok := p.broadcasts.Get().(*broadcast)
	if !ok {
		b = new(broadcast)
		b.boundBytesFor = b.bytesFor
	}
	return b
}

// prepare does the compressing, before any member is locked.
func (b *broadcast) prepare(p *pools, plain frame, windows windowSet) {
	for size := range maxWindow + 1 {
		if windows&(1<<size) == 0 {
			continue
		}
		f := plain
		if worthCompressing(f.payload, size) {
			b.scratch = slices.Grow(b.scratch, maxDeflated(len(f.payload)))
			f = p.compress(b.scratch, f, size)
		}
		start := len(b.room)
		b.room = f.appendTo(b.room, false)
		b.forms[size] = form{frame{f.flags, b.room[len(b.room)-len(f.payload):]}, b.room[start:]}
	}
}

// bytesFor runs under the member's endpoint's lock. So if it sees no stream, what it
// returns is ahead of any stream's first fragment.
func (b *broadcast) bytesFor(member endpoint.Codec) []byte {
	r, ok := member.(*receiver)
	if !ok { // The user has given the endpoint to another protocol.
		return nil
	}
	c := r.conn
	b.windows |= 1 << c.window
	switch form := &b.forms[c.window]; {
	case c == b.except, c.is(streaming) && b.addToBacklog(c, form.frame):
		return nil
	case c.is(inputEnded): // It is waiting to leave the group, and its output may end with a cut stream.
		return nil
	case c.settings.client: // each frame has its own mask
		return form.frame.appendTo(make([]byte, 0, form.frame.maxSize()), true)
	default:
		return form.wire
	}
}

func (b *broadcast) addToBacklog(c *Conn, f frame) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hold == nil {
		return false
	}
	b.backlogged = append(b.backlogged, backlogged{c, c.hold, len(c.hold.backlog)})
	c.hold.backlog = f.appendTo(c.hold.backlog, c.settings.client)
	return true
}

// finish does what needs the members' endpoints, now that they are not locked, and empties b.
func (b *broadcast) finish(limit int) {
	for _, m := range b.backlogged {
		m.conn.countBacklog(m.hold)
		if m.size > limit {
			cause := fmt.Errorf("%w: %d bytes wait behind a streamed message, and the limit is %d", endpoint.ErrSlowMember, m.size, limit)
			m.conn.ep.CloseWithCause(endpoint.ReasonSlow, cause)
			m.conn.ep.Abort(cause)
		}
	}
	clear(b.forms[:])
	b.room = b.room[:0]
	if cap(b.room)+cap(b.scratch) > keptRoom {
		b.room, b.scratch = nil, nil
	}
	b.except, b.windows, b.backlogged = nil, 0, nil
}
