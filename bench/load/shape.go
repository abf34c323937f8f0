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
	Unasked        []byte // what the server may send between replies, such as a ping
	Refusal        []byte // what may come in place of Reply: as long as it, and small enough to come whole

	parts  int            // how many requests Batch joined
	places map[string]int // each reply's place in the batch, if they may come in any order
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

// Batch sends the requests of several shapes in one write. Their replies must be of one size.
func Batch(parts []Shape) Shape {
	s := Shape{parts: len(parts)}
	for _, part := range parts {
		s.Request, s.Reply = append(s.Request, part.Request...), append(s.Reply, part.Reply...)
		s.Units += part.Units
	}
	return s
}

// InAnyOrder lets the replies to a Batch come in any order, each exactly once. No two may be equal.
func (s Shape) InAnyOrder() Shape {
	s.places = map[string]int{}
	replies, size := string(s.Reply), len(s.Reply)/s.parts
	for place := range s.parts {
		s.places[replies[place*size:][:size]] = place
	}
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

// WebSocket upgrades, then expects a binary message of up to 65,535 bytes back in one frame.
func WebSocket(payload []byte) Shape {
	mask, masked := []byte{0x12, 0x34, 0x56, 0x78}, bytes.Clone(payload)
	for i := range masked {
		masked[i] ^= mask[i%4]
	}
	size := []byte{byte(len(payload))}
	if len(payload) > 125 {
		size = binary.BigEndian.AppendUint16([]byte{126}, uint16(len(payload)))
	}
	return Shape{
		Hello: Greeting{"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
			"Sec-WebSocket-Key: d2hhcmYgYmVuY2htYXJrcw==\r\nSec-WebSocket-Version: 13\r\n\r\n", "HTTP/1.1 101 ", "\r\n\r\n"},
		Request: slices.Concat([]byte{0x82, 0x80 | size[0]}, size[1:], mask, masked),
		Reply:   slices.Concat([]byte{0x82}, size, payload),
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
