package endpoint

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/wharf/wharf/internal/state"
)

// Read takes the bytes that follow the current message, buffered ones first, past
// the codec. That is how a large body streams. It works while a callback runs,
// one call at a time.
//
// It waits if there are none. Meanwhile the callback does not count against the pool's
// Max, even if another goroutine reads for it. If it waits on the callback's own goroutine,
// the functions of [Conn.AfterFunc] that fall due run there. It returns [io.EOF] at the peer's FIN,
// [ErrFrameTimeout] after a gap of FrameTimeout, and [ErrSilenceTimeout] after one of SilenceTimeout.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.unlock()
	for {
		if err := c.awaitInput(min(len(p), 1)); err != nil || len(p) == 0 {
			return 0, err
		}
		switch {
		case c.in.buf.Len() > 0:
			return copy(p, c.takeInput(min(len(p), c.in.buf.Len()))), nil
		case len(p) >= state.MinRead && c.transport.Direct() && (c.isCalm(0) || c.affordRead(1) > 0):
			r := c.transport.ReadRaw(p[:c.allowed(inbound, len(p))], c.beginRead())
			c.endRead(r, 0)
			if r.Wire > 0 {
				return r.Wire, nil
			}
		default:
			c.fillBehindMessage()
		}
	}
}

// ReadByte is Read for one byte.
func (c *Conn) ReadByte() (byte, error) {
	var one [1]byte
	_, err := c.Read(one[:])
	return one[0], err
}

// Peek returns the next n bytes that Read or the codec would get, and does not take them. It
// waits as Read does. With an error it returns the fewer bytes that there are. The result is
// valid until the next Read or Peek, or the end of the callback. n is at most 64 MiB.
func (c *Conn) Peek(n int) ([]byte, error) {
	if n < 0 || n > frameLimit {
		return nil, fmt.Errorf("endpoint: Peek of %d bytes, and the limit is %d", n, frameLimit)
	}
	buffered, err := c.peekAtLeast(n)
	n = min(n, len(buffered))
	return buffered[:n:n], err
}

// peekAtLeast returns all that is buffered, once that is n bytes or an error has come.
func (c *Conn) peekAtLeast(n int) ([]byte, error) {
	c.mu.Lock()
	defer c.unlock()
	if !c.inCallback() {
		return nil, errNoCallback
	}
	for {
		switch err := c.awaitInput(n); {
		case err == errNoCallback: //nolint:errorlint // returned bare
			return nil, err
		case err != nil || c.in.buf.Len() >= n:
			return c.in.buf.Bytes(), err
		}
		c.fillBehindMessage()
	}
}

func (core) Available(c *Conn) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.inCallback() || c.state.Closing() {
		return 0
	}
	return c.in.buf.Len() + c.transport.Available()
}

// SetReadDeadline makes Read and Peek fail with [os.ErrDeadlineExceeded] from t on, even a
// call that is already waiting. The zero time means never. Messages are not affected.
func (c *Conn) SetReadDeadline(t time.Time) {
	c.mu.Lock()
	defer c.unlock()
	c.setReadDeadline(t)
}

func (c *Conn) setReadDeadline(t time.Time) {
	if !t.Equal(c.extras().readDeadline) {
		c.makeExtras().readDeadline = t
	}
}

func (c *Conn) pastReadDeadline() bool {
	deadline := c.extras().readDeadline
	return !deadline.IsZero() && time.Until(deadline) <= 0
}

func (c *Conn) inCallback() bool {
	return c.turn != nil && c.turn.inCallback && c.state.Life.Phase() != state.Preamble
}

// awaitInput returns nil once n bytes are buffered, or the transport may be read.
func (c *Conn) awaitInput(n int) error {
	if !c.inCallback() {
		return errNoCallback
	}
	c.state.Input.Change()
	c.turn.readAhead = true
	var timeout error
	for {
		switch s := &c.state; {
		case s.Closing():
			return c.closedError()
		case n == 0:
			return nil
		case c.pastReadDeadline():
			return os.ErrDeadlineExceeded
		case c.in.buf.Len() >= n:
			return nil
		case s.Input.End() == state.CutEnd || s.Input.End() != state.NotEnded && s.Transport.Has(state.Broken):
			return c.failure()
		case s.Input.End() != state.NotEnded:
			return io.EOF
		case c.mayRead():
			return nil
		case timeout != nil:
			return timeout
		case c.timerMayRunInRead() && c.calledByCallback():
			c.runTimerInRead()
			continue
		}
		if outlived := c.sleepForInput(); outlived {
			return errNoCallback
		}
		if c.state.Timeouts.Has(state.WaitExpired) {
			timeout = ErrFrameTimeout
		} else if c.state.Timeouts.Has(state.SilenceEnded) {
			timeout = ErrSilenceTimeout // OnSilence cannot run inside this callback.
		}
		c.forgetExpiry()
		c.state.Input.EndWait()
	}
}

func (c *Conn) mayRead() bool {
	return c.loadSignals().Has(state.Readable) && !c.state.Transport.Has(state.Handshaking) && c.state.ReadsSocket()
}

// sleepForInput reports whether the callback has returned meanwhile, which it can if
// another goroutine reads for it.
func (c *Conn) sleepForInput() (outlived bool) {
	// The peer may be waiting for what was gathered, and the next write answers what it sends.
	c.stopGathering(c.turn)
	c.dropEmptyInput()
	c.forgetExpiry()
	c.noteProgress()
	c.noteDelivery() // The callback's time so far was not the peer's.
	c.state.Input.Await(!c.state.Life.Has(state.Opened) && !c.turn.received && c.in.buf.Len() == 0)

	ctx, w := context.Background(), c.newWaiter(inputIsDue)
	w.cannotRunTimers = c.timerMayRunInRead()
	if w.deadline = c.extras().readDeadline; !w.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, w.deadline)
		defer cancel()
	}
	return !c.wait(ctx, forReader, w)
}

// dropEmptyInput gives back a buffer that Read has emptied, and what was promised for it. The wait
// may be long, and the budget would take a peer that is only idle for one that stalls with memory.
func (c *Conn) dropEmptyInput() {
	keepsItsClaim := c.state.Transport.Has(state.Handshaking) || c.state.Input.PausedBy(state.ByMemory)
	if c.in.buf.Len() > 0 || keepsItsClaim {
		return
	}
	if c.turn.message.passed != nil { // Otherwise the buffer may hold the callback's message.
		c.dropInput()
	}
	c.endInputJob()
}

// inputIsDue holds when awaitInput has something new to look at.
func inputIsDue(c *Conn, w *waiter) bool {
	return c.mayRead() || c.state.Closing() || c.state.Input.End() != state.NotEnded || c.state.Timeouts.Has(state.Expired) ||
		w.during == nil || !w.deadline.Equal(c.extras().readDeadline) || !w.cannotRunTimers && c.timerMayRunInRead()
}

// timerMayRunInRead reports whether a timer is due, and the callback is not a timer itself.
func (c *Conn) timerMayRunInRead() bool {
	t := c.parts().tasks
	return t != nil && t.timers > 0 && c.turn != nil && !c.turn.timerInRead
}

// runTimerInRead lets a deadline fire on a peer that keeps a callback waiting. The callback is
// at rest in Read meanwhile, so the two do not run at the same time.
func (c *Conn) runTimerInRead() {
	t := c.turn
	e := Event{Kind: EventTask, conn: c, chain: c.openedMiddleware(), task: c.nextTimer()}
	if e.task == nil {
		return
	}
	t.timerInRead = true
	var err error
	defer func() {
		c.mu.Lock()
		t.timerInRead = false
		if err != nil {
			c.close(c.reasonFor(err), err)
		}
	}()
	c.unlock()
	err = e.Next()
}
