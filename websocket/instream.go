package websocket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

var (
	errStreamOver   = errors.New("websocket: a streamed message works only until its function returns")
	errClosedInside = fmt.Errorf("%w, inside a message: %w", errClosing, io.ErrUnexpectedEOF)
	errEndedInside  = fmt.Errorf("%w, of a streamed message: %w", endpoint.ErrTruncated, io.ErrUnexpectedEOF)
)

// deliverStream calls OnStream for the message that begins with soFar.
func (r *receiver) deliverStream(kind Kind, soFar []byte) error {
	c, d := r.conn, &r.decoder
	rest := &payloadReader{receiver: r}
	s := &inStream{receiver: r, content: io.MultiReader(bytes.NewReader(soFar), rest)}
	if d.compressed {
		var memory kit.Memory
		if err := memory.Reserve(context.Background(), c.ep, inflaterSize); err != nil {
			return err
		}
		defer memory.Set(c.ep, 0)
		f := c.settings.pools.getInflater()
		defer c.settings.pools.putInflater(f)
		f.start(s.content, d.history.bytes())
		s.content = f
	}
	err := r.call(func() error {
		defer s.end()
		err := r.handler.(StreamHandler).OnStream(c, kind, s)
		if err == nil && d.history != nil && d.compressed {
			// The next message may refer to this one's end. If it is bad, Read ends the connection.
			_, _ = io.Copy(io.Discard, s)
		}
		return err
	})
	if err == nil && rest.pong != nil {
		return r.deliverPong(rest.pong)
	}
	return err
}

// inStream is the io.Reader that OnStream is given: a message's content, inflated and checked.
type inStream struct {
	// mu spans a Read. A goroutine of the user's may still be in one when OnStream returns.
	mu       sync.Mutex
	receiver *receiver
	content  io.Reader
	err      error // what every further Read returns
}

func (s *inStream) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errStreamOver
	s.receiver, s.content = nil, nil
}

// Read ends the connection if the message turns out bad, whatever OnStream then returns.
func (s *inStream) Read(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || len(p) == 0 {
		return 0, s.err
	}
	n, err = s.content.Read(p)
	d := &s.receiver.decoder
	if d.compressed {
		d.history.add(p[:n])
	}
	if d.compressed && d.kind == ws.OpText { // The frameReader checks any other text.
		if bad := d.text.check(p[:n], errors.Is(err, io.EOF)); bad != nil {
			n, err = 0, bad
		}
	}
	s.err = s.receiver.checkRead(err)
	return n, err
}

// checkRead ends the connection if a stream's error is the peer's fault, and returns it.
func (r *receiver) checkRead(err error) error {
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, errClosing) {
		r.conn.endInput(inputFault(err))
	}
	return err
}

// payloadReader reads a streamed message's payload straight from the endpoint, frame after frame.
// It takes headers one byte at a time, since the endpoint cannot take back what was read too far.
type payloadReader struct {
	receiver *receiver
	held     []byte // the beginning of a header or of a control frame
	pong     []byte // the latest; OnPong must wait until OnStream has returned
}

func (s *payloadReader) Read(p []byte) (int, error) {
	r, d := s.receiver, &s.receiver.decoder
	r.sendOwedPong() // OnWritable cannot come during OnStream.
	for d.insideMessage() {
		if r.conn.is(closeBegun) && len(s.held) == 0 { // The decoder goes on from here.
			return 0, errClosedInside
		}
		piece, err := s.next(p[:min(int64(len(p)), max(d.unread, 1))])
		switch {
		case err != nil: // The inflater reads ahead, and OnStream may return before it comes to the error.
			return 0, r.checkRead(err)
		case piece == nil:
		case d.op == ws.OpPong:
			s.pong = bytes.Clone(piece)
		case d.op.IsControl():
			r.answer(piece)
		case len(piece) > 0:
			return len(piece), nil
		}
	}
	return 0, io.EOF
}

// next reads into p, and feeds that to the frameReader.
func (s *payloadReader) next(p []byte) (piece []byte, err error) {
	r, ep := s.receiver, s.receiver.conn.ep
	n, err := ep.Read(p)
	switch {
	case errors.Is(err, endpoint.ErrSilenceTimeout) && !errors.Is(err, net.ErrClosed):
		_ = r.OnSilence(ep) // The endpoint cannot call it during OnStream.
		return s.next(p)
	case errors.Is(err, io.EOF):
		return nil, errEndedInside
	case err != nil:
		return nil, err
	}
	r.pinged = false
	piece, _, err = r.decoder.feed(p[:n], &s.held)
	return piece, err
}
