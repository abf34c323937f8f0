package endpoint

import (
	"context"
	"errors"
	"unsafe"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

const (
	// From largeWrite on, a system call of its own costs a write less than a copy does.
	largeWrite = 32 << 10
	// frameOverhead is the room that a codec gets beyond the message's length.
	frameOverhead = 32
	// The room for a frame up to smallFrame is too little to matter if it stays empty.
	smallFrame = 4 << 10
)

// writeMode says how a write differs from Writev.
type writeMode uint8

const (
	framed  writeMode = 1 << iota // it is one message, for the codec
	noWait                        // a full output refuses it
	relayed                       // it comes from a Pipe: it ignores the limit, and nothing can join it
	inner                         // the middleware has seen it, or is not to
	forced                        // the protocol bounds it, so it ignores the limit and the budget
)

// Write sends p as it is, past the codec. It takes all of p or none, and the
// caller keeps p. If the pending output is over the limit it first waits, in order
// of arrival, for room or for the connection to close. While the Reactor is short of
// memory, a large write is not copied: it waits until the peer has taken most of p.
func (c *Conn) Write(p []byte) (n int, err error) {
	if err = c.Writev(p); err == nil {
		n = len(p)
	}
	return n, err
}

// WriteString is Write for a string.
func (c *Conn) WriteString(s string) (int, error) {
	return c.Write(unsafe.Slice(unsafe.StringData(s), len(s))) // Write only reads it.
}

// Writev is one Write of several pieces, with nothing between them.
func (c *Conn) Writev(pieces ...[]byte) error { return c.write(0, nil, pieces) }

// TryWrite is Writev, but returns [ErrFull] where Writev would wait.
func (c *Conn) TryWrite(pieces ...[]byte) error { return c.write(noWait, nil, pieces) }

// Send writes msg as one frame of the connection's codec, and waits as Write does.
// If the codec refuses msg, nothing is sent and the connection stays open.
func (c *Conn) Send(msg []byte) error { return c.write(framed, msg, nil) }

// TrySend is Send, but returns [ErrFull] where Send would wait.
func (c *Conn) TrySend(msg []byte) error { return c.write(framed|noWait, msg, nil) }

func (core) SendBulk(ctx context.Context, c *Conn, msg []byte) error {
	c.mu.Lock()
	c.keepKernelShallow()
	if !bulkMayGo(c, nil) {
		c.flush()
		c.wait(ctx, forCaller, c.newWaiter(bulkMayGo))
	}
	c.unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.Send(msg)
}

func bulkMayGo(c *Conn, _ *waiter) bool {
	return !c.state.TakesWrites() || c.state.HasRoom() && c.pending() < shallowKernel
}

// write takes a message or pieces. They are separate arguments because a message goes to the
// codec, an interface, which would make the pieces escape to the heap with it.
func (c *Conn) write(mode writeMode, msg []byte, pieces [][]byte) error {
	if mode&inner == 0 && len(c.settings().Middleware) > 0 {
		return c.interceptWrite(mode, msg, pieces, route{})
	}
	c.mu.Lock()
	joined := false
	defer c.unlockAfterWrite(&joined)
	c.lead.add(1)
	// Most writes of a burst only join a batch that is due to leave, and change no state.
	if mode&framed != 0 && c.out.canJoin(len(msg)+frameOverhead) {
		size, err := c.encode(&c.out.queue, c.receiver.codec(), msg)
		if err != nil {
			return err
		}
		if joined = c.out.join(size); joined {
			return nil
		}
		return c.queued(size, false)
	}
	size, own := len(msg), false
	for _, p := range pieces {
		size += len(p)
	}
	if mode&relayed == 0 && c.out.canJoin(size+frameOverhead) {
		put(&c.out.queue, pieces, 0)
		joined = c.out.join(size)
		return nil
	}
	if mode&noWait != 0 {
		c.keepKernelShallow()
	}
	if !c.state.HasRoom() {
		var err error
		if own, err = c.awaitRoom(mode, size); err != nil {
			return err
		}
	}
	if size >= largeWrite && mode&(relayed|forced) == 0 {
		if done, err := c.affordWrite(mode, size, msg, pieces); done {
			return err
		}
	}
	codec := c.receiver.codec()
	if mode&framed == 0 {
		codec = nil
	} else if codec == nil {
		pieces = [][]byte{msg}
	}

	alone, sent := (size > 0 || codec != nil) && c.leavesAlone(size, mode), 0
	if alone && c.clearAhead() {
		// It goes past the queue, which then gets only what the socket refuses. That saves a
		// large write a copy, and a lone reply 4% of its time.
		if t := c.turn; t != nil && size+frameOverhead <= len(t.scratch) && (codec != nil || len(pieces) > 1) {
			whole, err := assemble(t.scratch[:0], codec, msg, pieces)
			if err != nil || len(whole) == 0 {
				return err
			}
			codec, pieces, size = nil, [][]byte{whole}, len(whole)
		}
		if codec == nil && (len(pieces) == 1 || size >= largeWrite) {
			if sent = c.noteSent(c.transport.WriteRaw(pieces)); sent == size {
				return nil
			}
		}
	}

	q := c.tail()
	if !c.state.TakesWrites() {
		c.measureOutput()
		return c.closedError() // A send has just failed.
	}
	if codec != nil {
		var err error
		if size, err = c.encode(q, codec, msg); err != nil {
			return err
		}
	} else {
		put(q, pieces, sent)
	}
	if mode&forced != 0 {
		return c.queued(size-sent, alone)
	}
	return c.wrote(size-sent, alone, own)
}

// unlockAfterWrite is unlock, less the wake-ups if the write only joined a batch, which concerns nobody.
func (c *Conn) unlockAfterWrite(joined *bool) {
	if *joined {
		c.mu.Unlock()
	} else {
		c.unlock()
	}
}

// assemble appends a write to dst in one piece: its frame if there is a codec, or else its pieces.
func assemble(dst []byte, codec Codec, msg []byte, pieces [][]byte) ([]byte, error) {
	if codec != nil {
		return codec.Encode(dst, msg)
	}
	for _, p := range pieces {
		dst = append(dst, p...)
	}
	return dst, nil
}

// tail returns the queue that a new write joins: behind the reserved replies, if there are any.
func (c *Conn) tail() *buffer.Queue {
	if c.state.Output.Has(state.Reserved) {
		return c.out.replies.Behind()
	}
	return &c.outbox().queue
}

// put copies pieces to q, less their first skip bytes.
func put(q *buffer.Queue, pieces [][]byte, skip int) {
	for _, p := range pieces {
		n := min(skip, len(p))
		skip -= n
		q.Append(p[n:])
	}
}

// encode adds msg to q as the codec, if any, encodes it, and returns the frame's size.
func (c *Conn) encode(q *buffer.Queue, codec Codec, msg []byte) (int, error) {
	if codec == nil {
		q.Append(msg)
		return len(msg), nil
	}
	need := len(msg) + frameOverhead
	if need > smallFrame && q.Len() > 0 && !q.Fits(need) {
		return c.encodeAside(q, codec, msg)
	}
	room := q.Spare(need)
	frame, err := codec.Encode(room[:0], msg)
	switch {
	case err != nil:
		c.measureOutput()
		return 0, err
	case unsafe.SliceData(frame) == &room[0]:
		q.Extend(len(frame))
	default:
		q.Append(frame)
	}
	return len(frame), nil
}

// encodeAside is for a queue that may keep its buffers for long. One of the message's size would
// stay nearly empty if the codec compresses the message, or refuses it.
func (c *Conn) encodeAside(q *buffer.Queue, codec Codec, msg []byte) (int, error) {
	scratch := c.buffers().Get(len(msg) + frameOverhead)
	defer c.buffers().Put(scratch)
	frame, err := codec.Encode(scratch.B, msg)
	if err != nil {
		return 0, err
	}
	q.Append(frame)
	return len(frame), nil
}

// noteTail follows each addition to the tail.
func (c *Conn) noteTail(size int) {
	if c.state.Output.Has(state.Reserved) {
		c.out.replies.Wrote(int64(size))
	}
}

// clearAhead flushes, and reports whether a write may now go straight to the socket.
func (c *Conn) clearAhead() bool {
	if !c.transport.Direct() || c.state.Transport.Has(state.Limited) {
		return false
	}
	if c.out.outbox != nil {
		c.flush()
	}
	return c.out.outbox == nil && c.state.CanSend()
}

// wrote follows every write that has queued size bytes at the tail, and sees to it that they
// leave. own says that the write is known to be the connection's own reply.
func (c *Conn) wrote(size int, now, own bool) error {
	err := c.queued(size, now)
	if c.state.Output.Has(state.Full) && (own || c.calledByCallback()) {
		c.countOwnReply(size)
	}
	return err
}

// queued is wrote for a write that never pauses the reading.
func (c *Conn) queued(size int, now bool) error {
	c.noteTail(size)
	c.sendQueued(now)
	if !c.state.TakesWrites() {
		return c.closedError()
	}
	return nil
}

// awaitRoom is for a write that finds no room. It returns nil when the write may go ahead, and
// reports whether it is the connection's own reply, which does not wait behind others.
func (c *Conn) awaitRoom(mode writeMode, size int) (own bool, err error) {
	out := &c.state.Output
	switch {
	case !c.state.TakesWrites():
		return false, c.closedError()
	case mode&(relayed|forced) != 0:
		return false, nil
	case c.isWithinAllowance(mode, size) && c.calledByCallback():
		return true, nil
	case mode&noWait != 0:
		out.OweWritable(true)
		return false, ErrFull
	}
	w := c.newWaiter(isFirstWithRoom)
	w.isReply = c.callingCall() != nil
	if !w.isReply && !c.calledByCallback() {
		c.keepKernelShallow() // Replies and pings must pass what this writer streams.
	}
	out.KeepWriters(true)
	c.remeasureTasks()
	c.wait(context.Background(), forWriter, w)
	if line := c.rare.waiters; line == nil || len(line.writers) == 0 {
		out.KeepWriters(false)
	}
	if !c.state.TakesWrites() {
		return false, c.closedError()
	}
	return false, nil
}

// isWithinAllowance reports whether the connection's own callback may write to its full output.
// A small write may. So may any that finds the output only just full, so that a handler which
// writes once for each message is paused before it would have to wait.
func (c *Conn) isWithinAllowance(mode writeMode, size int) bool {
	if c.out.outbox != nil {
		size += c.out.excess
	}
	if mode&noWait != 0 {
		return size < ownAllowance // Using all of it would pause the reading.
	}
	return size <= ownAllowance || c.pending() < int64(c.settings().OutputLimit+ownAllowance) && c.out.files() <= maxFiles &&
		!c.out.isStreaming()
}

func isFirstWithRoom(c *Conn, w *waiter) bool {
	return c.rare.waiters.writers[0] == w && (!c.state.Output.Has(state.Full) || !c.state.TakesWrites())
}

// Flush sends what has been gathered, and waits until the kernel has all that was written
// before the call. It fails if that output was lost, or when ctx ends.
func (c *Conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.unlock()
	err := c.awaitFlushed(ctx)
	if err == nil && c.transport.AwaitWritten() {
		err = c.awaitFlushed(ctx)
	}
	return err
}

func (c *Conn) awaitFlushed(ctx context.Context) error {
	c.flush()
	mark := c.markOutput()
	if !c.hasSent(mark) {
		w := c.newWaiter(func(c *Conn, w *waiter) bool { return c.hasSent(w.mark) })
		w.mark = mark
		c.wait(ctx, forFlush, w)
	}
	switch {
	case !c.hasSent(mark):
		return ctx.Err()
	case c.state.Transport.Has(state.Broken) && c.cause() != nil, // A peer that has everything may answer Close with a reset.
		c.state.Life.Phase() >= state.Closed && c.state.Output.End() == state.CutEnd,
		errors.Is(c.cause(), ErrUndelivered):
		return c.closedError()
	}
	return nil
}

// An outputMark is a place in the output. Flush waits for one, because the output never
// becomes empty while others keep writing.
type outputMark struct {
	box *outbox // nil if the place is unknown, because a reserved reply comes before it
	end int64   // what its queue will have removed by then
}

func (c *Conn) markOutput() outputMark {
	box := c.out.outbox
	if box == nil || c.state.Output.Has(state.Reserved) {
		return outputMark{}
	}
	return outputMark{box, box.queue.Removed() + box.queue.Len()}
}

func (c *Conn) hasSent(m outputMark) bool {
	if !c.state.Output.Has(state.Pending) {
		return true
	}
	return m.box != nil && (m.box != c.out.outbox || m.box.queue.Removed()-c.transport.Held() >= m.end)
}
