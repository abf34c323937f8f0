package endpoint

import (
	"context"
	"fmt"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

// This file asks for the memory that input needs: a frame, a handshake, and what a protocol makes
// of them. While the connection waits for that, the bytes stay in the kernel and no timeout runs.

// frugalRead is the size of a read that stays within the allowance.
const frugalRead = budget.Allowance / 2

// affordRead returns how much of size may be read now. With 0, the reading has been paused.
func (c *Conn) affordRead(size int) int {
	if c.state.Transport.Has(state.Handshaking) {
		return state.MinRead // It has asked for itself.
	}
	buffered := c.in.buf.Len()
	if !c.budget().Roomy() {
		size = min(size, max(buffered, frugalRead))
	}
	unasked := c.extras().charged + c.parts().tasks.pinned()
	if buffered < frugalRead && unasked <= budget.Allowance {
		return size
	}

	whole := c.frameSize()
	need := c.in.buf.CapAfterRoom(size)
	if c.transport.HasTLS() {
		records, _ := c.transport.Footprint()
		need = c.in.buf.CapAfter(buffer.SizeFor(size + int(records))) // Records are decrypted whole, whatever room there is.
	}
	if whole > buffered {
		const recordOverhead = 64 // under TLS
		need = max(buffer.SizeFor(whole), c.in.buf.Cap())
		size = min(size, whole-buffered)
		if !c.transport.Direct() {
			size += recordOverhead
		}
	}
	if need <= max(c.in.buf.Cap(), budget.Allowance) && unasked <= budget.Allowance {
		return size
	}
	total := unasked + c.extras().reserved + int64(need)
	if !c.account().input.Ask(c.askAs(c.inputKind(total, whole > buffered)), total) {
		c.pause(state.ByMemory, true)
		return 0
	}
	return size
}

// frameSize returns the size of the frame that has begun to arrive, or 0 if the codec cannot tell.
func (c *Conn) frameSize() int {
	codec, ok := c.receiver.codec().(interface{ FrameSize(buf []byte) int })
	if !ok || !c.state.Input.Has(state.PartialFrame) || c.state.Life.Phase() != state.Open || c.inCallback() {
		return 0
	}
	most := frameLimit
	if bounded, ok := c.receiver.codec().(interface{ MaxFrame() int }); ok {
		most = bounded.MaxFrame()
	}
	if size := codec.FrameSize(c.in.buf.Bytes()); size <= most {
		return size
	}
	return 0 // The method may come from a codec that this one embeds, and that frames otherwise.
}

func (c *Conn) inputKind(size int64, whole bool) budget.Kind {
	switch {
	case c.settings().dialed:
		return budget.Backends
	case c.state.Transport.Has(state.Handshaking):
		return budget.Handshakes
	case c.parts().tasks.pinned() > budget.Allowance && c.extras().reserving == 0:
		return budget.Messages
	}
	return budget.InputKind(size, whole)
}

// heldKind returns the kind that the input counts as while it asks for nothing.
func (c *Conn) heldKind(size int64) budget.Kind {
	kind := c.inputKind(size, false)
	if kind != budget.Messages && c.inputIsStopped() {
		return budget.Stopped
	}
	return kind
}

// inputIsStopped reports whether a shutdown keeps the connection from reading. A callback may still call Read.
func (c *Conn) inputIsStopped() bool { return c.state.DrainStopsInput() && !c.inCallback() }

// askAs returns the kind in which a read, or a call of Go, asks for memory.
func (c *Conn) askAs(usual budget.Kind) budget.Kind {
	switch {
	case !c.extras().needsInput:
		return usual
	case c.settings().dialed:
		return budget.Needed
	}
	return budget.Nested
}

// affordHandshake reports whether a handshake may go on with what it holds, and n bytes more.
func (c *Conn) affordHandshake(n int) bool {
	if c.isCalm(n) {
		return true
	}
	total := c.usage().input + int64(n)
	granted := c.account().input.Ask(c.inputKind(total, true), total)
	c.pause(state.ByMemory, !granted)
	return granted
}

// protocolIsGrowing reports whether the protocol has a job that spans messages.
func (c *Conn) protocolIsGrowing() bool {
	return c.extras().growing || c.extras().needsInput || c.isOvercharged()
}

// isOvercharged reports whether Charge is what has made memory short, and this connection has a part in that.
func (c *Conn) isOvercharged() bool {
	return c.extras().charged > budget.Allowance && c.budget().KeptTooMuch()
}

// wantsInputMemory reports whether the frame or handshake that the input last asked for is unfinished.
func (c *Conn) wantsInputMemory() bool {
	s, claim := &c.state, &c.rare.extras.account.input
	switch {
	case s.Transport.Has(state.Handshaking):
		return true
	case s.Closing() || c.inputIsStopped():
		return false
	case claim.Kind() == budget.Messages && c.parts().tasks.pinned() <= budget.Allowance:
		return false // It asks again, in another line.
	}
	return s.Input.Has(state.Undecoded|state.PartialFrame) || c.loadSignals().Has(state.Readable) || c.inCallback()
}

// endInputJob follows a frame or a handshake, and gives up what was promised for it. The next goes
// to the back of the line, unless both are parts of one job of the protocol's.
func (c *Conn) endInputJob() {
	switch x := c.extras(); {
	case x.account == nil:
	case c.state.Closing():
		x.account.input.Settle()
	case x.reserving > 0:
	case c.protocolIsGrowing() && !c.inputIsStopped():
		x.account.input.Spend()
	default:
		x.account.input.Settle()
	}
}

// inputAwaitsPeer reports whether the input's memory is held for bytes that the peer has not sent.
func (c *Conn) inputAwaitsPeer(claim *budget.Claim) bool {
	s, x := &c.state, c.extras()
	if s.Paused() || claim.Waiting() || claim.Kind() == budget.Messages || c.transport.InputWaits() {
		return false
	}
	if s.Transport.Has(state.Handshaking) {
		return s.Transport.Has(state.HandshakeWaits)
	}
	if s.Input.Has(state.Awaited) {
		return true
	}
	if x.asked > budget.Allowance && x.peerWaits > 0 {
		return int(x.peerWaits) >= c.parts().tasks.unfinished()
	}
	return !c.loadSignals().Has(state.Scheduled) && (s.InsideFrame() || claim.Favoured() && c.isOvercharged())
}

// Charge counts memory that a protocol keeps for this peer, such as its subscriptions, against the
// Reactor's MaxBuffered. A negative size gives it back, and whatever is left is given back after
// OnClose. It never waits, but while memory is short the connection's next input waits its turn.
// One that is charged more than the whole limit is aborted with [ErrMemoryLimit].
// Package kit has the tools that ask before they take.
func (c *Conn) Charge(bytes int) {
	c.mu.Lock()
	defer c.unlock()
	if c.state.Life.Phase() == state.Finished {
		return
	}
	c.setCharge(max(c.extras().charged+int64(bytes), 0))
	if c.extras().charged > c.budget().Limit() {
		c.evict()
	}
}

func (c *Conn) setCharge(bytes int64) {
	x := c.makeExtras()
	c.budget().Keep(x.charged, bytes)
	x.charged = bytes
}

// dropCharges also frees an unfinished message, since its codec may get no callback at the end.
func (c *Conn) dropCharges() {
	if x := c.extras(); x != &noExtras {
		c.buffers().Retire(x.message)
		x.message = nil
		x.reserved = 0
		x.asked = 0
		c.setCharge(0)
	}
}

// Reserve waits until the protocol may have n more bytes, and counts them. whole says that its job needs no more.
func (core) Reserve(ctx context.Context, c *Conn, n int, whole bool) error {
	c.mu.Lock()
	defer c.unlock()
	x := c.makeExtras()
	if x.reserved > 2*c.budget().Limit() {
		return fmt.Errorf("%w: it holds %d bytes already, and the limit is %d", ErrMemoryLimit, x.reserved, c.budget().Limit())
	}
	x.reserving++
	defer func() { x.reserving-- }()
	for !c.isCalm(n) && x.reserved+x.charged+int64(n) > budget.Allowance {
		if c.state.Closing() {
			return c.closedError()
		}
		total := c.usage().input + int64(n)
		if c.account().input.Ask(c.inputKind(total, whole), total) {
			break
		}
		c.wait(ctx, forCaller, c.newWaiter(inputIsGranted))
		if err := ctx.Err(); err != nil {
			c.account().input.Spend() // The others that wait ask again.
			return err
		}
	}
	c.take(n)
	x.asked += int64(n)
	x.growing = x.growing || !whole && x.asked > budget.Allowance
	return nil
}

func inputIsGranted(c *Conn, _ *waiter) bool {
	a := c.extras().account
	return a == nil || !a.input.Waiting() || c.state.Closing()
}

// TryReserve is Reserve for memory that the protocol can do without.
func (core) TryReserve(c *Conn, n int) bool {
	c.mu.Lock()
	defer c.unlock()
	total := c.usage().input + int64(n)
	granted := c.isCalm(n) || c.account().input.Try(c.inputKind(total, false), total)
	if granted {
		c.take(n)
	}
	return granted
}

// take counts n bytes without asking. A negative n gives them back.
func (c *Conn) take(n int) {
	if c.state.Life.Phase() != state.Finished {
		x := c.makeExtras()
		x.reserved = max(x.reserved+int64(n), 0)
	}
}

// Count adds n bytes without asking, or gives them back. Of those that come back, Reserve had counted
// asked. The jobs of a connection share one place in line, which ends with the last.
func (core) Count(c *Conn, n, asked int) {
	c.mu.Lock()
	defer c.unlock()
	c.take(n)
	if asked == 0 {
		return
	}
	x := c.makeExtras()
	x.asked = max(x.asked-int64(asked), 0)
	if x.asked > budget.Allowance {
		return
	}
	x.growing = false
	if !c.state.Input.Has(state.PartialFrame) {
		c.endInputJob()
	}
}

// AwaitPeer is Blocking for a wait in which the peer is to blame for the memory that Reserve has counted.
func (core) AwaitPeer(c *Conn, wait func()) {
	c.countPeerWait(1)
	defer c.countPeerWait(-1)
	c.Blocking(wait)
}

func (c *Conn) countPeerWait(delta int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.makeExtras().peerWaits += delta
}

func (core) AwaitsMemory(c *Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state.Input.PausedBy(state.ByMemory)
}

func (core) NeedInput(c *Conn, needed bool) {
	c.mu.Lock()
	defer c.unlock()
	x := c.makeExtras()
	x.needsInput = needed
	if x.account != nil { // Whatever is in line asks again, as another kind.
		x.account.input.Settle()
		x.account.work.Settle()
	}
}
