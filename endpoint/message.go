package endpoint

import (
	"github.com/wharf/wharf/internal/buffer"
)

// message is where the bytes of a callback's message lie. They stay there until the callback,
// and the calls of Go that it has started, have returned.
type message struct {
	home   *buffer.Buffer // what a call of Go pins; nil if the callback has no message
	passed *buffer.Buffer // the input buffer, once Read has moved on from it
	copied *buffer.Buffer // the message, if the codec has made it without package kit
}

func (m *message) footprint() int64 { return unpinnedSize(m.passed) + unpinnedSize(m.copied) }

// unpinnedSize leaves out a buffer that is counted with the calls of Go.
func unpinnedSize(b *buffer.Buffer) int64 {
	if b.Pinned() {
		return 0
	}
	return int64(b.Cap())
}

// rehome is for a message that is not in the input, or follows such a one. A message in memory
// that wharf does not know is copied, because its codec may use that again for the next.
func (c *Conn) rehome(m *message, in *buffer.Buffer, msg []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buffers().Put(m.copied)
	m.copied = nil
	switch lent := c.extras().message; {
	case in.Holds(msg):
		m.home = in
	case lent != nil && lent.Holds(msg):
		m.home = lent
	default:
		m.copied = c.buffers().Append(nil, msg)
		m.home, msg = m.copied, m.copied.B
	}
	return msg
}

// fillBehindMessage is fill during a callback, whose message must stay where it is.
func (c *Conn) fillBehindMessage() {
	if m := &c.turn.message; m.passed == nil {
		rest := c.in.buf.Bytes()
		m.passed = c.in.buf
		c.in.buf = nil
		if len(rest) > 0 {
			c.in.buf = c.buffers().Append(nil, rest)
		}
	}
	c.fill()
}

// releaseMessage ends a callback's use of the input.
func (c *Conn) releaseMessage(t *turn) {
	c.state.Input.EndWait()
	if m := t.message; m.passed != nil || m.copied != nil {
		c.buffers().Put(m.passed)
		c.buffers().Put(m.copied)
	}
	t.message = message{}
}
