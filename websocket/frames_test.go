package websocket_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/websocket"
)

// filler returns n bytes of ASCII with no short period.
func filler(n int) string {
	const alphabet = "the quick brown fox jumps over 1 lazy dog"
	return strings.Repeat(alphabet, n/len(alphabet)+1)[:n]
}

func TestEchoesMessagesAtEveryLengthBoundary(t *testing.T) {
	c := connectEcho(t)
	for _, op := range []byte{text, bin} {
		for _, n := range []int{0, 1, 15, 16, 17, 125, 126, 127, 128, 65535, 65536, 65537} {
			for _, piece := range []int{1 << 20, 997} {
				c.chop(piece, frame(fin|op, filler(n)))
				c.expect(fin|op, filler(n))
			}
		}
	}
}

func TestMaskedHelloOfRFC6455(t *testing.T) {
	c := connectEcho(t)
	c.chop(1, []byte{0x81, 0x85, 0x37, 0xfa, 0x21, 0x3d, 0x7f, 0x9f, 0x4d, 0x51, 0x58})
	assert.Equal(t, []byte{0x81, 0x05, 0x48, 0x65, 0x6c, 0x6c, 0x6f}, c.bytes(7))
}

func TestEachPingIsAnsweredWithItsPayload(t *testing.T) {
	c := connectEcho(t)
	payloads := []string{"", "hello", "\x00\xff\xfe\xfd", strings.Repeat("\xfe", 125), "1", "2", "3"}
	for _, piece := range []int{1, 1000} {
		var pings [][]byte
		for _, p := range payloads {
			pings = append(pings, frame(pong, "unasked"), frame(ping, p))
		}
		c.chop(piece, pings...)
		for _, p := range payloads {
			c.expect(pong, p)
		}
	}
}

func TestForbiddenFrameFailsAfterEarlierReplies(t *testing.T) {
	cases := map[string][]byte{
		"ping of 126 bytes":         frame(ping, filler(126)),
		"close of 126 bytes":        frame(closeOp, status(1000, filler(124))),
		"fragmented ping":           slices.Concat(frame(ping&^fin, "a"), frame(fin|continuation, "b")),
		"fragmented pong":           slices.Concat(frame(pong&^fin, "a"), frame(fin|continuation, "b")),
		"fragmented close":          frame(closeOp&^fin, ""),
		"last fragment of nothing":  frame(fin|continuation, "a"),
		"fragment of nothing":       frame(continuation, "a"),
		"message inside a message":  slices.Concat(frame(text, "a"), frame(fin|text, "b")),
		"fragment begins twice":     slices.Concat(frame(bin, "a"), frame(bin, "b")),
		"unmasked":                  {fin | text, 1, 'a'},
		"length with its top bit":   {fin | bin, 0xff, 0x80, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4},
		"short length in two bytes": {fin | bin, 0xfe, 0, 1, 0, 0, 0, 0, 'a'},
		"short length in 8 bytes":   {fin | bin, 0xff, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 'a'},
	}
	for rsv := byte(1); rsv <= 7; rsv++ {
		for _, first := range []byte{fin | text, ping, closeOp} {
			cases[fmt.Sprintf("reserved bits %d on %#x", rsv, first)] = frame(first|rsv<<4, "")
		}
	}
	for _, op := range []byte{3, 4, 5, 6, 7, 11, 12, 13, 14, 15} {
		cases[fmt.Sprint("reserved opcode ", op)] = frame(fin|op, filler(int(op%2)))
	}
	s := serve(t, &websocket.Upgrader{}, echo)
	for name, bad := range cases {
		t.Run(name, func(t *testing.T) {
			for _, piece := range []int{1, 1000} {
				c := s.connect(t)
				c.chop(piece, fragments(text, "before", 4), bad, frame(ping, "after"))
				c.expect(fin|text, "before")
				c.expectFailure(websocket.ProtocolError, websocket.ErrProtocol)
			}
		})
	}
}

func TestControlFramesMayComeBetweenFragments(t *testing.T) {
	c := connectEcho(t)
	for _, piece := range []int{1, 3, 1000} {
		// The cuts fall inside characters, and the control frames are not text.
		c.chop(piece, frame(text, "caf\xc3"), frame(ping, "\xff?"))
		c.expect(pong, "\xff?") // before the message is complete
		c.chop(piece, frame(continuation, "\xa9 \xe2\x82"), frame(pong, "\xff"), frame(fin|continuation, "\xac"))
		c.expect(fin|text, "café €")
	}

	c.write(frame(text, "never \xc3"), frame(closeOp, status(1000, "é")))
	c.expectClose(websocket.NormalClosure)
	c.expectEnd()
}

func TestEmptyFragments(t *testing.T) {
	c := connectEcho(t)
	for _, middle := range []string{"", "middle"} {
		c.write(frame(text, ""), frame(continuation, middle), frame(fin|continuation, ""))
		c.expect(fin|text, middle)
	}
}

func TestValidTextPassesHoweverItIsFragmented(t *testing.T) {
	c := connectEcho(t)
	const msg = "\x00\x7f\u0080\u07ff\u0800\ud7ff\ue000\ufffd\ufffe\uffff\U00010000\U0010ffff žluťoučký 海 🚢"
	for size := 1; size <= len(msg); size++ {
		c.write(fragments(text, msg, size))
		c.expect(fin|text, msg)
	}
}

// hopeless is text that only its last byte makes invalid.
var hopeless = []string{
	"\x80", "\xbf", "é\xa9", // a continuation byte with no start
	"\xc0", "\xc1", "\xe0\x9f", "\xf0\x8f", // overlong
	"\xed\xa0", "\xed\xbf", // surrogates
	"\xf4\x90", "\xf5", "\xf8", "\xfc", "\xfe", "\xff", // beyond U+10FFFF
	"\xc3 ", "\xe2\x82 ", "\xf0\x9f\x9a ", "\xe2\xc3", // cut short
}

func TestInvalidTextFailsAtItsFirstBadByte(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	for _, bad := range hopeless {
		t.Run(fmt.Sprintf("%x", bad), func(t *testing.T) {
			bad = "海 " + bad
			withRest, inFragments := frame(fin|text, bad+"rest"), fragments(text, bad+"r", 1)
			for _, sent := range [][]byte{
				withRest,
				withRest[:len(withRest)-len("rest")], // the frame never ends
				frame(text, bad),                     // the message never ends
				inFragments[:len(inFragments)-len(frame(0, "r"))],
			} {
				c := s.connect(t)
				c.write(sent)
				c.expectFailure(websocket.InvalidPayload, websocket.ErrInvalidUTF8)
			}

			c := s.connect(t)
			c.write(frame(fin|bin, bad))
			c.expect(fin|bin, bad)
		})
	}
}

func TestTextMayNotEndInsideACharacter(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	for _, bad := range []string{"a\xc3", "a\xe2\x82", "a\xf0\x9f\x9a"} {
		for _, sent := range [][]byte{frame(fin|text, bad), slices.Concat(frame(text, bad), frame(fin|continuation, ""))} {
			c := s.connect(t)
			c.write(sent)
			c.expectFailure(websocket.InvalidPayload, websocket.ErrInvalidUTF8)
		}
	}
}

func TestLargeMessagesWholeAndFragmented(t *testing.T) {
	c := serve(t, &websocket.Upgrader{MaxMessage: 16 << 20}, echo).connect(t)
	for _, tc := range []struct {
		op                    byte
		size, fragment, piece int
	}{
		{text, 16 << 20, 16 << 20, 1 << 30},
		{bin, 4 << 20, 64, 1 << 30},
		{text, 4 << 20, 1 << 20, 1 << 30},
		{text, 1 << 20, 1 << 20, 64},
		{text, 65536, 1300, 1 << 30},
	} {
		msg := filler(tc.size)
		c.chop(tc.piece, fragments(tc.op, msg, tc.fragment))
		c.expect(fin|tc.op, msg)
	}
}

func TestPipelinedMessagesKeepTheirOrder(t *testing.T) {
	// Appending to a message must not reach the frame behind it.
	c := serve(t, &websocket.Upgrader{}, func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
		return c.Send(kind, append(msg, '!'))
	}).connect(t)
	var all []byte
	for i := range 1000 {
		all = append(all, fragments(text, fmt.Sprint(i), 2)...)
	}
	c.write(all)
	for i := range 1000 {
		c.expect(fin|text, fmt.Sprint(i, "!"))
	}
}

func TestMessageOverTheLimitIsRefusedOnItsHeader(t *testing.T) {
	s := serve(t, &websocket.Upgrader{MaxMessage: 100}, echo)
	for want, sent := range map[string][]byte{
		"101 bytes":                 frame(fin|bin, filler(101))[:6],
		"102 bytes":                 slices.Concat(frame(bin, filler(60)), frame(continuation, filler(42))[:6]),
		"9223372036854775808 bytes": append(frame(bin, "a"), 0, 0xff, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0),
	} {
		c := s.connect(t)
		// The limit is inclusive, and does not count control frames.
		c.write(frame(bin, filler(100)), frame(ping, filler(125)), frame(fin|continuation, ""), sent)
		c.expect(pong, filler(125))
		c.expect(fin|bin, filler(100))
		assert.Contains(t, c.expectFailure(websocket.MessageTooBig, websocket.ErrTooBig), want+" or more, limit 100")
	}
}

func TestDefaultLimitIsOneMebibyte(t *testing.T) {
	c := connectEcho(t)
	c.write(frame(fin|bin, filler(1<<20)))
	c.expect(fin|bin, filler(1<<20))
	c.write(frame(fin|bin, filler(1<<20+1)))
	c.expectFailure(websocket.MessageTooBig, websocket.ErrTooBig)
}

func TestFrameCutOffByEOF(t *testing.T) {
	c := connectEcho(t)
	c.write(frame(fin|text, "whole"), frame(fin|text, "cut off")[:9])
	require.NoError(t, c.conn.(*net.TCPConn).CloseWrite())
	c.expect(fin|text, "whole")
	c.expectFailure(websocket.ProtocolError, endpoint.ErrTruncated)
}

func TestSendRefusesWhatThePeerWouldFailOn(t *testing.T) {
	c := connectEcho(t)
	assert.ErrorIs(t, c.server.Send(websocket.Text, []byte("\xff")), websocket.ErrInvalidUTF8)
	assert.ErrorContains(t, c.server.Send(websocket.Kind(8), nil), "Kind(8)")
	assert.ErrorContains(t, c.server.Ping(make([]byte, 126)), "126 bytes, limit 125")
	assert.ErrorContains(t, c.server.Endpoint().Send([]byte("raw")), "websocket.Conn")

	require.NoError(t, c.server.Send(websocket.Text, nil))
	c.expect(fin|text, "")
}
