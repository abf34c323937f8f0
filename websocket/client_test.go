package websocket_test

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/websocket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

// The first byte of a frame. The tests build and read frames from the RFC's
// diagram, not with the library that the package uses.
const (
	fin          = 0x80
	continuation = 0x0
	text         = 0x1
	bin          = 0x2
	closeOp      = fin | 0x8
	ping         = fin | 0x9
	pong         = fin | 0xa
)

const patience = 30 * time.Second

// handshake has the key of the example in RFC 6455 section 1.3, and lacks the final empty line.
const handshake = "GET /chat HTTP/1.1\r\nHost: server.test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
	"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n"

// frame builds a client's frame.
func frame(first byte, payload string) []byte {
	b := []byte{first}
	switch n := len(payload); {
	case n < 126:
		b = append(b, 0x80|byte(n))
	case n < 1<<16:
		b = binary.BigEndian.AppendUint16(append(b, 0x80|126), uint16(n))
	default:
		b = binary.BigEndian.AppendUint64(append(b, 0x80|127), uint64(n))
	}
	mask := [4]byte{0x37, 0xfa, 0x21, byte(len(payload))}
	b = append(slices.Grow(b, 4+len(payload)), mask[:]...)
	for i := range len(payload) {
		b = append(b, payload[i]^mask[i%4])
	}
	return b
}

// fragments builds a message out of frames of at most size bytes.
func fragments(op byte, msg string, size int) (frames []byte) {
	for ; len(msg) > size; op, msg = continuation, msg[size:] {
		frames = append(frames, frame(op, msg[:size])...)
	}
	return append(frames, frame(fin|op, msg)...)
}

func status(code websocket.Code, reason string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(code))) + reason
}

// client speaks frame by frame.
type client struct {
	t    testing.TB
	conn net.Conn
	in   *bufio.Reader
}

func newClient(t testing.TB, conn net.Conn) *client {
	return &client{t: t, conn: conn, in: bufio.NewReader(conn)}
}

func (c *client) request(head string) *http.Response {
	c.t.Helper()
	c.write([]byte(head))
	response, err := http.ReadResponse(c.in, nil)
	require.NoError(c.t, err)
	return response
}

func (c *client) upgrade() *client {
	c.t.Helper()
	require.Equal(c.t, http.StatusSwitchingProtocols, c.request(handshake+"\r\n").StatusCode)
	return c
}

// write sends frames in one piece.
func (c *client) write(frames ...[]byte) { c.t.Helper(); c.chop(1<<30, frames...) }

// chop sends frames in writes of at most size bytes.
func (c *client) chop(size int, frames ...[]byte) {
	c.t.Helper()
	for piece := range slices.Chunk(slices.Concat(frames...), size) {
		_, err := c.conn.Write(piece)
		require.NoError(c.t, err)
	}
}

func (c *client) bytes(n int) []byte {
	c.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(c.in, b)
	require.NoError(c.t, err)
	return b
}

func (c *client) read() (first byte, payload string) {
	c.t.Helper()
	head := c.bytes(2)
	n := int(head[1])
	require.Less(c.t, n, 0x80, "a server's frame is not masked")
	switch n {
	case 126:
		n = int(binary.BigEndian.Uint16(c.bytes(2)))
		require.GreaterOrEqual(c.t, n, 126, "shortest form")
	case 127:
		n = int(binary.BigEndian.Uint64(c.bytes(8)))
		require.GreaterOrEqual(c.t, n, 1<<16, "shortest form")
	}
	return head[0], string(c.bytes(n))
}

func (c *client) expect(first byte, payload string) {
	c.t.Helper()
	gotFirst, got := c.read()
	require.Equal(c.t, first, gotFirst, "payload %.60q", got)
	require.True(c.t, payload == got, "want %d bytes %.60q, got %d bytes %.60q", len(payload), payload, len(got), got)
}

// expectClose reads a close frame and returns its reason.
func (c *client) expectClose(code websocket.Code) string {
	c.t.Helper()
	first, payload := c.read()
	require.EqualValues(c.t, closeOp, first, "payload %.60q", payload)
	require.Equal(c.t, code, websocket.Code(binary.BigEndian.Uint16([]byte(payload))), payload[2:])
	return payload[2:]
}

// expectEnd requires that the server sends nothing more and closes first.
func (c *client) expectEnd() {
	c.t.Helper()
	rest, err := io.ReadAll(c.in)
	require.NoError(c.t, err)
	require.Empty(c.t, rest)
	require.NoError(c.t, c.conn.Close())
}

func echo(c *websocket.Conn, kind websocket.Kind, msg []byte) error { return c.Send(kind, msg) }

// watcher reports its connection's end.
type watcher struct {
	websocket.Handler
	cause chan error
}

func (w watcher) OnClose(_ *websocket.Conn, cause error) { w.cause <- cause }

// session is both sides of one connection.
type session struct {
	*client
	server *websocket.Conn
	cause  chan error
}

type server struct {
	*endpointtest.Server
	accepted chan session
}

func serve(t testing.TB, u *websocket.Upgrader, h websocket.HandlerFunc) server {
	return serveWith(t, http1.Config{}, u, h)
}

func serveWith(t testing.TB, cfg http1.Config, u *websocket.Upgrader, h websocket.HandlerFunc) server {
	s := server{accepted: make(chan session, 1)}
	s.Server = endpointtest.Start(t, cfg.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		cause := make(chan error, 1)
		if c, err := u.Upgrade(w, r, watcher{h, cause}); err == nil {
			s.accepted <- session{server: c, cause: cause}
		}
	})))
	return s
}

func (s server) connect(t testing.TB) session {
	t.Helper()
	c := newClient(t, s.Dial(t)).upgrade()
	both := receive(t, s.accepted)
	both.client = c
	return both
}

// connectEcho starts an echo server with the default settings, and connects to it.
func connectEcho(t testing.TB) session { return serve(t, &websocket.Upgrader{}, echo).connect(t) }

// ended waits for the close callback and returns its cause.
func (s session) ended() error { s.t.Helper(); return receive(s.t, s.cause) }

// expectFailure requires a close frame, the end of the stream and a cause, with no answer from the client.
func (s session) expectFailure(code websocket.Code, cause error) (reason string) {
	s.t.Helper()
	reason = s.expectClose(code)
	s.expectEnd()
	require.ErrorIs(s.t, s.ended(), cause)
	return reason
}

// answerClose completes a closing handshake that the server began.
func (s session) answerClose(code websocket.Code) {
	s.t.Helper()
	s.write(frame(closeOp, status(code, "")))
	s.expectEnd()
	require.NoError(s.t, s.ended())
}

func receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		t.Fatal("timed out")
		panic("unreachable")
	}
}
