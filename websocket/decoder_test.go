package websocket

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/require"
)

const fuzzLimit = 300

// outcome is what a stream decodes to: its messages, then a close code if it is refused.
type outcome struct {
	messages []string
	refusal  Code
}

func (o *outcome) add(op byte, payload []byte) {
	o.messages = append(o.messages, fmt.Sprintf("%d %q", op, payload))
}

// decodeInPieces feeds a decoder as an endpoint does, moving the buffer each time.
func decodeInPieces(stream []byte, size int) (o outcome) {
	var d decoder
	var buffers sync.Pool
	var buf []byte
	for piece := range slices.Chunk(stream, size) {
		for buf = slices.Concat(buf, piece); len(buf) > 0; {
			msg, n, err := d.next(buf, fuzzLimit, &buffers)
			if err != nil {
				o.refusal = codeFor(err)
				return o
			}
			if n == 0 {
				break
			}
			if buf = buf[n:]; msg != nil {
				o.add(byte(d.op), msg)
				d.release(&buffers)
			}
		}
	}
	return o
}

// couldBeText reports whether some further bytes would make p valid UTF-8.
func couldBeText(p []byte) bool {
	return slices.ContainsFunc([]string{"", "\x80", "\x80\x80", "\x80\x80\x80", "\xa0\x80", "\x90\x80\x80"},
		func(rest string) bool { return utf8.ValidString(string(p) + rest) })
}

// decodeByTheBook is RFC 6455 section 5, slowly, sharing no code with the decoder.
func decodeByTheBook(s []byte) (o outcome) {
	refuse := func(code Code) outcome { o.refusal = code; return o }
	var open byte
	var message []byte
	for len(s) >= 2 {
		final, reserved, op, masked := s[0]&0x80 != 0, s[0]&0x70, s[0]&0x0f, s[1]&0x80 != 0
		length, least, size := uint64(s[1]&0x7f), uint64(0), 2
		size += map[uint64]int{126: 2, 127: 8}[length] + map[bool]int{true: 4}[masked]
		switch {
		case len(s) < size:
			return o
		case length == 126:
			length, least = uint64(binary.BigEndian.Uint16(s[2:])), 126
		case length == 127:
			length, least = binary.BigEndian.Uint64(s[2:]), 1<<16
		}
		control := op >= 8
		switch {
		case reserved != 0, !masked, length < least, length >= 1<<63, op&7 > 2,
			control && (!final || length > 125), !control && (op == 0) != (open != 0):
			return refuse(ProtocolError)
		case !control && length+uint64(len(message)) > fuzzLimit:
			return refuse(MessageTooBig)
		}

		payload := bytes.Clone(s[size:min(len(s), size+int(length))])
		for i := range payload {
			payload[i] ^= s[size-4+i%4]
		}
		s = s[size+len(payload):]
		whole := len(payload) == int(length)
		if control {
			if whole {
				o.add(op, payload)
			}
			continue
		}
		open, message = max(open, op), append(message, payload...)
		if open == 1 && (!couldBeText(message) || whole && final && !utf8.Valid(message)) {
			return refuse(InvalidPayload)
		}
		if whole && final {
			o.add(open, message)
			open, message = 0, nil
		}
	}
	return o
}

func clientFrame(op ws.OpCode, final bool, payload string) []byte {
	return ws.MustCompileFrame(ws.MaskFrameWith(ws.NewFrame(op, final, []byte(payload)), [4]byte{1, 2, 4, 8}))
}

func FuzzDecoder(f *testing.F) {
	f.Add(clientFrame(ws.OpText, true, strings.Repeat("é海🚢", 20)), uint8(7))
	f.Add(clientFrame(ws.OpBinary, true, strings.Repeat("\xff", fuzzLimit+1)), uint8(0))
	f.Add(clientFrame(ws.OpText, true, "a\xf4\x90\x80\x80")[:9], uint8(0))
	f.Add(slices.Concat(
		clientFrame(ws.OpText, false, "\xf0\x9f"), clientFrame(ws.OpPing, true, "\xff"),
		clientFrame(ws.OpContinuation, false, ""), clientFrame(ws.OpContinuation, true, "\x9a\xa2"),
		clientFrame(ws.OpBinary, false, ""), clientFrame(ws.OpContinuation, true, ""),
		clientFrame(ws.OpClose, true, "\x03\xe8"),
	), uint8(2))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		want := decodeByTheBook(stream)
		require.Equal(t, want, decodeInPieces(stream, len(stream)+1))
		require.Equal(t, want, decodeInPieces(stream, int(piece)+1))
	})
}

func BenchmarkDecode(b *testing.B) {
	for _, op := range []ws.OpCode{ws.OpBinary, ws.OpText} {
		for _, size := range []int{16, 512, 64 << 10} {
			b.Run(fmt.Sprint(Kind(op), "/", size), func(b *testing.B) {
				// Unmasking in place flips the payload between two ASCII texts.
				frame := clientFrame(op, true, strings.Repeat("a", size))
				var d decoder
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					if _, n, err := d.next(frame, size, nil); n != len(frame) {
						b.Fatal(n, err)
					}
				}
			})
		}
	}
}
