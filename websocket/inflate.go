package websocket

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/flate"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

const (
	// finalBlock is an empty last block. With the flushMark that the sender left out, it
	// follows every message, so that the decompressor can tell a whole one from a cut one.
	finalBlock = "\x01" + flushMark
	trailer    = flushMark + finalBlock

	inflaterInput = 16 << 10
	// inflaterSize is about what an inflater holds: input, two windows and tables.
	inflaterSize = 96 << 10
)

// inflater is an io.Reader of one compressed message's content.
type inflater struct {
	flate   decompressor
	in      *bufio.Reader // reads source; a type that flate has a fast path for
	source  withTrailer
	whole   bytes.Reader // the payload, if all of it is in memory
	history []byte       // what earlier messages left in the window
	inside  bool         // flate has begun a run of blocks, and not met its last
}

type decompressor interface {
	io.Reader
	flate.Resetter
}

// withTrailer reads a message's payload, and then the trailer.
type withTrailer struct {
	payload io.Reader // nil once it has ended
	rest    string
	err     error // the payload's, if it failed
}

func (s *withTrailer) Read(p []byte) (n int, err error) {
	if s.payload != nil {
		if n, err = s.payload.Read(p); err != io.EOF {
			s.err = err
			return n, err
		}
		s.payload = nil
	}
	more := copy(p[n:], s.rest)
	s.rest = s.rest[more:]
	if s.rest == "" {
		return n + more, io.EOF
	}
	return n + more, nil
}

// getInflater lends an inflater, for start and then putInflater.
func (p *pools) getInflater() *inflater {
	f, ok := p.inflaters.Get().(*inflater)
	if !ok {
		f = &inflater{in: bufio.NewReaderSize(nil, inflaterInput)}
		f.flate = flate.NewReader(f.in).(decompressor)
	}
	return f
}

func (p *pools) putInflater(f *inflater) {
	f.start(nil, nil)
	f.whole.Reset(nil)
	p.inflaters.Put(f)
}

func (f *inflater) start(payload io.Reader, history []byte) {
	f.source = withTrailer{payload: payload, rest: trailer}
	f.history = history
	f.inside = false
	f.in.Reset(&f.source)
}

// Read goes on past a block that is marked as the last, since RFC 7692 lets more follow it.
func (f *inflater) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if !f.inside {
			if err = f.nextRun(); err != nil {
				break
			}
		}
		if n, err = f.flate.Read(p); errors.Is(err, io.EOF) {
			f.inside, err = false, nil
		}
	}
	switch {
	case err == nil, errors.Is(err, io.EOF):
		return n, err
	case f.source.err != nil:
		return n, f.source.err
	}
	return n, fmt.Errorf("%w: bad compressed data: %v", ErrProtocol, err) //nolint:errorlint // its io.ErrUnexpectedEOF is not the stream's
}

// nextRun starts on the blocks that follow, or returns io.EOF if only a trailer does.
func (f *inflater) nextRun() error {
	rest, err := f.in.Peek(len(trailer) + 1)
	switch {
	case err == nil:
		history := f.history
		f.inside, f.history = true, nil
		return f.flate.Reset(f.in, history)
	case err != io.EOF, len(rest) == 0, len(rest) == len(finalBlock), len(rest) == len(trailer):
		return err
	}
	return errors.New("the last block is cut short")
}

// inflate puts a whole message's content in out. It stops at limit+1 bytes, so a message costs no
// more than that however well it is compressed.
func (p *pools) inflate(ep *endpoint.Conn, out *kit.Buffer, payload, history []byte, limit int) error {
	const usualRatio = 4
	// One that must wait for memory starts again afterwards, so that it holds no inflater meanwhile.
	for size := usualRatio * min(len(payload), limit/usualRatio); ; size = 2 * cap(out.B) {
		out.B = out.B[:0]
		if err := out.Grow(ep, size); err != nil {
			return err
		}
		if done, err := p.tryInflate(ep, out, payload, history, limit); done {
			return err
		}
	}
}

// tryInflate is inflate for as long as memory can be had without waiting.
func (p *pools) tryInflate(ep *endpoint.Conn, out *kit.Buffer, payload, history []byte, limit int) (done bool, err error) {
	f := p.getInflater()
	defer p.putInflater(f)
	f.whole.Reset(payload)
	f.start(&f.whole, history)
	for err == nil && len(out.B) <= limit {
		if !out.TryGrow(ep, 1) {
			return false, nil
		}
		var n int
		n, err = f.Read(out.B[len(out.B):min(cap(out.B), limit+1)])
		out.B = out.B[:len(out.B)+n]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return true, err
}

// history is the end of the compressed messages so far, which the next may refer to. Only a
// client has one, and only if the server disregards its request to compress each on its own.
type history struct{ data []byte }

const historySize = 1 << maxWindow

// bytes is nil for a nil history.
func (h *history) bytes() []byte {
	if h == nil {
		return nil
	}
	return h.data
}

// add does nothing to a nil history.
func (h *history) add(p []byte) {
	if h == nil {
		return
	}
	p = p[max(len(p)-historySize, 0):]
	kept := h.data[max(len(h.data)+len(p)-historySize, 0):]
	h.data = append(append(h.data[:0], kept...), p...)
}
