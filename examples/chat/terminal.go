package main

import (
	"bytes"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
)

// terminalProtocol serves nc and telnet.
func terminalProtocol(r *room) endpoint.Protocol {
	return endpoint.Protocol{
		Codec:        typedLines{codec.Lines(maxLine).OrEOF()}, // half a remark does no harm
		FrameTimeout: -1,                                       // people pause in mid-line, and some clients send each key
		Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			t := new(terminal)
			t.visitor = visitor{room: r, link: t, own: c}
			return t, t.send(greeting)
		},
	}
}

// typedLines also ends a line at CR, which is all that some terminals send for Enter. An LF that
// follows then makes an empty line, which the room ignores.
type typedLines struct{ codec.LineCodec }

func (c typedLines) Decode(buf []byte, scanned int, eof bool) (line []byte, n int, err error) {
	if end := bytes.IndexAny(buf[scanned:], "\r\n"); end >= 0 {
		return c.LineCodec.Decode(buf[:scanned+end+1], scanned, true) // as if the stream ended there
	}
	return c.LineCodec.Decode(buf, scanned, eof)
}

type terminal struct{ visitor }

func (t *terminal) send(line string) error { return t.own.Send([]byte(line)) }
func (t *terminal) join() error            { return t.room.terminals.Join(t.own) }
func (t *terminal) hangUp() error          { return t.own.Close() }

func (t *terminal) OnMessage(_ *endpoint.Conn, line []byte) error {
	return t.typed(withoutTelnet(line))
}

// OnError says why the connection is about to close: a line was too long.
func (t *terminal) OnError(_ *endpoint.Conn, err error) { _ = t.send("* Closing: " + err.Error()) }

func (t *terminal) OnShutdown(*endpoint.Conn) error {
	_ = t.send("* The server is shutting down.")
	return t.hangUp()
}

func (t *terminal) OnClose(*endpoint.Conn, error) { t.gone() }
