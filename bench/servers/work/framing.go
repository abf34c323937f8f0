package work

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// FixedSize is the size of a message in the "fixed" framing.
const FixedSize = 64

// Framing is a wire format, hand-written as a peer's user would. It trusts its input.
type Framing struct {
	// Wrap returns msg as a frame.
	Wrap func(msg []byte) []byte
	// cut returns the first message and its frame's size, or 0. No frame ends in buf[:scanned].
	cut func(buf []byte, scanned int) (msg []byte, n int)
}

// FramingOf returns the framing that a -codec flag names, and panics if there is none.
func FramingOf(name string) Framing {
	switch name {
	case "lines", "split", "json":
		return delimited("\n")
	case "crlf":
		return delimited("\r\n")
	case "delimiter":
		return delimited("\x00")
	case "fixed":
		return prefixed(func(int) []byte { return nil }, func([]byte) (uint64, int) { return FixedSize, 0 })
	case "length":
		return prefixed(func(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) },
			func(buf []byte) (uint64, int) {
				if len(buf) < 4 {
					return 0, -1
				}
				return uint64(binary.BigEndian.Uint32(buf)), 4
			})
	case "varint":
		return varint(nil)
	case "mqtt":
		return varint([]byte{0x30})
	}
	panic(fmt.Sprintf("unknown framing %q", name))
}

func delimited(delimiter string) Framing {
	end := []byte(delimiter)
	return Framing{
		func(msg []byte) []byte { return slices.Concat(msg, end) },
		func(buf []byte, scanned int) ([]byte, int) {
			from := max(scanned-len(end)+1, 0)
			i := bytes.Index(buf[from:], end)
			if i < 0 {
				return nil, 0
			}
			return buf[:from+i], from + i + len(end)
		},
	}
}

// prefixed frames by a header; parse gives a negative header size until the header is whole.
func prefixed(header func(size int) []byte, parse func(buf []byte) (size uint64, header int)) Framing {
	return Framing{
		func(msg []byte) []byte { return slices.Concat(header(len(msg)), msg) },
		func(buf []byte, _ int) ([]byte, int) {
			size, start := parse(buf)
			if start < 0 || size > uint64(len(buf)-start) {
				return nil, 0
			}
			return buf[start:][:size], start + int(size)
		},
	}
}

func varint(head []byte) Framing {
	return prefixed(func(n int) []byte { return binary.AppendUvarint(slices.Clone(head), uint64(n)) },
		func(buf []byte) (uint64, int) {
			if size, n := binary.Uvarint(buf[len(head):]); n > 0 {
				return size, len(head) + n
			}
			return 0, -1
		})
}
