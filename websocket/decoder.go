package websocket

import (
	"fmt"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint/kit"
)

// sizeRule says what a decoder does with a message's size.
type sizeRule struct {
	limit   int
	streams bool // a message over the limit is streamed, not refused
}

// decoder makes whole messages of the frames in an endpoint's buffer. It uses its Conn only for memory.
type decoder struct {
	frameReader
	history   *history
	collected kit.Buffer // a message's fragments, or its inflated content, until release
	seen      int        // how much of the buffer has been read, and not consumed
	start     uint8      // where in the buffer the current frame's payload begins
	streamed  bool       // the current message is not collected, but read by someone else or skipped
}

// next decodes the frame at the start of buf.
//
// With n == 0 the frame is incomplete, and buf must be offered again as it was left, with
// more behind it. Otherwise msg is nil if there is nothing to act on yet, or else a control
// frame's payload or a whole message, as d.op says. Call release when done with a message.
//
// If d.streamed is set, a message is only the payload so far, still compressed. The caller
// may then feed the rest to the frameReader. What it does not, next skips.
func (d *decoder) next(buf []byte, rule sizeRule, c *Conn) (msg []byte, n int, err error) {
	if d.unread == 0 {
		d.streamed = d.streamed && d.unfinished
		control, size, err := d.begin(buf[d.seen:])
		if size == 0 || err != nil {
			return nil, 0, err
		}
		d.seen += size
		d.start = uint8(d.seen)
		if control != nil {
			return control, d.consume(), nil
		}
		if !d.streamed && d.unread > int64(d.wireLimit(rule.limit)-len(d.collected.B)) {
			return d.stream(rule)
		}
	}
	if d.streamed {
		d.seen += d.skip(buf[d.seen:])
		return nil, d.consume(), nil
	}
	n, err = d.take(buf[d.seen:])
	d.seen += n
	if d.unread > 0 || err != nil {
		return nil, 0, err
	}

	msg = buf[d.start:d.seen]
	if d.unfinished || d.collected.B != nil {
		msg, err = d.collect(msg, c)
	}
	if msg != nil && d.compressed {
		msg, err = d.inflate(msg, rule, c)
	}
	return msg, d.consume(), err
}

// consume returns how much of the buffer can go. Until a message's end one byte stays, so that the
// endpoint counts the whole message as one frame, for its timeout and for a stream cut short.
func (d *decoder) consume() int {
	n := d.seen
	d.seen = 0
	if d.insideMessage() {
		d.seen = 1
	}
	return n - d.seen
}

// collect adds a fragment, and returns the message if that was its last.
func (d *decoder) collect(fragment []byte, c *Conn) ([]byte, error) {
	if d.collected.B == nil { // Even an empty message must not be nil.
		d.collected.ForceGrow(c.ep, 1)
		d.collected.UseAsMessage(c.ep)
	}
	if err := d.collected.Grow(c.ep, len(fragment)); err != nil {
		return nil, err
	}
	d.collected.B = append(d.collected.B, fragment...)
	if d.unfinished {
		return nil, nil
	}
	return d.collected.B, nil
}

// wireLimit is how much payload a message of limit bytes may have. Data that does
// not compress grows, by an eighth and some bytes a block at worst.
func (d *decoder) wireLimit(limit int) int {
	if d.compressed && limit > 0 {
		return limit + limit/4 + 1024
	}
	return limit
}

// stream follows the header of a frame whose message is over the limit.
func (d *decoder) stream(rule sizeRule) (soFar []byte, n int, err error) {
	soFar, n = d.collected.B, d.seen
	if !rule.streams {
		return nil, 0, fmt.Errorf("%w: %d bytes or more, limit %d", ErrTooBig, uint64(d.unread)+uint64(len(soFar)), rule.limit)
	}
	if soFar == nil {
		soFar = []byte{}
	}
	d.streamed = true
	d.seen = 0
	return soFar, n, nil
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
	d.history.add(content.B)
	switch {
	case tooBig:
		err = fmt.Errorf("%w: it inflates to more than the limit of %d bytes", ErrTooBig, rule.limit)
	case err == nil && d.kind == ws.OpText:
		err = d.text.check(content.B, true)
	}
	return content.B, err
}

// collecting reports whether more is due that will make a message.
func (d *decoder) collecting() bool { return d.insideMessage() && !d.streamed }

// release gives back the memory of the current message.
func (d *decoder) release(c *Conn) {
	if d.collected.B != nil {
		d.collected.Free(c.ep)
	}
}
