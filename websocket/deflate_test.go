package websocket_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/websocket"
)

func TestServerTakesTheFirstOfferThatItCanHonour(t *testing.T) {
	const answer = deflate + "; server_no_context_takeover; client_no_context_takeover"
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	for offer, want := range map[string]string{
		deflate:                              answer,
		deflate + "; client_max_window_bits": answer,
		"PerMessage-Deflate\t;CLIENT_no_context_takeover ;":                   answer,
		deflate + "; server_max_window_bits=8":                                answer + "; server_max_window_bits=8",
		deflate + `; server_max_window_bits = "15"; client_max_window_bits=9`: answer + "; server_max_window_bits=15",
		"x-other; a=1, " + deflate + "; server_max_window_bits=7, " + deflate: answer,
		"x-other\r\nSec-WebSocket-Extensions: " + deflate:                     answer,
		"x-webkit-deflate-frame":                                              "",
		deflate + "; unknown":                                                 "",
		deflate + "; server_max_window_bits":                                  "",
		deflate + "; server_max_window_bits=16":                               "",
		deflate + "; client_max_window_bits=09":                               "",
		deflate + "; client_max_window_bits=":                                 "",
		deflate + "; server_no_context_takeover=1":                            "",
		deflate + "; client_no_context_takeover; client_no_context_takeover":  "",
	} {
		response := newClient(t, s.Dial(t)).request(handshake + "Sec-WebSocket-Extensions: " + offer + "\r\n\r\n")
		require.Equal(t, 101, response.StatusCode, offer)
		assert.Equal(t, want, response.Header.Get("Sec-WebSocket-Extensions"), offer)
		assert.Equal(t, want != "", receive(t, s.accepted).server.Compressed(), offer)
	}
}

func TestEveryFormOfCompressedHelloInRFC7692(t *testing.T) {
	c := serve(t, &websocket.Upgrader{Compress: true}, echo).connect(t, deflate)
	for payload, want := range map[string]string{
		"\xf2\x48\xcd\xc9\xc9\x07\x00":                         "Hello",
		"\x00\x05\x00\xfa\xffHello\x00":                        "Hello",      // a stored block
		"\xf3\x48\xcd\xc9\xc9\x07\x00\x00":                     "Hello",      // a last block
		"\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00": "Hello",      // two blocks
		"\xf3\x48\xcd\xc9\xc9\x07\x00" + pack("Hello"):         "HelloHello", // more after a last block
		"\xf3\x48\xcd\xc9\xc9\x07\x00":                         "Hello",      // a last block, and no more
		"\x00":                                                 "",
		"":                                                     "",
	} {
		for _, size := range []int{1, 100} {
			c.write(fragments(compressed|text, payload, size))
			c.expect(fin|text, want)
		}
	}
}

func TestOnlyWhatGetsSmallerIsSentCompressed(t *testing.T) {
	c := serve(t, &websocket.Upgrader{Compress: true}, echo).connect(t, deflate)
	for _, msg := range []string{"", filler(255), noise(100_000)} {
		c.write(frame(fin|compressed|bin, pack(msg)))
		c.expect(fin|bin, msg)
	}
	for _, size := range []int{256, 256, 65535, 65536, 1 << 20} {
		c.chop(997, frame(compressed|text, ""), frame(ping, "between"), fragments(continuation, pack(filler(size)), 300))
		c.expect(pong, "between")
		first, payload := c.read()
		require.EqualValues(t, fin|compressed|text, first)
		assert.Less(t, len(payload), size/2)
		require.True(t, filler(size) == unpack(t, payload), "each message stands alone")
	}
}

func TestCompressionKeepsToThePeersWindow(t *testing.T) {
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	for bits, window := range map[string]int{"8": 256, "9": 512, "12": 4096, "14": 16384} {
		c := s.connect(t, deflate+"; server_max_window_bits="+bits)
		within, beyond := strings.Repeat(noise(window/2), 8), strings.Repeat(noise(window+1), 4)
		c.write(frame(fin|bin, within), frame(fin|bin, beyond))
		_, payload := c.read()
		assert.Less(t, len(payload), len(within)/2, bits)
		assert.True(t, within == unpack(t, payload), bits)
		c.expect(fin|bin, beyond)
	}
}

func TestMaxMessageBoundsTheInflatedSize(t *testing.T) {
	const limit = 100_000
	s := serve(t, &websocket.Upgrader{Compress: true, MaxMessage: limit}, echo)
	for _, content := range []func(int) string{filler, noise} { // noise is larger on the wire
		c := s.connect(t, deflate)
		c.write(fragments(compressed|bin, pack(content(limit)), 30_000))
		c.expectMessage(bin, content(limit))
		c.write(frame(fin|compressed|bin, pack(content(limit+1))))
		assert.Contains(t, c.expectFailure(websocket.MessageTooBig, websocket.ErrTooBig), "100000")
	}

	c, bomb := s.connect(t, deflate), frame(fin|compressed|bin, strings.Repeat(pack(string(make([]byte, 1<<20)))+"\x00\x00\xff\xff", 100))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c.write(bomb)
	c.expectFailure(websocket.MessageTooBig, websocket.ErrTooBig)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(10<<20), "of the 100 MiB that it inflates to")

	c = s.connect(t, deflate) // empty blocks without end
	c.write(fragments(compressed|bin, strings.Repeat("\x00\x00\x00\xff\xff", limit), 1000))
	c.expectFailure(websocket.MessageTooBig, websocket.ErrTooBig)
}

func TestBadCompressedMessageFailsAfterEarlierReplies(t *testing.T) {
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	good := pack(filler(1000))
	for name, bad := range map[string][]byte{
		"reserved block type":          frame(fin|compressed|bin, "\x07"),
		"cut short":                    frame(fin|compressed|bin, good[:len(good)/2]),
		"last block cut short":         frame(fin|compressed|bin, "\xf3\x48\xcd\xc9\xc9\x07"),
		"refers to an earlier message": frame(fin|compressed|bin, "\xf2\x00\x11\x00\x00"),
		"flag on a continuation":       slices.Concat(frame(compressed|bin, good), frame(fin|compressed|continuation, "")),
		"flag on a ping":               frame(ping|compressed, ""),
		"another flag too":             frame(fin|compressed|0x20|bin, good),
	} {
		t.Run(name, func(t *testing.T) {
			c := s.connect(t, deflate)
			c.write(frame(fin|compressed|text, pack("Hello")), bad)
			c.expect(fin|text, "Hello")
			c.expectFailure(websocket.ProtocolError, websocket.ErrProtocol)
		})
	}

	c := s.connect(t)
	c.write(frame(fin|compressed|bin, good)) // it was not offered
	c.expectFailure(websocket.ProtocolError, websocket.ErrProtocol)

	c = s.connect(t, deflate)
	c.write(frame(fin|compressed|text, pack("caf\xc3")))
	c.expectFailure(websocket.InvalidPayload, websocket.ErrInvalidUTF8)
}
