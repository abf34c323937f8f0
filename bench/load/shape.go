package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// Shape is a protocol as the generator sees it: a request, and the exact reply that is due.
type Shape struct {
	Hello          Greeting
	Request, Reply []byte
	Units          float64 // what one exchange counts for: requests, or MiB
	Slow           bool
}

// Greeting is a connection's first exchange, whose answer is known only by its ends.
type Greeting struct{ Send, Prefix, Suffix string }

// period is prime, so that a lost or repeated buffer shifts the text.
const period = 251

// Text returns size lower-case letters, the same each time.
func Text(size int) []byte {
	p := make([]byte, size)
	for i := range p {
		p[i] = 'a' + byte(i%period%26)
	}
	return p
}

// Echo expects p back.
func Echo(p []byte) Shape { return Shape{Request: p, Reply: p, Units: 1} }

// Pipelined sends depth requests in one write.
func (s Shape) Pipelined(depth int) Shape {
	s.Request, s.Reply = bytes.Repeat(s.Request, depth), bytes.Repeat(s.Reply, depth)
	s.Units *= float64(depth)
	return s
}

// InMiB counts the size of the replies in place of their number.
func (s Shape) InMiB() Shape {
	s.Units = float64(len(s.Reply)) / (1 << 20)
	return s
}

// HTTP asks once for path and expects body. The Date header rules out an exact reply.
func HTTP(path, body string) Shape {
	return Shape{Hello: Greeting{"GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n", "HTTP/1.1 200 ", body}}
}

// WebSocket upgrades, then expects a binary message of 126 to 65,535 bytes back in one frame.
func WebSocket(payload []byte) Shape {
	mask, masked := []byte{0x12, 0x34, 0x56, 0x78}, bytes.Clone(payload)
	for i := range masked {
		masked[i] ^= mask[i%4]
	}
	size := binary.BigEndian.AppendUint16(nil, uint16(len(payload)))
	return Shape{
		Hello: Greeting{"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
			"Sec-WebSocket-Key: d2hhcmYgYmVuY2htYXJrcw==\r\nSec-WebSocket-Version: 13\r\n\r\n", "HTTP/1.1 101 ", "\r\n\r\n"},
		Request: slices.Concat([]byte{0x82, 0x80 | 126}, size, mask, masked),
		Reply:   slices.Concat([]byte{0x82, 126}, size, payload),
		Units:   1,
	}
}

// RESP stores value in a Redis server, then gets it.
func RESP(value []byte) Shape {
	bulk := fmt.Sprintf("$%d\r\n%s\r\n", len(value), value)
	return Shape{
		Hello:   Greeting{"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n" + bulk, "+OK", "\r\n"},
		Request: []byte("*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"),
		Reply:   []byte(bulk),
		Units:   1,
	}
}
