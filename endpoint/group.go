package endpoint

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"sync"
)

const (
	defaultGroupLimit = 8 << 20
	// Small broadcasts are laid end to end in arrays of this size, so that a burst
	// is one run of bytes to each member.
	groupChunk = 8 << 10
)

// Group is a set of connections to broadcast to. The zero value is ready, and any
// goroutine may call any method. A connection leaves by itself, before its OnClose.
//
// A broadcast never waits, and never skips a member that is open for writing. One
// whose pending output is over Limit is aborted with [ErrSlowMember].
type Group struct {
	// Codec frames each broadcast once. If it is nil, each member's own codec does,
	// once for all members whose codecs are equal.
	Codec Codec
	// Limit is how far a member may fall behind, in bytes. 0 means 8 MiB.
	Limit int

	mu      sync.Mutex // taken before any member's
	members []*Conn
	places  map[*Conn]int
	chunk   []byte // only ever appended to, since members' queues point into it
	frames  []encoded
}

// encoded is the current broadcast as one codec frames it.
type encoded struct {
	codec Codec
	frame []byte
	err   error
}

// Join adds c, unless it is a member already. It fails if c is closing.
func (g *Group) Join(c *Conn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flags.has(closing) {
		return c.closedError()
	}
	if _, member := g.places[c]; !member {
		if g.places == nil {
			g.places = map[*Conn]int{}
		}
		g.places[c] = len(g.members)
		g.members = append(g.members, c)
		c.extra().groups = append(c.extra().groups, g)
	}
	return nil
}

// Leave removes c, if it is a member. It still gets what was broadcast before.
func (g *Group) Leave(c *Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	place, member := g.places[c]
	if !member {
		return
	}
	last := len(g.members) - 1
	g.members[place], g.places[g.members[last]] = g.members[last], place
	g.members = slices.Delete(g.members, last, last+1)
	delete(g.places, c)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.x.groups = slices.DeleteFunc(c.x.groups, func(other *Group) bool { return other == g })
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
	defer g.mu.Unlock()
	defer func() {
		clear(g.frames)
		g.frames = g.frames[:0]
	}()
	var common []byte
	if g.Codec != nil {
		if common, err = g.encode(g.Codec, msg); err != nil {
			return err
		}
	}
	for _, c := range g.members {
		if c == except {
			continue
		}
		if refusal := g.deliver(c, msg, common); refusal != nil {
			err = refusal
		}
	}
	return err
}

func (g *Group) deliver(c *Conn, msg, frame []byte) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.writable() {
		return nil
	}
	if g.Codec == nil {
		if frame, err = g.frameFor(c.codec, msg); err != nil {
			return err
		}
	}
	limit := int64(cmp.Or(max(g.Limit, 0), defaultGroupLimit))
	if pending := c.pending(); pending > limit {
		c.abort(ReasonSlow, fmt.Errorf("%w: %d bytes are pending, and the limit is %d", ErrSlowMember, pending, limit))
	} else if len(frame) > 0 {
		c.queue().Share(frame)
		// A sender that outruns the loop flushes for itself, or it would make a healthy
		// member look slow.
		if c.out.Len() < min(gatherLimit, limit) {
			c.flushLater()
		} else {
			c.flush()
		}
	}
	return nil
}

// frameFor remembers a few codecs. More than that are per connection, and never equal.
func (g *Group) frameFor(codec Codec, msg []byte) ([]byte, error) {
	for i := range g.frames {
		if e := &g.frames[i]; e.codec == codec {
			return e.frame, e.err
		}
	}
	frame, err := g.encode(codec, msg)
	if len(g.frames) < 8 && (codec == nil || reflect.ValueOf(codec).Comparable()) {
		g.frames = append(g.frames, encoded{codec, frame, err})
	}
	return frame, err
}

func (g *Group) encode(codec Codec, msg []byte) (frame []byte, err error) {
	room := g.chunk
	if need := len(msg) + frameOverhead; cap(room) < need {
		// A group that says little holds little.
		room = make([]byte, 0, max(need, min(groupChunk, 64*need)))
	}
	if codec == nil {
		frame = append(room, msg...)
	} else if frame, err = codec.Encode(room, msg); err != nil || len(frame) == 0 {
		return nil, err
	}
	if len(frame) > 0 && &frame[0] != &room[:1][0] {
		// The codec returned an array of its own, and may use it again.
		return slices.Clone(frame), nil
	}
	if cap(room) <= groupChunk {
		g.chunk = frame[len(frame):]
	}
	return frame, nil
}
