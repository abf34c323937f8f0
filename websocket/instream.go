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

// inStream is the io.Reader that OnStream is given: a message's content, inflated and checked.
type inStream struct {
	// mu spans a Read. A goroutine of the user's may still be in one when OnStream returns.
	mu       sync.Mutex
	payload  payloadReader
	inflater *inflater // nil if the message is not compressed
	kind     Kind
	text     utf8Stream
	err      error // what every further Read returns
}

// deliverStream calls OnStream for the message that begins with soFar.
func (r *receiver) deliverStream(kind Kind, soFar []byte) error {
	s := &inStream{kind: kind, payload: payloadReader{receiver: r, soFar: soFar}}
	if r.decoder.compressed {
		var memory kit.Memory
		if err := memory.Reserve(context.Background(), r.conn.ep, inflaterSize); err != nil {
			return err
		}
		defer memory.Set(r.conn.ep, 0)
		s.inflater = r.conn.settings.pools.getInflater()
		s.inflater.start(&s.payload, r.decoder.history.bytes())
	}
	err := r.call(func() error {
		defer s.end()
		err := r.handler.(StreamHandler).OnStream(r.conn, kind, s)
		if err == nil && r.decoder.history != nil && r.decoder.compressed {
			// The next message may refer to this one's end. If it is bad, Read ends the connection.
			_, _ = io.Copy(io.Discard, s)
		}
		return err
	})
	if err == nil && s.payload.pong != nil {
		return r.deliverPong(s.payload.pong)
	}
	return err
}

func (s *inStream) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errStreamOver
	if s.inflater != nil {
		s.payload.receiver.conn.settings.pools.putInflater(s.inflater)
	}
	s.inflater, s.payload.receiver, s.payload.soFar = nil, nil, nil
}

// Read ends the connection if the message turns out bad, whatever OnStream then returns.
func (s *inStream) Read(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || len(p) == 0 {
		return 0, s.err
	}
	r := s.payload.receiver
	if s.inflater == nil {
		n, err = s.payload.Read(p)
	} else {
		n, err = s.inflater.Read(p)
		r.decoder.history.add(p[:n])
	}
	switch {
	case s.kind == Text && !s.text.feed(p[:n]):
		n, err = 0, ErrInvalidUTF8
	case errors.Is(err, io.EOF) && !s.text.complete():
		err = errSplitCharacter
	}
	s.err = r.checkRead(err)
	return n, err
}

// checkRead ends the connection if a stream's error is the peer's fault, and returns it.
func (r *receiver) checkRead(err error) error {
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, errClosing) {
		r.conn.endInput(inputFault(err))
	}
	return err
}

// payloadReader reads a streamed message's payload straight from the endpoint, frame
// after frame, and never past its end.
type payloadReader struct {
	receiver *receiver
	soFar    []byte // what had been collected before the message turned out too large
	maskAt   int    // the place in the current frame's mask
	pong     []byte // the latest; OnPong must wait until OnStream has returned
	frame    [ws.MaxHeaderSize + ws.MaxControlFramePayloadSize]byte
}

func (s *payloadReader) Read(p []byte) (n int, err error) {
	r, d := s.receiver, &s.receiver.decoder
	_ = r.OnWritable(nil) // The endpoint cannot call it during OnStream.
	for n == 0 && err == nil {
		switch {
		case len(s.soFar) > 0:
			n = copy(p, s.soFar)
			s.soFar = s.soFar[n:]
		case !d.insideMessage():
			return 0, io.EOF
		case r.conn.is(closeBegun):
			return 0, errClosedInside
		case d.unread == 0:
			err = s.nextFrame()
		default:
			n, err = s.readPinging(p[:min(int64(len(p)), d.unread)])
			d.unread -= int64(n)
			if !d.client {
				applyMask(p[:n], d.mask, s.maskAt)
				s.maskAt = (s.maskAt + n) % maskSize
			}
		}
	}
	if errors.Is(err, io.EOF) {
		err = errEndedInside
	}
	// The inflater reads ahead, and OnStream may return before it comes to the error.
	return n, r.checkRead(err)
}

// readPinging reads from the endpoint, which cannot call OnSilence during OnStream.
func (s *payloadReader) readPinging(p []byte) (int, error) {
	for r := s.receiver; ; _ = r.OnSilence(r.conn.ep) {
		n, err := r.conn.ep.Read(p)
		if !errors.Is(err, endpoint.ErrSilenceTimeout) || errors.Is(err, net.ErrClosed) {
			r.pinged = false
			return n, err
		}
	}
}

// nextFrame takes a fragment's header or a whole control frame. It gives the decoder
// one byte at a time, since the endpoint cannot take back what was read too far.
func (s *payloadReader) nextFrame() error {
	r, d := s.receiver, &s.receiver.decoder
	for frame := s.frame[:0]; ; {
		frame = frame[:len(frame)+1]
		if _, err := s.readPinging(frame[len(frame)-1:]); err != nil {
			return err
		}
		switch payload, n, err := d.next(frame, sizeRule{}, r.conn); {
		case err != nil:
			return err
		case n == 0:
			continue
		case d.op == ws.OpPong:
			s.pong = bytes.Clone(payload)
		case d.op.IsControl():
			r.answer(d.op, payload)
		}
		s.maskAt = 0
		return nil
	}
}
