package endpoint

import (
	"errors"
	"unsafe"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/order"
	"github.com/wharf/wharf/internal/state"
)

var errAnswered = errors.New("endpoint: the Reply has been sent already")

// Reply is a place in a connection's output that [Conn.Reserve] has kept. Any goroutine may
// fill it, once. That never waits, so a slow client cannot hold up whoever answers it.
// A second fill is an error, and one after a reset matches [net.ErrClosed].
type Reply struct {
	conn   *Conn
	box    *outbox
	number order.Number
}

// Reserve keeps the next place in the output for a reply that comes later, as when a request
// is passed on to a backend. Whatever is written or reserved afterwards leaves after that
// reply, so replies leave in the order of their requests. It costs no goroutine.
//
// The reply passes the middleware that the connection has now. StartTLS and Detach fail meanwhile.
//
// The Reply must be filled. The peer's FIN, idleness, Shutdown and Close wait for it, the last
// for at most WriteTimeout. Reading pauses while GoLimit places are kept. If calls of [Conn.Go] are in
// flight too, which may need later messages, GoLimit more are let in after each 500 ms.
// It also pauses while replies fill the output. If they are behind an empty place, only filling that
// ends the pause, so it must not take a message that follows more than OutputLimit of replies.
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
	number := c.outbox().replies.Reserve(stage{c.receiver.codec(), c.opened})
	c.measureReplies()
	return Reply{c, c.out.outbox, number}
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
	var codec Codec
	if mode&framed != 0 {
		codec = p.codec
	}
	if mode&framed != 0 && codec == nil {
		pieces = [][]byte{msg}
	}

	var early *buffer.Buffer
	pending := c.out.pending()
	switch {
	case r.number != box.replies.First():
		early, err = encodeEarly(c.buffers(), codec, msg, pieces)
	case codec != nil:
		_, err = c.encode(&box.queue, codec, msg)
	default:
		put(&box.queue, pieces, 0)
	}
	if err != nil {
		return err
	}
	box.replies.Fill(r.number, early, &box.queue)
	size := int(c.out.pending() - pending)
	c.lead.add(1)
	c.measureReplies()
	c.sendQueued(c.loop().set.Lone.Take() || c.state.Output.End() != state.NotEnded)
	if c.state.Output.Has(state.Full) {
		c.countOwnReply(size)
	}
	if early != nil {
		c.countMemory() // The state may not have changed, and then unlocking counts nothing.
	}
	return nil
}

// emptyPlace returns nil if the place has been filled or dropped. It needs the lock.
func (r Reply) emptyPlace() *stage {
	if r.box == nil || r.box != r.conn.out.outbox {
		return nil
	}
	return r.box.replies.Empty(r.number)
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
	replies := &c.out.replies
	c.state.Output.Reserve(replies.Len() > 0)
	if c.state.Drain.Has(state.OwesWork) {
		c.measureOwedWork()
	}
	// A reply cannot wait for memory once it is there, so while that is short they are asked for one at a time.
	n := int(replies.Next() - max(replies.First(), c.out.passed))
	c.pause(state.ByReplies, n >= c.goLimit() || n > 0 && c.budget().OutputIsShort())
}

// readPastReplies keeps the places so far from pausing the reading, since filling them may take more input.
func (c *Conn) readPastReplies() {
	if c.state.Output.Has(state.Reserved) {
		c.out.passed = c.out.replies.Next()
		c.measureReplies()
	}
}

// dropReplies forgets the reserved places and what is behind them, and reports whether there were any.
func (c *Conn) dropReplies() bool {
	if !c.state.Output.Has(state.Reserved) {
		return false
	}
	c.out.replies.Drop()
	c.out.streaming = false
	c.measureReplies()
	return true
}

// stage is the protocol as it was at the point of the stream where a place was reserved.
type stage struct {
	codec  Codec
	opened uint8 // how much middleware there was
}

// encodeEarly makes the bytes of a reply whose turn has not come. A nil codec takes pieces as they are.
func encodeEarly(buffers *buffer.Pool, codec Codec, msg []byte, pieces [][]byte) (b *buffer.Buffer, err error) {
	if codec == nil {
		for _, piece := range pieces {
			b = buffers.Append(b, piece)
		}
		return b, nil
	}
	b = buffers.Get(len(msg) + frameOverhead)
	frame, err := codec.Encode(b.B, msg)
	if err != nil {
		buffers.Put(b)
		return nil, err
	}
	if unsafe.SliceData(frame) != unsafe.SliceData(b.B) {
		return buffers.Append(b, frame), nil
	}
	b.Extend(len(frame))
	return b, nil
}
