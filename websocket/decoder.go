package websocket

import (
	"fmt"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint/kit"
)

var errSplitCharacter = fmt.Errorf("%w: the message ends inside a character", ErrInvalidUTF8)

// sizeRule says what a decoder does with a message's size.
type sizeRule struct {
	limit   int
	streams bool // a message over the limit is streamed, not refused
}

// decoder turns the peer's bytes into control frames and messages. It uses its Conn only for memory.
type decoder struct {
	// Fixed by the handshake.
	history  *history
	client   bool
	inflates bool

	// The current message.
	kind       ws.OpCode
	compressed bool
	unfinished bool // another fragment is due
	streamed   bool // its payload is not collected, but read by someone else or skipped
	text       utf8Stream
	collected  kit.Buffer // its fragments, or its inflated content, until release

	// The current frame.
	op       ws.OpCode // a continuation has its message's
	mask     uint32    // of a streamed frame
	unread   int64     // what is left of a streamed frame's payload
	unmasked int       // how much of any other frame's payload is unmasked and checked
}

// next decodes the frame at the start of buf, unmasking it in place.
//
// With n == 0 the frame is incomplete, and buf must be offered again as it was left, with
// more behind it. Otherwise msg is nil if there is nothing to act on yet, or else a control
// frame's payload or a whole message, as d.op says. Call release when done with a message.
//
// If d.streamed is set, a message is only the payload so far, still compressed. The caller
// may then take d.unread bytes from the input, and again after each later fragment's header.
// What it does not take, next skips.
func (d *decoder) next(buf []byte, rule sizeRule, c *Conn) (msg []byte, n int, err error) {
	if d.unread > 0 {
		n = int(min(d.unread, int64(len(buf))))
		d.unread -= int64(n)
		return nil, n, nil
	}
	h, size, err := parseHeader(buf)
	if size == 0 {
		return nil, 0, err
	}
	if err := d.begin(h); err != nil {
		return nil, 0, err
	}
	if d.op.IsData() && (d.streamed || h.length > int64(d.wireLimit(rule.limit)-len(d.collected.B))) {
		msg, err = d.stream(h, rule)
		return msg, size, err
	}

	// Each byte is looked at once, as it arrives: bad text fails at once, and
	// time is linear however the frame is split.
	length := int(h.length)
	n = size + min(length, len(buf)-size)
	payload := buf[size:n]
	fresh := payload[d.unmasked:]
	if h.masked {
		applyMask(fresh, h.mask, d.unmasked)
	}
	if d.op == ws.OpText && !d.compressed && !d.text.feed(fresh) {
		return nil, 0, ErrInvalidUTF8
	}
	if len(payload) < length {
		d.unmasked = len(payload)
		return nil, 0, nil
	}
	d.unmasked = 0
	if d.op.IsControl() {
		return payload, n, nil
	}

	if d.unfinished || !h.final() {
		if err := d.collect(payload, c); err != nil {
			return nil, 0, err
		}
		payload = d.collected.B
	}
	switch d.unfinished = !h.final(); {
	case d.unfinished:
		return nil, n, nil
	case d.compressed:
		msg, err = d.inflate(payload, rule, c)
		return msg, n, err
	case !d.text.complete():
		return nil, 0, errSplitCharacter
	}
	return payload, n, nil
}

// collect adds a fragment. It never leaves the message nil, which would mean that there is none.
func (d *decoder) collect(fragment []byte, c *Conn) error {
	if d.collected.B == nil {
		d.collected.ForceGrow(c.ep, 1)
		d.collected.UseAsMessage(c.ep)
	}
	if err := d.collected.Grow(c.ep, len(fragment)); err != nil {
		return err
	}
	d.collected.B = append(d.collected.B, fragment...)
	return nil
}

// begin checks a frame's header, and notes what it says. It may see the same header again.
func (d *decoder) begin(h header) error {
	op, reserved := h.op(), h.flags&reservedBits
	first := op == ws.OpText || op == ws.OpBinary
	var fault string
	switch {
	case op.IsReserved():
		fault = "a reserved opcode"
	case reserved != 0 && (reserved != compressedBit || !first || !d.inflates):
		fault = "a reserved bit that no extension explains"
	case h.masked == d.client:
		fault = "a client must mask its frames, and a server must not"
	case op.IsControl() && (!h.final() || h.length > ws.MaxControlFramePayloadSize):
		fault = "a control frame in fragments, or of more than 125 bytes"
	case first && d.unfinished:
		fault = "a message inside a fragmented one"
	case op == ws.OpContinuation && !d.unfinished:
		fault = "a continuation of no message"
	}
	if fault != "" {
		return fmt.Errorf("%w: %s", ErrProtocol, fault)
	}
	if first {
		d.kind, d.compressed, d.streamed = op, reserved != 0, false
	}
	d.op = op
	if op == ws.OpContinuation {
		d.op = d.kind
	}
	return nil
}

// wireLimit is how much payload a message of limit bytes may have. Data that does
// not compress grows, by an eighth and some bytes a block at worst.
func (d *decoder) wireLimit(limit int) int {
	if d.compressed && limit > 0 {
		return limit + limit/4 + 1024
	}
	return limit
}

// stream takes the header of a frame whose message is over the limit.
func (d *decoder) stream(h header, rule sizeRule) (soFar []byte, err error) {
	if !d.streamed {
		if !rule.streams {
			return nil, fmt.Errorf("%w: %d bytes or more, limit %d", ErrTooBig, uint64(h.length)+uint64(len(d.collected.B)), rule.limit)
		}
		if soFar = d.collected.B; soFar == nil {
			soFar = []byte{}
		}
	}
	d.streamed, d.unfinished, d.text = true, !h.final(), utf8Stream{}
	d.mask, d.unread, d.unmasked = h.mask, h.length, 0
	return soFar, nil
}

// inflate returns the message that a whole compressed payload holds.
func (d *decoder) inflate(payload []byte, rule sizeRule, c *Conn) ([]byte, error) {
	var content kit.Buffer
	err := c.settings.pools.inflate(c.ep, &content, payload, d.history.bytes(), rule.limit)
	tooBig := len(content.B) > rule.limit
	if tooBig && rule.streams {
		content.Free(c.ep)
		d.streamed = true
		return payload, nil
	}
	d.release(c)
	d.collected = content
	d.collected.UseAsMessage(c.ep)
	switch {
	case tooBig:
		return nil, fmt.Errorf("%w: it inflates to more than the limit of %d bytes", ErrTooBig, rule.limit)
	case err != nil:
		return nil, err
	}
	d.history.add(content.B)
	return content.B, checkMessage(Kind(d.op), content.B)
}

// insideMessage reports whether more of the current message is due, after the frames consumed.
func (d *decoder) insideMessage() bool { return d.unfinished || d.unread > 0 }

// collecting reports whether more fragments are due that will make a message.
func (d *decoder) collecting() bool { return d.unfinished && !d.streamed }

// release gives back the memory of the current message.
func (d *decoder) release(c *Conn) {
	if d.collected.B != nil {
		d.collected.Free(c.ep)
	}
}
