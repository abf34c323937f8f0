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

// carrier is the [kit.Carrier] that holds another protocol's bytes in messages.
type carrier struct {
	in     frameReader
	held   []byte       // the beginning of a header or of a control frame
	answer *closeStatus // for our close frame, if the input has decided that

	sendsText bool
	text      utf8Stream // of the output
}

// carry gives an endpoint whose handshake is over to p.
func carry(ep *endpoint.Conn, client, text bool, p endpoint.Protocol) error {
	if err := kit.Carry(ep, &carrier{in: frameReader{client: client}, sendsText: text}); err != nil {
		return err
	}
	return ep.Switch(p)
}

func (c *carrier) Unwrap(p []byte, answers io.Writer) (n int, err error) {
	for rest := p; len(rest) > 0 && err == nil; {
		var piece []byte
		piece, rest, err = c.in.feed(rest, &c.held)
		switch {
		case err != nil:
			c.answer = new(inputFault(err).status)
		case piece == nil:
		case c.in.op.IsData():
			n += copy(p[n:], piece)
		case c.in.op == ws.OpPing:
			_, err = answers.Write(wholeFrame(ws.OpPong, piece).appendTo(nil, c.in.client))
		case c.in.op == ws.OpClose:
			c.answer = &closeStatus{code: parseClose(piece).code}
			err = io.EOF
		}
	}
	if len(c.held) == 0 {
		c.held = nil
	}
	return n, err
}

func (c *carrier) InsideFrame() bool { return len(c.held) > 0 || c.in.insideMessage() }

// Wrap makes a message of payload. Text that ends inside a character becomes a fragment, which the next piece continues.
func (c *carrier) Wrap(dst, payload []byte) ([]byte, error) {
	if !c.sendsText {
		return wholeFrame(ws.OpBinary, payload).appendTo(dst, c.in.client), nil
	}
	f := frame{byte(ws.OpContinuation), payload}
	if c.text.complete() {
		f.flags = byte(ws.OpText)
	}
	if err := c.text.check(payload, false); err != nil {
		return dst, fmt.Errorf("%w in the output", err)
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
	return status.frame().appendTo(dst, c.in.client)
}
