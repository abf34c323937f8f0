package endpoint

import (
	"bytes"
	"context"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

// A write copies its bytes and returns. This file is for a large one when memory is short. If the
// budget has no room for a copy, it is sent from the caller's slice, and the caller waits, as it
// would under package net.

const (
	// hugeWrite is a write that is counted before it is copied.
	hugeWrite = 1 << 20
	// streamPiece is how much of such a write is copied at a time.
	streamPiece = 64 << 10
	// A codec may change the first messageHead bytes of a message, and add up to maxFraming, and
	// still have the rest sent from the caller's slice.
	messageHead, maxFraming = 256, 4 << 10
)

// affordWrite reports false if a large write may be copied as usual. Otherwise it has made the write.
func (c *Conn) affordWrite(mode writeMode, size int, msg []byte, pieces [][]byte) (done bool, err error) {
	if c.isCalm(2 * size) {
		if size >= hugeWrite {
			c.countAhead(size)
		}
		return false, nil
	}
	encodes := mode&framed != 0 && c.receiver.codec() != nil
	need := int64(size)
	if encodes {
		need = int64(buffer.SizeFor(size + frameOverhead))
	}
	a := c.account()
	switch {
	case a.output.Try(budget.Output, c.usage().output+need):
		return false, nil
	case mode&noWait != 0 && a.output.Ask(budget.Output, c.usage().output+need):
		return false, nil
	case mode&noWait != 0:
		c.state.Output.OweWritable(true)
		return true, ErrFull
	case c.state.Output.Has(state.Reserved):
		return false, nil // The caller may be who is to fill that place, so it must not wait behind it.
	case encodes:
		return true, c.encodeInTurn(msg, need)
	case mode&framed != 0:
		return true, c.stream(msg)
	}
	return true, c.stream(pieces...)
}

// encodeInTurn waits for the memory in which to make a frame. Most codecs only put a few bytes
// around the message. That memory then goes back at once, and those few are all that is kept.
func (c *Conn) encodeInTurn(msg []byte, need int64) error {
	c.awaitOutputMemory(need)
	for c.out.isStreaming() && c.state.TakesWrites() { // Another write has got ahead meanwhile.
		if _, err := c.awaitRoom(0, len(msg)); err != nil {
			return err
		}
		c.awaitOutputMemory(need)
	}
	if !c.state.TakesWrites() {
		return c.closedError()
	}
	scratch := c.buffers().Get(len(msg) + frameOverhead)
	frame, err := assemble(scratch.B, c.receiver.codec(), msg, [][]byte{msg}) // The codec may have gone meanwhile.
	if err != nil {
		c.buffers().Put(scratch)
		return err
	}
	body, at := msg[messageHead:], -1
	if len(frame) <= len(body)+maxFraming && !c.state.Output.Has(state.Reserved) {
		at = bytes.Index(frame, body)
	}
	if at < 0 {
		c.tail().Append(frame)
		c.buffers().Put(scratch)
		return c.wrote(len(frame), true, false)
	}
	head, tail := bytes.Clone(frame[:at]), bytes.Clone(frame[at+len(body):])
	c.buffers().Put(scratch)
	c.account().output.Settle()
	return c.stream(head, body, tail)
}

// awaitOutputMemory waits until the output may grow by n bytes, or the connection takes no more writes.
func (c *Conn) awaitOutputMemory(n int64) {
	a := c.account()
	a.writers++
	for c.state.TakesWrites() && !a.output.Ask(budget.Output, c.usage().output+n) {
		c.wait(context.Background(), forCaller, c.newWaiter(outputIsGranted))
	}
	a.writers--
}

func outputIsGranted(c *Conn, _ *waiter) bool {
	return !c.rare.extras.account.output.Waiting() || !c.state.TakesWrites()
}

// stream sends pieces as the peer takes them. A reserved place keeps other writes behind them.
func (c *Conn) stream(pieces ...[]byte) error {
	c.outbox().streaming = true
	place := c.reservePlace()
	c.readPastReplies() // The peer may have to write before it reads on.
	c.flush()
	for _, p := range pieces {
		for len(p) > 0 {
			if !streamMayGoOn(c, nil) {
				c.wait(context.Background(), forCaller, c.newWaiter(streamMayGoOn))
			}
			if place.emptyPlace() == nil {
				return c.closedError()
			}
			n := min(len(p), streamPiece)
			c.out.queue.Append(p[:n])
			p = p[n:]
			c.flush()
			if place.emptyPlace() == nil {
				return c.closedError()
			}
		}
	}
	c.out.streaming = false
	c.restartTimeout() // Only now do the places behind it hold anything up.
	c.out.replies.Fill(place.number, nil, &c.out.queue)
	c.measureReplies()
	c.flush()
	return nil
}

func streamMayGoOn(c *Conn, _ *waiter) bool { return !c.out.isStreaming() || c.out.queue.Len() == 0 }

// holdsUpBroadcasts reports whether memory is short, and this member's lag is part of the reason.
func (c *Conn) holdsUpBroadcasts() bool {
	return c.state.OutputIsHeld() && c.lag() > streamPiece && c.budget().Tight()
}

// paceBroadcasts makes a publisher wait, after its broadcast, for a member that holds them up. It
// goes on when the output is within its part of the budget, or when that member has been dropped.
func (c *Conn) paceBroadcasts() {
	c.mu.Lock()
	defer c.unlock()
	c.awaitOutputMemory(0)
}

// willRetryWrite reports whether OnWritable is to make a refused write again. Open may yet return a handler that has it.
func (c *Conn) willRetryWrite() bool {
	s := &c.state
	return s.Output.Has(state.WriteRefused) && (s.Receiver.Has(state.HasOnWritable|state.Intercepted) || s.Life.Phase() == state.Opening)
}

// keepOutputMemory keeps what a refused write was promised for as long as OnWritable runs.
func (c *Conn) keepOutputMemory(on bool) {
	if a := c.extras().account; a != nil {
		a.retrying = on
	}
}
