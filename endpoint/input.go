package endpoint

import (
	"math"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// A peer that stops reading leaves the replies to its last read in memory. So the largest
// reads are not made while a loop's connections have this much output waiting for full sockets.
const stalledOutput = 1 << 20

// input is what has been read and not delivered. c.state.Input has the rest of this part.
type input struct {
	// buf is nil when it is empty, outside a turn. While the turn decodes, it moves the
	// buffer's offset without the lock.
	buf *buffer.Buffer
}

// PauseReading holds back messages, from the next one on, and the end of the
// stream. The peer's writes stall once the kernel's buffers fill.
func (c *Conn) PauseReading() {
	c.mu.Lock()
	defer c.unlock()
	c.pause(state.ByUser, true)
}

// ResumeReading undoes PauseReading.
func (c *Conn) ResumeReading() {
	c.mu.Lock()
	defer c.unlock()
	c.pause(state.ByUser, false)
}

// pause is how the other parts stop the reading, each for its own reason, and start it again.
func (c *Conn) pause(reason state.Pause, on bool) {
	if !on && c.state.Input.PausedBy(reason) {
		c.noteResumed()
	}
	c.state.Input.Pause(reason, on)
}

// borrowBuffer lends the connection the turn's buffer, so that a request takes none from a pool.
func (c *Conn) borrowBuffer(t *turn) {
	if c.in.buf == nil && c.state.Input.Size.Bytes() == state.MinRead {
		c.in.buf, t.spare = t.spare, nil
	}
}

// returnBuffer leaves the connection only what is undelivered, in a buffer that fits it.
func (c *Conn) returnBuffer(t *turn) {
	if t.spare == nil && c.in.buf.Reuse(state.MinRead) {
		t.spare, c.in.buf = c.in.buf, nil
	} else if c.in.buf != nil {
		c.shrinkInput()
	}
}

func (c *Conn) shrinkInput() { c.in.buf = c.buffers().Shrink(c.in.buf) }

func (c *Conn) dropInput() {
	c.buffers().Put(c.in.buf)
	c.in.buf = nil
}

// fill reads once into the input buffer, and returns how many bytes the socket gave. It
// pauses the reading instead if that needs memory which it must wait for.
func (c *Conn) fill() int {
	size := c.state.Input.Size.Bytes()
	if size == state.MaxRead && c.loop().pending.Load() > stalledOutput {
		size /= 4
	}
	if !c.isCalm(size + 2*c.in.buf.Cap()) {
		size = c.affordRead(size)
	}
	if size == 0 {
		return 0
	}
	var r transport.Received
	buffered := c.in.buf.Len()
	if c.transport.Direct() {
		room := c.buffers().Room(&c.in.buf, size)
		r = c.transport.ReadRaw(room[:c.allowed(inbound, len(room))], c.beginRead())
		c.in.buf.Extend(r.Wire)
	} else {
		r = c.transport.ReadRecords(&c.in.buf, size, c.allowed(inbound, math.MaxInt), c.beginRead())
	}
	c.state.Input.Size.Note(r.Wire, r.Filled)
	if r.Added {
		c.state.Input.Arrived()
	}
	// A handler that blocks is to hold no more than it needs. But a handshake reads beside the
	// callback that started it, whose message is still in the buffer.
	if size > 4*state.MinRead && !c.state.Transport.Has(state.Handshaking) {
		c.shrinkInput()
	}
	c.endRead(r, c.in.buf.Len()-buffered)
	return r.Wire
}

// discardInput reads and drops what a closing connection's peer still sends.
func (c *Conn) discardInput() {
	scrap := c.buffers().Get(state.MaxRead / 4)
	c.endRead(c.transport.ReadRaw(scrap.Spare(), c.beginRead()), 0)
	c.buffers().Put(scrap)
}

// beginRead uses up the loop's event first, so that one which comes during the read is kept.
func (c *Conn) beginRead() transport.ReadMode {
	signals := state.Signals(c.signals.And(^uint32(state.Readable)))
	switch {
	case c.state.Transport.Has(state.Broken):
		return transport.AfterFailure
	case signals.Has(state.ReadToEnd):
		return transport.ToEnd
	}
	return transport.Usual
}

// endRead tells the other parts what a read has found, and how much it has added to the buffer.
func (c *Conn) endRead(r transport.Received, added int) {
	if r.More {
		c.raise(state.Readable)
	}
	if r.Wire > 0 {
		c.settings().counters.received.Add(uint64(r.Wire))
		c.noteInput()
		c.countTraffic(inbound, r.Wire)
	}
	if c.state.Tasks.Has(state.AfterRead|state.AfterDecode) && (r.Added || !r.Filled) { // Part of a TLS record is not input yet.
		c.timerHasYielded()
	}
	if !c.transport.Direct() {
		c.noteRecords(r)
	} else if r.EOF && r.Err == nil && c.state.Transport.Has(state.ReadingFile) {
		return // sendfile may have taken a reset's error. The socket is read again afterwards.
	}
	if r.EOF {
		c.state.Transport.Add(state.SocketEnded)
	}
	if r.Err != nil {
		c.transportFailed(r.Err)
	}
	if r.End != state.NotEnded {
		c.state.Input.Finish(r.End)
	}
	if c.state.Drain.Has(state.OwesInput) {
		c.noteOwedRead(r, added)
	}
}

// readTheRest follows a failure of the transport, which no event may announce.
func (c *Conn) readTheRest() {
	c.raise(state.Readable | state.ReadToEnd)
	if c.state.Unhandled() && !c.state.Transport.Has(state.Handshaking) && !c.hasUnreadInput() {
		c.state.Input.Finish(state.CutEnd) // There is nothing to keep for a handler that may come.
	}
}

func (c *Conn) hasUnreadInput() bool {
	buffered := c.state.Input.Has(state.Undecoded|state.PartialFrame) && !c.pipe().isRelaying()
	return buffered || c.transport.HasUnread()
}

// takeInput removes the first n buffered bytes, for someone other than the codec.
func (c *Conn) takeInput(n int) []byte {
	taken := c.in.buf.Bytes()[:n]
	if n > 0 {
		c.in.buf.Off += n
	}
	c.state.Input.Taken(c.in.buf.Len() > 0)
	return taken
}
