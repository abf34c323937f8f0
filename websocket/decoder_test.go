package websocket

import (
	"bytes"
	"cmp"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/endpoint/kit"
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

// newMemory returns a Conn for a decoder to take its memory from.
func newMemory(t testing.TB) *Conn {
	opened := make(chan *endpoint.Conn, 1)
	endpointtest.Start(t, endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		opened <- c
		return endpoint.HandlerFunc(func(*endpoint.Conn, []byte) error { return nil }), nil
	}}).Dial(t)
	return &Conn{ep: <-opened, settings: new(settings)}
}

// decodeInPieces feeds a decoder as an endpoint does, moving the buffer each time.
func decodeInPieces(t *testing.T, mem *Conn, d decoder, stream []byte, size int) (o outcome) {
	defer d.release(mem)
	var buf []byte
	for piece := range slices.Chunk(stream, size) {
		for buf = slices.Concat(buf, piece); len(buf) > 0; {
			msg, n, err := d.next(buf, sizeRule{limit: fuzzLimit}, mem)
			if err != nil {
				o.refusal = inputFault(err).status.code
				return o
			}
			if n == 0 {
				break
			}
			buf = buf[n:]
			if msg != nil {
				require.LessOrEqual(t, len(msg), fuzzLimit)
				o.add(byte(d.op), msg)
				if d.op.IsData() {
					d.release(mem)
				}
			}
		}
	}
	return o
}

// feedInPieces is decodeInPieces as a carrier or a stream reads, which has no limit.
func feedInPieces(r frameReader, stream []byte, size int) (o outcome) {
	var held, message []byte
	for rest := range slices.Chunk(bytes.Clone(stream), size) {
		for len(rest) > 0 {
			var piece []byte
			var err error
			piece, rest, err = r.feed(rest, &held)
			switch {
			case err != nil:
				o.refusal = inputFault(err).status.code
				return o
			case piece == nil:
			case r.op.IsControl():
				o.add(byte(r.op), piece)
			case r.insideMessage():
				message = append(message, piece...)
			default:
				o.add(byte(r.op), append(message, piece...))
				message = nil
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
func decodeByTheBook(s []byte, client bool) (o outcome) {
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
		case reserved != 0, masked == client, length < least, length >= 1<<63, op&7 > 2,
			control && (!final || length > 125), !control && (op == 0) != (open != 0):
			return refuse(ProtocolError)
		case !control && length+uint64(len(message)) > fuzzLimit:
			return refuse(MessageTooBig)
		}

		payload := bytes.Clone(s[size:min(len(s), size+int(length))])
		for i := range payload {
			if masked {
				payload[i] ^= s[size-4+i%4]
			}
		}
		s = s[size+len(payload):]
		whole := len(payload) == int(length)
		if control {
			if whole && op == 8 && len(payload) > 0 {
				var code uint16
				if len(payload) > 1 {
					code = binary.BigEndian.Uint16(payload)
				}
				if (code < 1000 || code > 1003) && (code < 1007 || code > 1014) && (code < 3000 || code > 4999) {
					return refuse(ProtocolError)
				}
				if !utf8.Valid(payload[2:]) {
					return refuse(InvalidPayload)
				}
			}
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
	f.Add(ws.MustCompileFrame(ws.NewTextFrame([]byte("from a server"))), uint8(3))
	shared := newMemory(f)
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		for _, client := range []bool{false, true} {
			want := decodeByTheBook(stream, client)
			require.Equal(t, want, decodeInPieces(t, shared, decoder{frameReader: frameReader{client: client}}, stream, len(stream)+1))
			require.Equal(t, want, decodeInPieces(t, shared, decoder{frameReader: frameReader{client: client}}, stream, int(piece)+1))
			if want.refusal != MessageTooBig {
				require.Equal(t, want, feedInPieces(frameReader{client: client}, stream, int(piece)+1))
			}
		}
	})
}

// FuzzCompressedFrames checks that splitting changes nothing, and that the limit holds.
func FuzzCompressedFrames(f *testing.F) {
	f.Add([]byte("\xc1\x07\xf2\x48\xcd\xc9\xc9\x07\x00\xc1\x05\xf2\x00\x11\x00\x00"), uint8(1))
	f.Add([]byte("\x41\x03\xf2\x48\xcd\x89\x00\x80\x04\xc9\xc9\x07\x00\x82\x01a"), uint8(0))
	shared := newMemory(f)
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		decode := func(size int) outcome {
			return decodeInPieces(t, shared, decoder{frameReader: frameReader{client: true, inflates: true}, history: new(history)}, stream, size)
		}
		require.Equal(t, decode(len(stream)+1), decode(int(piece)+1))
	})
}

// FuzzInflate takes its input first as compressed data, beside the standard library, and then as content.
func FuzzInflate(f *testing.F) {
	f.Add([]byte("\xf2\x48\xcd\xc9\xc9\x07\x00"), uint8(0))
	f.Add([]byte("\xf3\x48\xcd\xc9\xc9\x07\x00\x00"), uint8(1))
	f.Add(bytes.Repeat([]byte("compress me "), 100), uint8(1))
	mem := newMemory(f)
	f.Fuzz(func(t *testing.T, input []byte, size uint8) {
		const limit = 1 << 16
		var got kit.Buffer
		defer got.Free(mem.ep)
		pools := &mem.settings.pools
		err := pools.inflate(mem.ep, &got, input, nil, limit)
		source := strings.NewReader(string(input) + trailer)
		want, wantErr := io.ReadAll(io.LimitReader(flate.NewReader(source), limit))
		if wantErr == nil && source.Len() == 0 && len(want) < limit {
			require.NoError(t, err)
			require.Equal(t, string(want), string(got.B))
		} else if wantErr != nil && len(input) > 0 {
			require.ErrorIs(t, err, ErrProtocol)
		}

		packed := pools.deflate(nil, input, minWindow+window(size%8))
		require.True(t, bytes.HasSuffix(packed, []byte(flushMark)))
		err = pools.inflate(mem.ep, &got, packed[:len(packed)-len(flushMark)], nil, len(input))
		require.NoError(t, err)
		require.Equal(t, string(input), string(got.B))
	})
}

// FuzzOffers checks that whatever a client offers, our own client could take the answer.
func FuzzOffers(f *testing.F) {
	f.Add([]byte(`x-other; a=1, permessage-deflate; server_max_window_bits="10"; client_max_window_bits`))
	f.Add([]byte(deflateOffer))
	f.Fuzz(func(t *testing.T, header []byte) {
		size, answer := acceptDeflate(header)
		p, ok := parseDeflate([]byte(answer))
		if size != noCompression || answer != "" {
			require.True(t, ok && p.serverNoTakeover && p.clientNoTakeover && p.clientWindow == 0, answer)
			require.Equal(t, size, cmp.Or(p.serverWindow, maxWindow))
			require.Contains(t, strings.ToLower(string(header)), deflateName)
		}
	})
}

type responseBytes struct{ *bytes.Reader }

func (responseBytes) SetReadDeadline(time.Time) {}

// FuzzResponse checks that a response is refused, or leaves all that follows its head unread.
func FuzzResponse(f *testing.F) {
	const key, accept = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
	f.Add([]byte("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Protocol: v1\r\n" +
		"Sec-WebSocket-Extensions: " + deflateAnswer + "; client_max_window_bits=9\r\nSec-WebSocket-Accept: " + accept + "\r\n\r\n\x81\x00"))
	f.Add([]byte("HTTP/1.1 403 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n"))
	hs := clientHandshake{
		dialer:   &Dialer{Subprotocols: []string{"v1"}},
		compress: true,
		request:  &http.Request{Method: http.MethodGet, Header: http.Header{"Sec-Websocket-Key": {key}}},
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		source := responseBytes{bytes.NewReader(input)}
		response, err := readResponse(source, hs.request)
		var agreed agreement
		if err == nil {
			agreed, err = hs.check(response)
		}
		if err != nil {
			require.ErrorIs(t, err, ErrHandshake)
			return
		}
		head := string(input[:len(input)-source.Len()])
		require.Contains(t, head, accept)
		require.Regexp(t, `\n\r?\n$`, head)
		require.True(t, agreed.window == noCompression || minWindow <= agreed.window && agreed.window <= maxWindow)
	})
}

func BenchmarkDecode(b *testing.B) {
	for _, op := range []ws.OpCode{ws.OpBinary, ws.OpText} {
		for _, size := range []int{16, 70, 250, 512, 64 << 10} {
			b.Run(fmt.Sprint(Kind(op), "/", size), func(b *testing.B) {
				// Unmasking in place flips the payload between two ASCII texts.
				frame := clientFrame(op, true, strings.Repeat("a", size))
				var d decoder
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					if _, n, err := d.next(frame, sizeRule{limit: size}, nil); n != len(frame) {
						b.Fatal(n, err)
					}
				}
			})
		}
	}
}
