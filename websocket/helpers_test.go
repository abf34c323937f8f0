package websocket_test

import (
	"bufio"
	"bytes"
	"compress/flate"
	"crypto/subtle"
	"encoding/binary"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/reactor"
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
	compressed   = 0x40
)

const deflate = "permessage-deflate"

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
	mask := []byte{0x37, 0xfa, 0x21, byte(len(payload))}
	masked := bytes.Repeat(mask, len(payload)/4+1)[:len(payload)]
	subtle.XORBytes(masked, masked, []byte(payload))
	return slices.Concat(b, mask, masked)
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

// upgrade offers the extensions, if any.
func (c *client) upgrade(extensions ...string) *client {
	c.t.Helper()
	head := handshake
	for _, offer := range extensions {
		head += "Sec-WebSocket-Extensions: " + offer + "\r\n"
	}
	require.Equal(c.t, http.StatusSwitchingProtocols, c.request(head+"\r\n").StatusCode)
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

// readMessage joins fragments, which no other frame may come between, and inflates them.
func (c *client) readMessage() (op byte, msg string) {
	c.t.Helper()
	first, payload := c.read()
	all := []byte(payload)
	for next := first; next&fin == 0; all = append(all, payload...) {
		next, payload = c.read()
		require.EqualValues(c.t, continuation, next&^fin)
	}
	if first&compressed != 0 {
		return first &^ (fin | compressed), unpack(c.t, string(all))
	}
	return first &^ fin, string(all)
}

func (c *client) expectMessage(op byte, msg string) {
	c.t.Helper()
	gotOp, got := c.readMessage()
	require.Equal(c.t, op, gotOp, "message %.60q", got)
	require.True(c.t, msg == got, "want %d bytes %.60q, got %d bytes %.60q", len(msg), msg, len(got), got)
}

// pack and unpack are RFC 7692 section 7.2 on the standard library, which the package does not use.
func pack(msg string) string {
	var out strings.Builder
	w, _ := flate.NewWriter(&out, flate.DefaultCompression)
	_, _ = io.WriteString(w, msg)
	_ = w.Flush()
	return strings.TrimSuffix(out.String(), "\x00\x00\xff\xff")
}

func unpack(t testing.TB, payload string) string {
	t.Helper()
	msg, err := io.ReadAll(flate.NewReader(strings.NewReader(payload + "\x00\x00\xff\xff\x01\x00\x00\xff\xff")))
	require.NoError(t, err)
	return string(msg)
}

// noise returns n bytes that do not compress, the same each time.
func noise(n int) string {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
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

type streamFunc func(c *websocket.Conn, kind websocket.Kind, msg io.Reader) error

// streamWatcher is a watcher that takes streams.
type streamWatcher struct {
	watcher
	onStream streamFunc
}

func (w streamWatcher) OnStream(c *websocket.Conn, kind websocket.Kind, msg io.Reader) error {
	return w.onStream(c, kind, msg)
}

func echoStream(c *websocket.Conn, kind websocket.Kind, msg io.Reader) error {
	return c.SendStream(kind, func(w io.Writer) error { _, err := io.Copy(w, msg); return err })
}

// session is both sides of one connection.
type session struct {
	*client
	server *websocket.Conn
	cause  chan error
}

type server struct {
	*endpointtest.Server
	accepted chan session
	memory   *memnet.Listener // takes the place of Server's address, if set
}

func serve(t testing.TB, u *websocket.Upgrader, h websocket.HandlerFunc) server {
	return setup{onMessage: h}.serve(t, u)
}

// setup is all that a test may vary about a server.
type setup struct {
	fakeTime  bool // the test runs inside synctest
	reactor   reactor.Config
	http      http1.Config
	onMessage websocket.HandlerFunc // echo, if nil
	onStream  streamFunc
	onWrite   func(e endpoint.Event) error // a Middleware for each write that follows the handshake
}

func (s setup) serve(t testing.TB, u *websocket.Upgrader) server {
	if s.onMessage == nil {
		s.onMessage = echo
	}
	s.reactor.Portable = s.fakeTime
	accepted, r := make(chan session, 64), newReactor(t, s.reactor)
	protocol := s.http.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		watch := watcher{s.onMessage, make(chan error, 1)}
		var h websocket.Handler = watch
		if s.onStream != nil {
			h = streamWatcher{watch, s.onStream}
		}
		if c, err := u.Upgrade(w, r, h); err == nil {
			accepted <- session{server: c, cause: watch.cause}
		}
	}))
	if s.onWrite != nil {
		protocol.Middleware = append(protocol.Middleware, func(_ *endpoint.Conn, e endpoint.Event) error {
			if e.Kind == endpoint.EventWrite && !strings.HasPrefix(string(e.Msg), "HTTP/") {
				return s.onWrite(e)
			}
			return e.Next()
		})
	}
	started := listen(t, r, protocol, s.fakeTime)
	started.accepted = accepted
	return started
}

// listen serves p on loopback, or over memory for a test inside synctest.
func listen(t testing.TB, r *reactor.Reactor, p endpoint.Protocol, fakeTime bool) server {
	s := server{Server: &endpointtest.Server{Reactor: r}}
	if fakeTime {
		s.memory = memnet.Listen()
		_, err := r.Adopt(s.memory, p)
		require.NoError(t, err)
		return s
	}
	connector, err := r.Listen("tcp", "127.0.0.1:0", p)
	require.NoError(t, err)
	s.Addr = connector.Addr().String()
	return s
}

func (s server) Dial(t testing.TB) net.Conn {
	if s.memory == nil {
		return s.Server.Dial(t)
	}
	conn, err := s.memory.Dial(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func runInFakeTime(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func newReactor(t testing.TB, cfg reactor.Config) *reactor.Reactor {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	r, err := reactor.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (s server) connect(t testing.TB, extensions ...string) session {
	t.Helper()
	c := newClient(t, s.Dial(t)).upgrade(extensions...)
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

// liveHeap collects twice, because the first collection only begins to empty the pools.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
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
