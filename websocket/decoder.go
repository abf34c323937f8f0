package websocket

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/gobwas/ws"
)

// maxPooledFragments is the largest reassembly buffer kept for reuse, so that
// a few huge messages do not stay in memory under small traffic.
const maxPooledFragments = 1 << 20

// decoder turns a client's bytes into control frames and whole messages.
// It knows nothing of connections.
type decoder struct {
	fragments *bytes.Buffer // non-nil from a message's first fragment until release
	unmasked  int           // how much of an incomplete frame's payload is unmasked and checked
	header    headerParser
	text      utf8Stream
	open      ws.OpCode // of the message whose next fragment is due, else OpContinuation
	op        ws.OpCode // of what next returned last
}

// next decodes the frame at the start of buf, unmasking it in place.
//
// With n == 0 the frame is incomplete, and buf must be offered again as it was
// left, with more behind it. Otherwise msg is a control frame's payload or a
// whole message, as d.op says, or nil for a fragment that is not the last.
// Call release when done with a message. Reassembly buffers come from buffers.
func (d *decoder) next(buf []byte, limit int, buffers *sync.Pool) (msg []byte, n int, err error) {
	h, size, err := d.header.parse(buf)
	if size == 0 {
		return nil, 0, err
	}
	if err := d.check(h, limit); err != nil {
		return nil, 0, err
	}
	d.op = h.OpCode
	if d.op == ws.OpContinuation {
		d.op = d.open
	}

	// Each byte is looked at once, as it arrives: bad text fails at once, and
	// time is linear however the frame is split.
	length := int(h.Length)
	n = size + min(length, len(buf)-size)
	payload := buf[size:n:n] // capped, or a handler's append would overwrite the next frame
	fresh := payload[d.unmasked:]
	ws.Cipher(fresh, h.Mask, d.unmasked)
	if d.op == ws.OpText && !d.text.feed(fresh) {
		return nil, 0, ErrInvalidUTF8
	}
	if len(payload) < length {
		d.unmasked = len(payload)
		return nil, 0, nil
	}
	d.unmasked = 0

	switch {
	case h.Fin && d.op == ws.OpText && !d.text.complete():
		return nil, 0, fmt.Errorf("%w: the message ends inside a character", ErrInvalidUTF8)
	case h.Fin && h.OpCode != ws.OpContinuation:
		return payload, n, nil
	}
	return d.assemble(payload, h.Fin, buffers), n, nil
}

// check refuses a frame on its header alone.
func (d *decoder) check(h ws.Header, limit int) error {
	state, held := ws.StateServerSide, 0
	if d.open != ws.OpContinuation {
		state, held = state.Set(ws.StateFragmented), d.fragments.Len()
	}
	if err := ws.CheckHeader(h, state); err != nil {
		return fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	if h.OpCode.IsData() && h.Length > int64(limit-held) {
		return fmt.Errorf("%w: %d bytes or more, limit %d", ErrTooBig, uint64(h.Length)+uint64(held), limit)
	}
	return nil
}

// assemble adds a fragment, and returns the message if it was the last.
func (d *decoder) assemble(fragment []byte, last bool, buffers *sync.Pool) []byte {
	if d.fragments == nil {
		var ok bool
		if d.fragments, ok = buffers.Get().(*bytes.Buffer); !ok {
			d.fragments = bytes.NewBuffer([]byte{}) // not nil: an empty message is still one
		}
	}
	d.fragments.Write(fragment)
	if !last {
		d.open = d.op
		return nil
	}
	d.open = ws.OpContinuation
	return d.fragments.Bytes()
}

// release gives up the reassembly buffer, unless a message is still being put together.
func (d *decoder) release(buffers *sync.Pool) {
	if d.fragments == nil || d.open != ws.OpContinuation {
		return
	}
	if d.fragments.Cap() <= maxPooledFragments {
		d.fragments.Reset()
		buffers.Put(d.fragments)
	}
	d.fragments = nil
}
