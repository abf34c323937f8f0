package websocket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// fragmentSize is how much of a streamed message goes into one frame: one block of the
// compressor. Each is compressed on its own, so a stream that waits holds no compressor.
const fragmentSize = 64<<10 - 1

var (
	errStreamCut       = fmt.Errorf("websocket: a streamed message was cut, with any behind it: %w", endpoint.ErrUndelivered)
	errStreamAbandoned = errors.New("websocket: the function given to SendStream did not return")
	errInsideStream    = errors.New("websocket: the function given to SendStream cannot send this message, which would wait for that function to return")
)

// SendStream sends all that write writes as one message, in fragments, so the message
// need not fit in memory. A write to w waits for room as Send does. w must not be used
// after write has returned.
//
// Pings and pongs are sent between the fragments. Other messages are queued until this one ends,
// and once 64 KiB are queued, Send waits. So does a second stream of more than one fragment.
// A call that write itself makes could wait for ever, so there it fails, and the stream goes on.
// Once the first fragment has been sent, the close frame of [Conn.Close] waits for the rest.
//
// SendStream returns write's error, or the first from a write. A message cannot be taken
// back, so if some of it has gone out by then, the connection closes with [InternalError].
func (c *Conn) SendStream(kind Kind, write func(w io.Writer) error) (err error) {
	if err := checkMessage(kind, nil); err != nil {
		return err
	}
	w := &fragmentWriter{conn: c, kind: kind, owner: kit.Goroutine()}
	err = errStreamAbandoned // stays if write panics
	defer func() { err = w.end(err) }()
	return write(w)
}

// fragmentWriter is the io.Writer of SendStream. It cuts a message into frames.
type fragmentWriter struct {
	// mu spans a Write. A goroutine of the user's may still be in one when its function returns.
	mu      sync.Mutex
	conn    *Conn
	owner   uint64 // the goroutine of SendStream
	kind    Kind
	text    utf8Stream
	pending kit.Buffer  // the next fragment
	hold    *outputHold // nil until the first fragment
	err     error       // what every further Write returns
}

func (w *fragmentWriter) Write(p []byte) (n int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil && w.kind == Text {
		w.err = w.text.check(p, false)
	}
	for w.err == nil && n < len(p) {
		switch room, rest := fragmentSize-len(w.pending.B), p[n:]; {
		case room == 0:
			w.err = w.send(w.pending.B, false)
			w.pending.B = w.pending.B[:0]
		case room == fragmentSize && len(rest) > room:
			if w.err = w.send(rest[:room], false); w.err == nil {
				n += room
			}
		default:
			rest = rest[:min(len(rest), room)]
			w.pending.ForceGrow(w.conn.ep, len(rest))
			w.pending.B = append(w.pending.B, rest...)
			n += len(rest)
		}
	}
	return n, w.err
}

// end sends the last fragment, unless the user's function or a Write has failed.
func (w *fragmentWriter) end(err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.conn
	defer w.pending.Free(c.ep)
	err = cmp.Or(err, w.err, w.text.check(nil, true))
	w.err = errStreamOver

	if w.hold == nil { // Nothing has gone out.
		if err != nil {
			return err
		}
		return c.Send(w.kind, w.pending.B)
	}
	if err == nil {
		err = w.send(w.pending.B, true)
	}
	if err != nil {
		c.endInput(ownFault(cmp.Or(context.Cause(c.ep.Context()), err)))
	}
	return err
}

// send writes one fragment.
func (w *fragmentWriter) send(payload []byte, last bool) (err error) {
	c, f := w.conn, frame{payload: payload}
	if w.hold == nil {
		if w.hold, err = c.holdOutput(w.owner); err != nil {
			return err
		}
		f.flags = byte(w.kind)
		if c.Compressed() {
			f.flags |= compressedBit
		}
	}
	if c.Compressed() {
		var scratch kit.Buffer
		defer scratch.Free(c.ep)
		scratch.ForceGrow(c.ep, maxDeflated(len(payload)))
		f.payload = c.settings.pools.deflate(scratch.B, payload, c.window)
		if last {
			f.payload = f.payload[:len(f.payload)-len(flushMark)]
		}
	}
	if last {
		f.flags |= finalBit
	}
	if !c.beginWrite(inputEnded) {
		return errClosing
	}
	defer c.endWrite()
	err = c.write(f, waiting)
	if err == nil && last {
		w.hold.release()
	}
	return err
}
