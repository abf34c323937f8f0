package endpoint

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

// decoding is one run through the buffered messages. It is made without the lock, and stops
// when the input is used up or the signal Interrupt says that the state needs a look.
type decoding struct {
	in      *buffer.Buffer
	codec   Codec
	handler Handler
	eof     bool

	delivered int   // messages
	consumed  bool  // at least one byte
	starved   bool  // the codec wants more
	final     bool  // the codec has said that the stream ends here
	badFrame  error // the codec's
	err       error // the handler's
}

func (c *Conn) beginDecoding(t *turn, d *decoding) {
	in := &c.state.Input
	d.in, d.codec, d.handler = c.in.buf, c.receiver.codec(), c.receiver.handler
	d.eof = in.End() == state.CleanEnd && !c.state.Transport.Has(state.Broken)
	t.message.home = d.in
	if in.Has(state.Changed) && d.in != nil {
		d.in.Seen = 0
	}
	in.BeginDecoding()
	if r := c.state.Receiver; r.Has(state.Streams) {
		d.codec, d.handler = nil, c.rare.pipe
		c.beginRelay()
	} else if r.Has(state.Intercepted) {
		t.intercepted = intercepted{d.handler, c.settings().Middleware}
		d.handler = &t.intercepted
	}
}

func (d *decoding) run(c *Conn, t *turn) {
	in, codec, handler := d.in, d.codec, d.handler
	away := false // the last message was not in the input
	for buf := in.Bytes(); len(buf) > 0; buf = in.Bytes() {
		msg, n := buf, len(buf)
		if codec != nil {
			var err error
			if msg, n, err = codec.Decode(buf, in.Seen, d.eof); err != nil {
				if d.final = msg != nil && errors.Is(err, bufio.ErrFinalToken); !d.final {
					d.badFrame = err
					return
				}
				n = len(buf)
			} else if n == 0 {
				in.Seen, d.starved = len(buf), true
				return
			} else if uint(n) > uint(len(buf)) {
				d.badFrame = fmt.Errorf("endpoint: %T.Decode consumed %d bytes of %d", codec, n, len(buf))
				return
			}
		}
		in.Off += n
		in.Seen = 0
		d.consumed = true
		last := n == len(buf)
		if msg != nil && !c.loadSignals().Has(state.Closing) {
			if !last && !t.pipelined.Load() {
				c.expectMore(t)
			}
			if len(msg) > 0 && (away || !in.Holds(msg)) {
				away = !in.Holds(msg)
				msg = c.rehome(&t.message, in, msg)
			}
			d.delivered++
			// The capacity is clipped, so that appending to a message cannot overwrite the next.
			if d.err = handler.OnMessage(c, msg[:len(msg):len(msg)]); d.err != nil {
				return
			}
		}
		if last || c.loadSignals().Has(state.Interrupt) {
			return
		}
	}
}

func (c *Conn) endDecoding(d *decoding) {
	in := &c.state.Input
	in.EndDecoding(c.in.buf.Len() > 0)
	if d.delivered > 0 {
		c.noteDelivery()
		c.noteDelivered(d.delivered)
		c.endInputJob()
	}
	switch {
	case d.err != nil:
		c.callbackFailed(d.err)
	case d.badFrame != nil:
		c.reject(ReasonBadInput, d.badFrame, nil)
	case d.final:
		c.takeInput(c.in.buf.Len())
		c.state.Input.Finish(state.CleanEnd)
	case d.starved && !in.Has(state.Changed):
		c.state.Input.NeedMore()
		c.checkPartialFrame(d)
		if !d.consumed && c.state.Tasks.Has(state.AfterDecode) {
			c.noteFirstTask() // A timer also lets the rest of this frame go first, if that has arrived.
		}
	}
	if d.delivered > 0 && !in.Has(state.Undecoded) {
		c.noteCaughtUp()
	}
	if c.state.Receiver.Has(state.Streams) {
		c.endRelay(d.delivered > 0)
	}
}

// checkPartialFrame rejects a frame that can no longer become whole.
func (c *Conn) checkPartialFrame(d *decoding) {
	switch left, end := c.in.buf.Len(), c.state.Input.End(); {
	case d.eof:
		c.reject(ReasonBadInput, truncated(left), nil)
	case end == state.BareEnd:
		// Anyone on the path could have cut the stream here, so a last line is not taken as whole.
		c.setCause(ReasonPeerLost, c.unannouncedEnd(left))
		c.state.Input.Cut()
	case end == state.CleanEnd && !c.state.Transport.Has(state.Broken):
		c.state.Input.Rescan() // The end came while the codec was looking.
	case left > frameLimit:
		if _, bounded := d.codec.(interface{ MaxFrame() int }); !bounded {
			c.reject(ReasonBadInput, fmt.Errorf("endpoint: %d bytes hold no frame, and the limit is %d", left, frameLimit), nil)
		}
	}
}

func truncated(after int) error {
	return fmt.Errorf("%w, after %d bytes of it: %w", ErrTruncated, after, io.ErrUnexpectedEOF)
}
