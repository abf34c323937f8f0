package endpoint

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/wharf/wharf/internal/state"
)

// Pipe joins two connections: from the next message on, each one's input, buffered
// bytes included, is written to the other, past the codecs and the handlers.
//
// An end is not read while the other is over its output limit. A half-close is passed on as a
// half-close, and when one end closes, the other follows.
//
// No peer takes part of a stream for the whole. If its stream is cut short, by a reset, a timeout
// or a close with input unread, it gets the bytes that came before, and then a reset.
//
// Shutdown lets the streams flow until the peers end them. Handlers still get OnShutdown and
// OnClose. If Pipe fails, it closes both ends.
func Pipe(a, b *Conn) error {
	err := errors.New("endpoint: Pipe needs two connections")
	if a != b {
		ends := &[2]pipeEnd{{conn: a}, {conn: b}}
		ends[0].other, ends[1].other = &ends[1], &ends[0]
		err = errPiped
		if !a.isPiped() && !b.isPiped() {
			err = errors.Join(ends[0].attach(), ends[1].attach())
		}
	}
	if err != nil {
		a.leaveFailedPipe()
		b.leaveFailedPipe()
	}
	return err
}

var errPiped = errors.New("endpoint: the connection is in a Pipe already")

// isPiped is asked before either end is attached, because an attached end sends its input at once.
func (c *Conn) isPiped() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pipe() != nil
}

// A pipeEnd is one connection of a Pipe. Neither end takes the other's lock while it holds its
// own. Each shows its status, and the other follows that in a chore.
type pipeEnd struct {
	conn   *Conn
	other  *pipeEnd
	status atomic.Uint32 // a pipeStatus, written under conn's lock

	relaying bool // under conn's lock: its turn is writing the buffered input to the other end, without that
}

// pipe returns nil unless the connection is one end of a Pipe.
func (c *Conn) pipe() *pipeEnd { return c.parts().pipe }

func (p *pipeEnd) isRelaying() bool { return p != nil && p.relaying }

func (p *pipeEnd) attach() error {
	c := p.conn
	c.mu.Lock()
	defer c.unlock()
	if c.pipe() != nil {
		p.status.Store(uint32(pipeLost | pipeClosed)) // The other end must not wait for this one.
		return errPiped
	}
	c.makeParts().pipe = p
	c.state.Receiver.Add(state.Streams)
	if c.state.Closing() {
		if c.state.Input.End() == state.NotEnded || c.state.Input.Has(state.Undecoded|state.PartialFrame) {
			c.markCut()
		}
		return c.closedError()
	}
	c.state.Input.RetellEnd()
	c.receiverChanged()
	c.followPipe()
	return nil
}

func (c *Conn) leaveFailedPipe() {
	c.mu.Lock()
	defer c.unlock()
	if c.pipe() != nil {
		c.followPipe()
	}
	c.close(ReasonOrderly, nil)
}

// OnMessage passes input to the other end. It never waits, and never pauses that end: both
// directions may be full at once. What an end that has been lost cannot take is dropped.
func (p *pipeEnd) OnMessage(_ *Conn, data []byte) error {
	if p.other.conn.write(relayed|inner, nil, [][]byte{data}) != nil {
		p.conn.mu.Lock()
		defer p.conn.unlock()
		p.conn.markCut()
	}
	return nil
}

// beginRelay precedes OnMessage. A close meanwhile cannot tell whether the buffered input will
// have been passed on, so it leaves that to endRelay, and the other end hears of it only then.
func (c *Conn) beginRelay() { c.pipe().relaying = c.in.buf.Len() > 0 }

func (c *Conn) endRelay(delivered bool) {
	if c.pipe().relaying && !delivered {
		c.markCut()
	}
	c.pipe().relaying = false
	c.followPipe()
}

func (c *Conn) showPipeStatus() {
	if p := c.rare.pipe; p != nil {
		if status := uint32(p.currentStatus()); status != p.status.Load() {
			p.status.Store(status)
			p.other.conn.requestChore()
		}
	}
}

// followPipe acts on the other end's status.
func (c *Conn) followPipe() {
	status := c.otherEnd()
	if c.state.Closing() {
		if end := status.end(); end != state.NotEnded && c.awaitsOtherEnd() {
			c.endOutput(end)
		}
		return
	}
	if status&pipeDraining != 0 {
		c.beginDrain() // The other end's shutdown waits for this one, whichever set it is in.
	}
	c.pause(state.ByReceiver, status&pipeFull != 0)
	c.state.Receiver.Put(state.SourceCut, status&pipeLost != 0)
	if end := status.end(); end != state.NotEnded && c.state.Output.End() == state.NotEnded {
		c.endOutput(end)
	}
	if status&pipeClosed != 0 {
		c.close(ReasonOrderly, nil)
	}
}

// awaitsOtherEnd reports whether a closing end has yet to learn if its peer gets the whole stream.
// Only the other end knows whether it has input left, and it says so when it closes in turn.
func (c *Conn) awaitsOtherEnd() bool {
	return c.pipe() != nil && c.state.Life.Phase() == state.Flushing && c.state.Output.End() == state.NotEnded
}

// cutPipedStreams is for an end that begins to close. Neither peer may take a stream that this
// cuts short for a whole one: the other end's peer, whose input this is, or this end's own.
func (c *Conn) cutPipedStreams() {
	if c.state.ShutdownCutsInput() || c.hasUnreadInput() {
		c.markCut()
	}
	if c.reason() != ReasonOrderly || c.state.Drain.Has(state.Reached) {
		c.state.Output.Finish(cmp.Or(c.otherEnd().end(), state.CutEnd))
	} else {
		c.state.Output.Finish(c.otherEnd().end())
	}
}

func (c *Conn) otherEnd() pipeStatus { return pipeStatus(c.rare.pipe.other.status.Load()) }
