package websocket

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

const maxControlFrame = ws.MaxHeaderSize + ws.MaxControlFramePayloadSize

// carrier is the [kit.Carrier] that holds another protocol's bytes in messages.
type carrier struct {
	in     decoder // only its checks and its place in the current frame: no message is collected
	held   []byte  // the beginning of a header or of a control frame
	offset uint8   // where in the mask the next byte of payload is

	kind Kind       // of the output
	text utf8Stream // of the output

	answer *closeStatus // for our close frame, if the input has decided that
}

// carry gives an endpoint whose handshake is over to p.
func carry(ep *endpoint.Conn, client, text bool, p endpoint.Protocol) error {
	c := &carrier{in: decoder{client: client}, kind: Binary}
	if text {
		c.kind = Text
	}
	if err := kit.Carry(ep, c); err != nil {
		return err
	}
	return ep.Switch(p)
}

func (c *carrier) Unwrap(p []byte, answers io.Writer) (n int, err error) {
	for rest := p; len(rest) > 0 && err == nil; {
		var used int
		if c.in.unread == 0 {
			used, err = c.takeHeader(rest, answers)
		} else if used, err = c.takePayload(rest); err == nil {
			n += copy(p[n:], rest[:used])
		}
		rest = rest[used:]
	}
	if err != nil && c.answer == nil {
		c.answer = new(inputFault(err).status)
	}
	return n, err
}

// takeHeader takes a data frame's header, or a whole control frame, or as much of either as p has.
func (c *carrier) takeHeader(p []byte, answers io.Writer) (used int, err error) {
	buf, before := p, len(c.held)
	if before > 0 {
		c.held = append(c.held, p[:min(len(p), maxControlFrame)]...)
		buf = c.held
	}
	h, size, err := parseHeader(buf)
	if size > 0 {
		err = c.in.begin(h)
	}
	if err != nil {
		return 0, err
	}
	end := size
	if c.in.op.IsControl() {
		end += int(h.length)
	}
	if size == 0 || len(buf) < end {
		if before == 0 {
			c.held = append(c.held, p...)
		}
		return len(p), nil
	}
	c.held = nil
	if c.in.op.IsControl() {
		applyMask(buf[size:end], h.mask, 0)
		return end - before, c.takeControl(buf[size:end], answers)
	}
	c.in.mask = h.mask
	c.in.unread = h.length
	c.in.unfinished = !h.final()
	c.offset = 0
	return end - before, c.checkMessageEnd()
}

func (c *carrier) takeControl(payload []byte, answers io.Writer) error {
	switch c.in.op {
	case ws.OpPing:
		_, err := answers.Write(wholeFrame(ws.OpPong, payload).appendTo(nil, c.in.client))
		return err
	case ws.OpClose:
		status, err := parseClose(payload)
		if err != nil {
			return err
		}
		c.answer = &closeStatus{code: status.code}
		return io.EOF
	}
	return nil
}

// takePayload unmasks and checks as much of a data frame as p begins with.
func (c *carrier) takePayload(p []byte) (used int, err error) {
	p = p[:min(int64(len(p)), c.in.unread)]
	if !c.in.client {
		applyMask(p, c.in.mask, int(c.offset))
	}
	c.offset = (c.offset + uint8(len(p))) % maskSize
	c.in.unread -= int64(len(p))
	if c.in.kind == ws.OpText && !c.in.text.feed(p) {
		return 0, ErrInvalidUTF8
	}
	return len(p), c.checkMessageEnd()
}

func (c *carrier) checkMessageEnd() error {
	if !c.in.insideMessage() && !c.in.text.complete() {
		return errSplitCharacter
	}
	return nil
}

func (c *carrier) InsideFrame() bool { return len(c.held) > 0 || c.in.insideMessage() }

// Wrap makes a message of payload. Text that ends inside a character becomes a fragment, which the next piece continues.
func (c *carrier) Wrap(dst, payload []byte) ([]byte, error) {
	f := frame{byte(c.kind), payload}
	if !c.text.complete() {
		f.flags = byte(ws.OpContinuation)
	}
	if c.kind == Text && !c.text.feed(payload) {
		return dst, fmt.Errorf("%w in the output", ErrInvalidUTF8)
	}
	if c.text.complete() {
		f.flags |= finalBit
	}
	return f.appendTo(dst, c.in.client), nil
}

func (c *carrier) AppendEnd(dst []byte, cause error, shuttingDown bool) []byte {
	status := closeStatus{code: NormalClosure}
	switch {
	case c.answer != nil:
		status = *c.answer
	case errors.Is(cause, endpoint.ErrBadMessage), errors.Is(cause, endpoint.ErrTruncated),
		errors.Is(cause, endpoint.ErrIdleTimeout), errors.Is(cause, os.ErrDeadlineExceeded):
		status.code = inputFault(cause).status.code // The text may be the user's, which the peer must not see.
	case cause != nil:
		status.code = InternalError
	case shuttingDown:
		status.code = GoingAway
	}
	return wholeFrame(ws.OpClose, status.payload()).appendTo(dst, c.in.client)
}
