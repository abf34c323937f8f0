package endpoint

import (
	"errors"
	"unsafe"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ring"
	"github.com/wharf/wharf/internal/state"
)

var errAnswered = errors.New("endpoint: the Reply has been sent already")

// Reply is a place in a connection's output that [Conn.Reserve] has kept. Any goroutine may
// fill it, once. That never waits, so a slow client cannot hold up whoever answers it.
type Reply struct {
	conn   *Conn
	box    *outbox
	number uint64
}

// Reserve keeps the next place in the output for a reply that comes later, as when a request
// is passed on to a backend. Whatever is written or reserved afterwards leaves after that
// reply, so replies leave in the order of their requests. It costs no goroutine.
//
// The Reply must be filled. The peer's FIN, idleness, Shutdown and Close wait for it, the last
// for at most WriteTimeout. Reading pauses while GoLimit places are kept.
func (c *Conn) Reserve() Reply {
	awaited := c.callerIsAwaited()
	c.mu.Lock()
	before := c.state
	defer c.unlockIfChanged(&before)
	if !c.state.TakesWrites() {
		return Reply{conn: c}
	}
	reply := c.reservePlace()
	if awaited {
		c.awaitReplies()
	}
	return reply
}

func (c *Conn) reservePlace() Reply {
	r := &c.outbox().replies
	r.places.Push(place{codec: c.receiver.codec(), opened: c.opened})
	c.measureReplies()
	return Reply{c, c.out.outbox, r.first + uint64(r.places.Len()-1)}
}

// Send fills the place with msg, as one frame of the codec that the connection had when the place
// was reserved. If that codec refuses msg, the place stays reserved.
func (r Reply) Send(msg []byte) error { return r.fill(framed, msg, nil) }

// Write fills the place with pieces as they are. With none, it gives the place up.
func (r Reply) Write(pieces ...[]byte) error { return r.fill(0, nil, pieces) }

func (r Reply) fill(mode writeMode, msg []byte, pieces [][]byte) (err error) {
	c := r.conn
	if mode&inner == 0 && len(c.settings().Middleware) > 0 {
		return r.intercept(mode, msg, pieces)
	}
	c.mu.Lock()
	before := c.state
	defer c.unlockIfChanged(&before)
	box, p := r.box, r.emptyPlace()
	if p == nil {
		if !c.state.TakesWrites() {
			return c.closedError()
		}
		return errAnswered
	}
	if mode&framed != 0 && p.codec == nil {
		mode, pieces = 0, [][]byte{msg}
	}

	pending, early := c.out.pending(), r.number != box.replies.first
	switch {
	case early:
		err = box.replies.keepEarly(c.buffers(), p, mode, msg, pieces)
	case mode&framed != 0:
		_, err = c.encode(&box.queue, p.codec, msg)
	default:
		put(&box.queue, pieces, 0)
	}
	if err != nil {
		return err
	}
	size := int(c.out.pending() - pending)
	p.filled = true
	c.lead.add(1)
	box.replies.moveFilled(&box.queue)
	c.measureReplies()
	if c.sendQueued(c.loop().set.Lone.Take() || c.state.Output.End() != state.NotEnded); c.state.Output.Has(state.Full) {
		c.countOwnReply(size)
	}
	if early {
		c.countMemory() // The state may not have changed, and then unlocking counts nothing.
	}
	return nil
}

// emptyPlace returns nil if the place has been filled or dropped. It needs the lock.
func (r Reply) emptyPlace() *place {
	if r.box == nil || r.box != r.conn.out.outbox {
		return nil
	}
	all := &r.box.replies
	if i := r.number - all.first; i < uint64(all.places.Len()) && !all.places.At(int(i)).filled {
		return all.places.At(int(i))
	}
	return nil
}

// intercept gives the place up if the middleware drops the reply, or it would be waited for in vain.
func (r Reply) intercept(mode writeMode, msg []byte, pieces [][]byte) error {
	if mode&framed == 0 && len(pieces) == 0 {
		return r.fill(inner, nil, nil)
	}
	err := r.conn.interceptWrite(mode, msg, pieces, route{reply: r})
	if err == nil {
		_ = r.fill(inner, nil, nil) // It fails if the reply has been passed on.
	}
	return err
}

func (c *Conn) measureReplies() {
	n := c.out.replies.places.Len()
	c.state.Output.Put(state.Reserved, n > 0)
	if c.out.streaming {
		n-- // That place is no reply, and its peer may have to write before it reads on.
	}
	if c.state.Drain.Has(state.OwesWork) {
		c.measureOwedWork()
	}
	// A reply cannot wait for memory once it is there, so while that is short they are asked for one at a time.
	c.pause(state.ByReplies, n >= c.goLimit() || n > 0 && c.budget().OutputIsShort())
}

// dropReplies forgets the reserved places and what is behind them, and reports whether there were any.
func (c *Conn) dropReplies() bool {
	if !c.state.Output.Has(state.Reserved) {
		return false
	}
	r := &c.out.replies
	for ; r.places.Len() > 0; r.first++ {
		c.buffers().Put(r.places.Pop().early)
	}
	r.behind.Clear()
	r.bytes, r.earlyMemory = 0, 0
	c.out.streaming = false
	c.measureReplies()
	return true
}

// replies is the output from the first unfilled place on.
type replies struct {
	places ring.Ring[place]
	// first is the number of the first place. It only grows, even as the outbox passes from one
	// connection to another, so an old Reply never matches a new place.
	first   uint64
	awaited uint64       // a shutdown waits for the places before this number
	behind  buffer.Queue // what was written between and after the places

	bytes       int64 // in behind, and in places
	earlyMemory int64
}

type place struct {
	// The protocol as it was at this point of the stream.
	codec  Codec
	opened uint8 // how much middleware there was

	filled   bool
	early    *buffer.Buffer // its reply, if that came before an earlier one
	trailing int64          // how much of behind comes between it and the next place
}

func (r *replies) wroteBehind(size int64) {
	r.places.At(r.places.Len() - 1).trailing += size
	r.bytes += size
}

// keepEarly stores a reply whose turn has not come.
func (r *replies) keepEarly(buffers *buffer.Pool, p *place, mode writeMode, msg []byte, pieces [][]byte) error {
	var b *buffer.Buffer
	if mode&framed != 0 {
		b = buffers.Get(len(msg) + frameOverhead)
		frame, err := p.codec.Encode(b.B, msg)
		if err != nil {
			buffers.Put(b)
			return err
		}
		if unsafe.SliceData(frame) == unsafe.SliceData(b.B) {
			b.Extend(len(frame))
		} else {
			b = buffers.Append(b, frame)
		}
	} else {
		for _, piece := range pieces {
			b = buffers.Append(b, piece)
		}
	}
	p.early = b
	r.bytes += int64(b.Len())
	r.earlyMemory += int64(b.Cap())
	return nil
}

// moveFilled moves the filled places at the front, and what trails them, to the queue that leaves.
func (r *replies) moveFilled(to *buffer.Queue) {
	for ; r.places.Len() > 0 && r.places.At(0).filled; r.first++ {
		p := r.places.Pop()
		r.bytes -= int64(p.early.Len()) + p.trailing
		if p.early != nil {
			to.Append(p.early.Bytes())
			r.earlyMemory -= int64(p.early.Cap())
			to.Pool.Put(p.early)
		}
		r.behind.MoveTo(to, p.trailing)
	}
}
