package websocket

import (
	"fmt"

	"github.com/gobwas/ws"
)

// frameReader follows the peer's frames, and unmasks and checks them in place. Whole messages,
// streamed ones and a carried protocol are all read with it.
type frameReader struct {
	// Fixed by the handshake.
	client   bool
	inflates bool

	// The current message.
	kind       ws.OpCode
	compressed bool
	unfinished bool // another fragment is due
	text       utf8Stream

	// The current frame.
	op     ws.OpCode // a continuation has its message's
	mask   uint32    // for the next byte of payload
	unread int64     // what is left of a data frame's payload
}

// begin reads a data frame's header, or a whole control frame, whose payload it returns.
// It returns n == 0, and leaves buf as it is, if that is incomplete.
func (r *frameReader) begin(buf []byte) (control []byte, n int, err error) {
	h, n, err := parseHeader(buf)
	if n == 0 {
		return nil, 0, err
	}
	op, reserved := ws.OpCode(h.flags&opcodeBits), h.flags&reservedBits
	first, final := op == ws.OpText || op == ws.OpBinary, h.flags&finalBit != 0
	var fault string
	switch {
	case op.IsReserved():
		fault = "a reserved opcode"
	case reserved != 0 && (reserved != compressedBit || !first || !r.inflates):
		fault = "a reserved bit that no extension explains"
	case h.masked == r.client:
		fault = "a client must mask its frames, and a server must not"
	case op.IsControl() && (!final || h.length > ws.MaxControlFramePayloadSize):
		fault = "a control frame in fragments, or of more than 125 bytes"
	case first && r.unfinished:
		fault = "a message inside a fragmented one"
	case op == ws.OpContinuation && !r.unfinished:
		fault = "a continuation of no message"
	}
	if fault != "" {
		return nil, 0, fmt.Errorf("%w: %s", ErrProtocol, fault)
	}
	if first {
		r.kind = op
		r.compressed = reserved != 0
		r.text = utf8Stream{}
	}
	if op.IsData() {
		r.op = r.kind
		r.mask = h.mask
		r.unread = h.length
		r.unfinished = !final
		return nil, n, nil
	}

	end := n + int(h.length)
	if end > len(buf) {
		return nil, 0, nil
	}
	r.op = op
	control = buf[n:end]
	applyMask(control, h.mask)
	if op == ws.OpClose {
		err = checkClose(control)
	}
	return control, end, err
}

// take unmasks and checks as much of the current data frame as buf begins with. So each byte is
// looked at once, as it arrives: bad text fails at once, and time is linear however a frame is split.
func (r *frameReader) take(buf []byte) (n int, err error) {
	n = r.skip(buf)
	if !r.client {
		r.mask = applyMask(buf[:n], r.mask)
	}
	if r.kind == ws.OpText && !r.compressed {
		err = r.text.check(buf[:n], !r.insideMessage())
	}
	return n, err
}

// skip is take for a message that nobody wants.
func (r *frameReader) skip(buf []byte) (n int) {
	n = int(min(r.unread, int64(len(buf))))
	r.unread -= int64(n)
	return n
}

// feed is begin and take for a caller that cannot offer its bytes again. It keeps an incomplete header
// or control frame in held. piece is a control frame's payload or some of a message's, as r.op
// says, or nil if all of p has gone to held.
func (r *frameReader) feed(p []byte, held *[]byte) (piece, rest []byte, err error) {
	if r.unread == 0 {
		buf, before := p, len(*held)
		if before > 0 {
			buf = append(*held, p[:min(len(p), maxControlFrame)]...)
		}
		control, n, err := r.begin(buf)
		*held = (*held)[:0]
		if n == 0 && err == nil {
			*held = append(*held, buf...)
		}
		if n == 0 {
			return nil, nil, err
		}
		p = p[n-before:]
		if control != nil {
			return control, p, err
		}
	}
	n, err := r.take(p)
	return p[:n], p[n:], err
}

// insideMessage reports whether more of the current message is due.
func (r *frameReader) insideMessage() bool { return r.unfinished || r.unread > 0 }
