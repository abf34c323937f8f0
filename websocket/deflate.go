package websocket

import "github.com/klauspost/compress/flate"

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
	out   []byte
}

// Write takes the compressor's output.
func (d *deflater) Write(data []byte) (int, error) {
	d.out = append(d.out, data...)
	return len(data), nil
}

// maxDeflated is enough room for what deflate makes of n bytes, which it stores if they do not compress.
func maxDeflated(n int) int { return n + n/256 + 64 }

// deflate appends data to dst, compressed with no reference to anything before it, and then flushMark.
func (p *pools) deflate(dst, data []byte, size window) []byte {
	if len(data) <= 1<<size {
		size = maxWindow // data cannot refer too far back, and this compressor is the fastest
	}
	// The compressor fails only for a bad level or window, or if Write does.
	pool := &p.deflaters[size-minWindow]
	d, ok := pool.Get().(*deflater)
	if !ok {
		d = new(deflater)
		if size == maxWindow {
			d.flate, _ = flate.NewWriter(d, flate.BestSpeed)
		} else {
			d.flate, _ = flate.NewWriterWindow(d, 1<<size)
		}
	}
	d.out = dst
	d.flate.Reset(d)
	_, _ = d.flate.Write(data)
	_ = d.flate.Flush()

	out := d.out
	d.out = nil
	pool.Put(d)
	return out
}

// worthCompressing reports whether a message is compressed for a peer with this window.
func worthCompressing(msg []byte, size window) bool {
	return size != noCompression && len(msg) >= minCompressed
}

// compress returns a whole message's frame in compressed form, in room, unless that is no smaller.
func (p *pools) compress(room []byte, f frame, size window) frame {
	packed := p.deflate(room, f.payload, size)
	if n := len(packed) - len(flushMark); n < len(f.payload) {
		return frame{f.flags | compressedBit, packed[:n]}
	}
	return f
}
