package websocket

import (
	"github.com/klauspost/compress/flate"

	"github.com/wharf/wharf/internal/buffer"
)

// minCompressed is the smallest message that is compressed. Below it a few microseconds
// of work save only some tens of bytes.
const minCompressed = 256

// flushMark ends compressed data that was flushed. A message leaves out its last one
// (RFC 7692 section 7.2.1).
const flushMark = "\x00\x00\xff\xff"

// deflater is a compressor and its output. It is large, so it is borrowed for
// one call of deflate, which never waits.
type deflater struct {
	flate *flate.Writer
	mem   memory
	out   *buffer.Buffer
}

// Write takes the compressor's output.
func (d *deflater) Write(p []byte) (int, error) {
	d.out = d.mem.append(d.out, p)
	return len(p), nil
}

// deflate compresses p with no reference to anything before it. The result ends
// with flushMark, and the caller must free it.
func deflate(mem memory, p []byte, size window) *buffer.Buffer {
	if len(p) <= 1<<size {
		size = maxWindow // p cannot refer too far back, and this compressor is the fastest
	}
	// The compressor fails only for a bad level or window, or if Write does.
	pool := &mem.deflaters[size-minWindow]
	d, ok := pool.Get().(*deflater)
	if !ok {
		if d = new(deflater); size == maxWindow {
			d.flate, _ = flate.NewWriter(d, flate.BestSpeed)
		} else {
			d.flate, _ = flate.NewWriterWindow(d, 1<<size)
		}
	}
	d.mem, d.out = mem, mem.grow(nil, len(p)/2)
	d.flate.Reset(d)
	_, _ = d.flate.Write(p)
	_ = d.flate.Flush()

	out := d.out
	d.mem, d.out = memory{}, nil
	pool.Put(d)
	return out
}

// worthCompressing reports whether a message is compressed for a peer with this window.
func worthCompressing(msg []byte, size window) bool {
	return size != noCompression && len(msg) >= minCompressed
}

// compress returns a whole message's frame in compressed form, unless that is no
// smaller. The caller must free scratch when it is done with the frame.
func compress(mem memory, f frame, size window) (_ frame, scratch *buffer.Buffer) {
	scratch = deflate(mem, f.payload, size)
	if n := scratch.Len() - len(flushMark); n < len(f.payload) {
		f = frame{f.flags | compressedBit, scratch.B[:n]}
	}
	return f, scratch
}
