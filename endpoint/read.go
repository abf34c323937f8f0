package endpoint

import (
	"context"
	"io"
	"os"
	"time"
)

// Read takes the bytes that follow the current message, buffered ones first, past
// the codec. That is how a large body streams. It works while a callback runs,
// one call at a time.
//
// It waits if there are none. Meanwhile the callback does not count against the pool's
// Max, even if another goroutine reads for it. It returns [io.EOF] at the peer's FIN,
// and [ErrFrameTimeout] after a gap of FrameTimeout.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.turn
	if t == nil {
		return 0, errNoCallback
	}
	c.signals.Or(interrupted)
	for {
		switch {
		case c.flags.has(closing):
			return 0, c.closedError()
		case c.flags.has(prelude):
			return 0, errNoCallback
		case len(p) == 0:
			return 0, nil
		case c.pastReadDeadline():
			return 0, os.ErrDeadlineExceeded
		case c.in.Len() > 0:
			n := copy(p, c.in.Bytes())
			c.in.Off += n
			c.in.Seen = 0
			c.flags |= undecoded
			return n, nil
		case c.flags.has(sawEOF) && c.flags.has(broken|cutShort):
			return 0, c.x.cause
		case c.flags.has(sawEOF):
			return 0, io.EOF
		case c.signals.Load()&readable == 0:
			if err := c.awaitInput(t); err != nil {
				return 0, err
			}
		case len(p) >= minRead && c.tls() == nil:
			if n := c.recv(p); n > 0 {
				return n, nil
			}
		default:
			if t.held == nil {
				t.held, c.in = c.in, nil // The current message must outlive this.
			}
			c.fill()
		}
	}
}

// ReadByte is Read for one byte.
func (c *Conn) ReadByte() (byte, error) {
	var one [1]byte
	_, err := c.Read(one[:])
	return one[0], err
}

// Available returns how many bytes have arrived behind the current message, buffered or
// still in the kernel. Under TLS, those not yet decrypted count at their size on the
// wire. It works while a callback runs, and costs a system call.
func (c *Conn) Available() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turn == nil || c.flags.has(closing) {
		return 0
	}
	n := c.in.Len() + c.fd.Available()
	if l := c.tls(); l != nil {
		n += l.raw.Len()
	}
	return n
}

// SetReadDeadline makes Read fail with [os.ErrDeadlineExceeded] from t on, even a
// Read that is already waiting. The zero time means never. Messages are not affected.
func (c *Conn) SetReadDeadline(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.x != nil || !t.IsZero() {
		c.extra().readDeadline = t
		c.notify()
	}
}

func (c *Conn) pastReadDeadline() bool {
	return c.x != nil && !c.x.readDeadline.IsZero() && time.Until(c.x.readDeadline) <= 0
}

// awaitInput waits for the socket to be readable, or for any other change.
func (c *Conn) awaitInput(t *turn) error {
	// The peer may be waiting for what was gathered, and the next write is an answer to it.
	if t == c.turn {
		c.stopGathering(t)
		t.writes = 0
	}
	if c.out != nil {
		c.flush()
	}
	ctx, call := context.Background(), c.extra().calls
	if deadline := c.x.readDeadline; !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	if c.signals.Or(wantRead)&readable == 0 && !c.flags.has(closing) {
		c.active = c.now()
		c.flags &^= expired
		if c.alarmIsLate() {
			c.post()
		}
		// Read checks the deadline, which may have moved.
		if t == c.turn && t.outside && t.worker != nil {
			t.standAside()
			c.sleep(ctx)
		} else {
			_ = c.await(ctx)
		}
	}
	if c.x.calls != call {
		return errNoCallback // The signals are a later Read's now.
	}
	if t == c.turn {
		t.comeBack()
	}
	if !c.flags.has(closing) {
		c.signals.And(^wantRead)
	}
	if c.flags.has(expired) && c.signals.Load()&readable == 0 {
		c.flags &^= expired
		return ErrFrameTimeout
	}
	return nil
}

// standAside takes the turn's worker for the one that waits. Asking which goroutine
// does would cost several requests, and a callback usually waits for one that reads for it.
func (t *turn) standAside() {
	if !t.aside {
		t.aside = true
		t.worker.StandAside()
	}
}

func (t *turn) comeBack() {
	if t.aside {
		t.aside = false
		t.worker.ComeBack()
	}
}
