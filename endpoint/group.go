package endpoint

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

const (
	defaultGroupLimit = 8 << 20
	// shortList is how many groups of a connection, or members of a Group, are searched one by one.
	shortList = 8
)

// Group is a set of connections to broadcast to. The zero value is ready, and any
// goroutine may call any method. A connection leaves by itself, before its OnClose.
// A Group is small enough to have one for each of a million topics.
//
// A broadcast never skips a member that is open for writing. One whose pending output is over
// Limit is aborted with [ErrSlowMember]. A broadcast waits only while lagging members have used
// up their part of the Reactor's MaxBuffered.
type Group struct {
	// Codec frames each broadcast once. If it is nil, each member's own codec does,
	// once for all members whose codecs are equal.
	Codec Codec
	// Limit is how far a member may fall behind, in bytes. Ranges of SendFile do
	// not count. 0 means 8 MiB.
	Limit int
	// OnSlow, if set, may write a last word to a member that is over Limit. It runs as one of
	// that member's callbacks. The member gets no more broadcasts or messages, and instead of
	// being aborted it is closed after its pending output, with the cause [ErrSlowMember].
	OnSlow func(c *Conn)

	mu      sync.Mutex // taken before any member's
	members []member
	links   map[*Conn]*membership // nil until a large group meets a connection that is in many
	block   *buffer.Block         // where a large group's small broadcasts are laid end to end
	laggard *Conn                 // a member that the current broadcast's publisher must wait for
}

type member struct {
	conn *Conn
	link *membership
}

// A membership is an entry in a connection's list of groups, under that connection's lock.
type membership struct {
	group      *Group
	prev, next *membership
	place      int // in the group's members, and under the group's lock
}

// Join adds c, unless it is a member already. It fails if c is closing.
func (g *Group) Join(c *Conn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Closing() {
		return c.closedError()
	}
	if g.find(c) != nil {
		return nil
	}
	r := c.makeParts()
	link := &membership{group: g, next: r.groups, place: len(g.members)}
	r.groups = link
	if link.next != nil {
		link.next.prev = link
	}
	if len(g.members) == cap(g.members) {
		g.members = slices.Grow(g.members, len(g.members)) // Doubling leaves the least garbage.
	}
	g.members = append(g.members, member{c, link})
	if g.links != nil {
		g.links[c] = link
	}
	return nil
}

// find returns c's membership, or nil. It needs both locks.
func (g *Group) find(c *Conn) *membership {
	link := c.parts().groups
	for range shortList {
		if link == nil || link.group == g {
			return link
		}
		link = link.next
	}
	if len(g.members) <= shortList {
		if i := slices.IndexFunc(g.members, func(m member) bool { return m.conn == c }); i >= 0 {
			return g.members[i].link
		}
		return nil
	}
	if g.links == nil {
		g.links = make(map[*Conn]*membership, len(g.members))
		for _, m := range g.members {
			g.links[m.conn] = m.link
		}
	}
	return g.links[c]
}

// Leave removes c, if it is a member. It still gets what was broadcast before.
func (g *Group) Leave(c *Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	link := g.find(c)
	if link == nil {
		return
	}
	last := len(g.members) - 1
	g.members[last].link.place = link.place
	g.members[link.place] = g.members[last]
	g.members = slices.Delete(g.members, last, last+1)
	delete(g.links, c)
	if last < cap(g.members)/4 {
		g.shrink()
	}

	if link.next != nil {
		link.next.prev = link.prev
	}
	if link.prev != nil {
		link.prev.next = link.next
	} else {
		c.rare.groups = link.next
	}
}

// shrink gives back the memory of members that have left.
func (g *Group) shrink() {
	g.members = slices.Clone(g.members)
	g.links = nil
	g.block = nil
}

// LeaveGroups must be called without the lock, which is taken after a Group's.
func (core) LeaveGroups(c *Conn) {
	for {
		c.mu.Lock()
		link := c.parts().groups
		c.mu.Unlock()
		if link == nil {
			return
		}
		link.group.Leave(c)
	}
}

// Len returns the number of members.
func (g *Group) Len() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.members)
}

// Broadcast sends msg to every member, in order with each one's other writes. All
// members see a group's broadcasts in the same order. The caller keeps msg.
//
// The error is a codec's that refused msg. Members with other codecs still get it.
func (g *Group) Broadcast(msg []byte) error { return g.BroadcastExcept(nil, msg) }

// BroadcastExcept is Broadcast to every member but one, usually the sender.
func (g *Group) BroadcastExcept(except *Conn, msg []byte) (err error) {
	g.mu.Lock()
	defer g.endBroadcast()
	b := broadcast{group: g, msg: msg}
	defer b.release()
	if g.Codec != nil && len(g.members) == 0 {
		_, err = g.Codec.Encode(nil, msg)
	}
	for _, m := range g.members {
		var refusal error
		switch c := m.conn; {
		case c == except:
		case len(c.settings().Middleware) > 0:
			refusal = c.interceptWrite(framed, msg, nil, route{group: g})
		default:
			refusal = b.deliver(c, nil)
		}
		if refusal != nil {
			err = refusal
		}
	}
	return err
}

// endBroadcast lets go of the Group, and then has the publisher wait if memory is short.
func (g *Group) endBroadcast() {
	laggard := g.laggard
	g.laggard = nil
	g.mu.Unlock()
	if laggard != nil {
		laggard.paceBroadcasts()
	}
}

// memberBytes is the function that kit.Broadcast is given.
type memberBytes = func(member Codec) (p []byte, backlog int)

func (core) Broadcast(g *Group, bytesFor memberBytes) (err error) {
	g.mu.Lock()
	defer g.endBroadcast()
	b := broadcast{group: g}
	defer b.release()
	for _, m := range g.members {
		if len(m.conn.settings().Middleware) == 0 {
			_ = b.deliver(m.conn, bytesFor) // There is no codec to refuse.
		} else if refusal := g.interceptFunc(m.conn, bytesFor); refusal != nil {
			err = refusal
		}
	}
	return err
}

func (g *Group) interceptFunc(c *Conn, bytesFor memberBytes) error {
	var p []byte
	b := broadcast{group: g, single: true}
	_ = b.deliver(c, func(codec Codec) (_ []byte, backlog int) {
		p, backlog = bytesFor(codec)
		return nil, backlog
	})
	if len(p) == 0 {
		return nil
	}
	return c.interceptWrite(0, nil, [][]byte{p}, route{group: g, bytesFor: bytesFor})
}

// sendTo makes a broadcast of its own for a member whose middleware may have changed the message.
func (g *Group) sendTo(c *Conn, msg []byte, bytesFor memberBytes) error {
	b := broadcast{group: g, msg: msg, single: true}
	defer b.release()
	if bytesFor == nil {
		return b.deliver(c, nil)
	}
	return b.deliver(c, func(codec Codec) ([]byte, int) {
		p, backlog := bytesFor(codec)
		if len(p) == 0 {
			return nil, backlog
		}
		return msg, backlog
	})
}

func (g *Group) limit() int64 { return int64(cmp.Or(max(g.Limit, 0), defaultGroupLimit)) }

// keepsUp reports whether c may be given another broadcast, and otherwise drops it.
func (g *Group) keepsUp(c *Conn) bool {
	if c.pending() <= g.limit() {
		return true
	}
	// A sender that outruns the chores flushes for them, or it would make a healthy member look slow.
	c.flush()
	return !g.dropIfSlow(c, c.lag()) && c.state.TakesWrites()
}

func (g *Group) dropIfSlow(c *Conn, behind int64) (dropped bool) {
	if behind <= g.limit() {
		return false
	}
	cause := fmt.Errorf("%w: %d bytes are pending, and the limit is %d", ErrSlowMember, behind, g.limit())
	if onSlow := g.OnSlow; onSlow != nil && c.cause() == nil && c.state.Life.Phase() == state.Open {
		c.reject(ReasonSlow, cause, func() error { onSlow(c); return nil })
	} else {
		c.abort(ReasonSlow, cause)
	}
	return true
}
