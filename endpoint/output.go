package endpoint

import (
	"fmt"
	"math"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/order"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

const (
	// flushBudget is how much one flush sends before it leaves the rest to a chore.
	flushBudget = 1 << 20
	// maxFiles is how many file ranges may be pending before writes wait. Each keeps a file open.
	maxFiles = 8
	// ownAllowance is how much a connection's own replies may add to a full output before
	// its reading pauses. So a pong passes the bulk that others have written.
	ownAllowance = 4 << 10
	// shallowKernel is how much unsent output the kernel keeps for a connection on which delay matters.
	shallowKernel = 16 << 10
)

// output is what has been written and not yet taken by the transport. state.Output has the
// rest of this part.
type output struct {
	*outbox // nil while nothing is pending or reserved
}

// An outbox is pooled, and lent to a connection while it has output.
type outbox struct {
	queue     buffer.Queue      // in order, and not yet encrypted
	replies   order.Line[stage] // the reserved places, and what waits behind them
	awaited   order.Number      // a shutdown waits for the places before this one
	passed    order.Number      // the places before this one do not count against GoLimit
	batchRoom int               // see measureBatch
	excess    int               // what own replies have added since the output became full
	reported  int64             // this connection's part of Stats.Pending
	streaming bool              // a write is being sent from its caller's slice, in the first place
}

func (o output) isStreaming() bool { return o.outbox != nil && o.streaming }

// partOfShared returns this connection's part of the broadcasts that it holds with others.
func (o output) partOfShared() int64 {
	if o.outbox == nil {
		return 0
	}
	return o.queue.PartOfShared() + o.replies.Behind().PartOfShared()
}

func (o output) pending() int64 {
	if o.outbox == nil {
		return 0
	}
	return o.queue.Len() + o.replies.Bytes()
}

func (o output) files() int {
	if o.outbox == nil {
		return 0
	}
	return o.queue.Files() + o.replies.Behind().Files()
}

// front returns the output that may leave, or nil.
func (o output) front() *buffer.Queue {
	if o.outbox == nil {
		return nil
	}
	return &o.queue
}

// footprint returns the memory that the output holds alone, and that it shares with a Group's other members.
func (o output) footprint() (owned, shared int64) {
	if o.outbox == nil {
		return 0, 0
	}
	owned, shared = o.queue.Footprint()
	behindOwned, behindShared := o.replies.Footprint()
	return owned + behindOwned, shared + behindShared
}

func (c *Conn) outbox() *outbox {
	if c.out.outbox == nil {
		c.out.outbox = c.loop().conns.spareOutboxes.Get().(*outbox)
	}
	return c.out.outbox
}

// Pending returns how many bytes have been written and not yet handed to the kernel.
func (c *Conn) Pending() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pending()
}

func (c *Conn) pending() int64 { return c.out.pending() + c.transport.Buffered() }

// lag is the pending output that takes memory, which files do not.
func (c *Conn) lag() int64 {
	if box := c.out.outbox; box != nil {
		return c.pending() - box.queue.FileBytes() - box.replies.Behind().FileBytes()
	}
	return c.pending()
}

// untaken is how much output the peer has not acknowledged, and unsent how much has not left this machine.
func (c *Conn) untaken() int { return c.transport.Untaken(c.state.Transport.Has(state.FINSent)) }
func (c *Conn) unsent() int  { return c.transport.Unsent(c.state.Transport.Has(state.FINSent)) }

// measureOutput brings the state up to date after the amount of output has changed.
func (c *Conn) measureOutput() {
	out, pending, awaited := &c.state.Output, c.pending(), c.transport.Awaited()
	if pending == 0 && !awaited && !out.Has(state.Reserved) {
		c.returnOutbox()
		return
	}
	box := c.outbox()
	box.batchRoom = 0
	full := pending >= int64(c.settings().OutputLimit) || c.out.files() >= maxFiles || box.streaming ||
		(pending > 0 || awaited) && c.state.OutputIsHeld() && c.budget().OutputIsShort()
	out.Measured(pending > 0 || awaited, full)
	if !full {
		box.excess = 0
		c.pause(state.ByOutput, false)
	}
	if !out.Has(state.Blocked) {
		pending = 0
	}
	c.reportPending(pending)
}

func (c *Conn) returnOutbox() {
	if box := c.out.outbox; box != nil {
		c.reportPending(0)
		box.queue.Clear()
		c.out.outbox, box.excess, box.batchRoom = nil, 0, 0
		c.loop().conns.spareOutboxes.Put(box)
		c.state.Output.Measured(false, false)
		c.pause(state.ByOutput, false)
	}
}

func (c *Conn) reportPending(pending int64) {
	if box := c.out.outbox; box.reported != pending {
		c.loop().pending.Add(pending - box.reported)
		box.reported = pending
	}
}

// countOwnReply pauses the reading if the connection's own replies keep its output full. Output
// from elsewhere never does: two proxied peers would each wait for the other to read.
func (c *Conn) countOwnReply(size int) {
	if c.out.excess += size; c.out.excess >= ownAllowance {
		c.pause(state.ByOutput, true)
	}
}

// keepKernelShallow has the kernel refuse output as soon as the peer falls behind. It would otherwise
// take megabytes, which nothing can pass and no writer can see.
func (c *Conn) keepKernelShallow() {
	if !c.state.Transport.Has(state.Shallow) && c.state.TakesWrites() && !c.state.Input.PausedBy(state.HoldsMessages) {
		c.state.Transport.Add(state.Shallow)
		c.transport.LimitUnsent(shallowKernel)
	}
}

// deepenKernel gives the kernel its room back when the reading has been stopped. The peer may
// be one that writes all its requests before it reads.
func (c *Conn) deepenKernel() {
	if c.state.Input.PausedBy(state.HoldsMessages) && c.state.Output.Has(state.Blocked) {
		c.state.Transport.Remove(state.Shallow)
		c.transport.LimitUnsent(0)
	}
}

// flush sends pending output until the transport is full, and after the last of it the end
// of the stream, if that is due. Whoever holds the lock may call it: it needs no worker.
func (c *Conn) flush() {
	c.state.Output.FlushLater(false)
	for budget := flushBudget; c.state.CanSend() && c.transport.CanWrite(c.out.front()); {
		if budget <= 0 {
			c.state.Output.FlushLater(true)
			break
		}
		budget -= c.noteSent(c.transport.Write(c.out.front(), c.allowed(outbound, math.MaxInt)))
	}
	c.measureOutput()
	if c.state.EndIsDue() && c.state.CanSend() {
		c.sendEnd()
	}
}

// flushAfterEvent is flush in a chore, where the transport may have reported room.
func (c *Conn) flushAfterEvent() {
	c.state.Output.Block(false)
	c.flush()
}

// noteSent accounts for one write to the transport, and returns how many bytes it took.
func (c *Conn) noteSent(s transport.Sent) int {
	switch {
	case s.Wire > 0:
		c.settings().counters.sent.Add(uint64(s.Wire))
		c.noteOutput(s.Wire)
		c.countTraffic(outbound, s.Wire)
	case s.Err != nil:
		c.transportFailed(s.Err)
	case s.Blocked && !c.lower(state.Writable):
		// If the signal was set, its event may have come after this write, so the caller tries again.
		c.state.Output.Block(true)
		c.remeasureTasks()
	}
	return s.Wire
}

// endOutput says that nothing more will be written, and how the peer is to learn that.
func (c *Conn) endOutput(end state.End) {
	c.state.Output.Finish(end)
	c.flush()
}

func (c *Conn) sendEnd() {
	if c.transport.AwaitWritten() {
		c.flush() // It comes back here once that has left.
		return
	}
	end := c.state.Output.End()
	if end == state.CleanEnd {
		c.transport.AnnounceEnd(c.cause(), c.ShuttingDown())
		if c.transport.CanWrite(nil) && !c.state.Output.Has(state.FlushDue) {
			c.flush() // It comes back here once that announcement has left.
			return
		}
	}
	if end != state.CutEnd { // Otherwise a reset follows the output.
		if err := c.transport.CloseWrite(end == state.BareEnd); err != nil {
			c.transportFailed(err)
			return
		}
		c.state.Transport.Add(state.FINSent)
	}
	c.state.Output.SentEnd()
	c.linger()
}

// dropOutput forgets pending output, and adds that loss to the cause, with what the kernel held.
func (c *Conn) dropOutput(reason Reason, inKernel int) {
	left := max(c.transport.Buffered()+int64(inKernel)-c.transport.HandshakeOutput(), 0) // A handshake's bytes are nobody's loss.
	lost, unfilled := c.out.pending()+left, c.dropReplies()
	if lost > 0 {
		c.undelivered(reason, fmt.Sprintf("%d bytes", lost))
	} else if unfilled {
		c.undelivered(reason, "a reserved reply")
	}
	if lost > 0 || unfilled {
		c.state.Output.Cut() // An end of stream would pass for the end of the data.
	}
	c.transport.DropOutput()
	c.state.Output.Block(false)
	c.state.Output.FlushLater(false)
	c.returnOutbox()
}

// dropProtectedOutput forgets what was written for a TLS session that has failed.
func (c *Conn) dropProtectedOutput(reason Reason) {
	keep := c.transport.Unprotected()
	if lost := c.out.pending() - keep; c.dropReplies() || lost > 0 {
		c.undelivered(reason, fmt.Sprintf("%d bytes", lost))
		kept := c.buffers().Queue()
		c.out.queue.MoveTo(kept, keep)
		c.out.queue.Clear()
		kept.MoveTo(&c.out.queue, keep)
		c.buffers().PutQueue(kept)
	}
	c.measureOutput()
}
