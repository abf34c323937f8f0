package http1_test

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))   // most tests provoke a warning
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) // ants starts a pool of its own on import
}

const (
	get       = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	post      = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunkPost = post + "Transfer-Encoding: chunked\r\n\r\n"
)

func getPath(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: a\r\n\r\n" }

func serve(t testing.TB, h http1.HandlerFunc) *endpointtest.Server {
	t.Helper()
	return endpointtest.Start(t, http1.Protocol(h))
}

func serveStd(t testing.TB, h http.HandlerFunc) *endpointtest.Server {
	t.Helper()
	return endpointtest.Start(t, http1.Protocol(http1.Std(h)))
}

// echo answers with the request's path and body.
func echo(w *http1.Response, r *http1.Request) {
	if body, err := r.Body(); err == nil {
		_, _ = w.Write(r.Path())
		_, _ = w.Write(body)
	}
}

func stdEcho(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = io.WriteString(w, r.URL.Path)
	_, _ = w.Write(body)
}

// eachFace runs a test against a native echo server and a net/http one.
func eachFace(t *testing.T, cfg http1.Config, test func(*testing.T, *endpointtest.Server)) {
	t.Run("native", func(t *testing.T) { test(t, endpointtest.Start(t, cfg.Protocol(http1.HandlerFunc(echo)))) })
	t.Run("std", func(t *testing.T) { test(t, endpointtest.Start(t, cfg.Protocol(http1.Std(http.HandlerFunc(stdEcho))))) })
}

type socket interface {
	net.Conn
	CloseWrite() error
}

type dialer interface{ Dial(testing.TB) net.Conn }

// inFakeTime makes a subtest in which a sleep costs nothing, and ends only when all else has come to rest.
func inFakeTime(test func(*testing.T)) func(*testing.T) {
	return func(t *testing.T) { synctest.Test(t, test) }
}

// inMemory is a listener for a test in fake time.
type inMemory struct{ *memnet.Listener }

func (l inMemory) Dial(t testing.TB) net.Conn {
	conn, err := l.Listener.Dial(t.Context())
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Hour)))
	t.Cleanup(func() { conn.Close() })
	return conn
}

// startInMemory is start for a test in fake time.
func startInMemory(t testing.TB, cfg reactor.Config, p endpoint.Protocol) (inMemory, *reactor.Reactor, *logBuffer) {
	cfg.Portable = true
	r, logged := newReactor(t, cfg)
	l := memnet.Listen()
	_, err := r.Adopt(l, p)
	require.NoError(t, err)
	return inMemory{l}, r, logged
}

// client sends raw bytes, and reads the responses with net/http.
type client struct {
	socket
	t  testing.TB
	in *bufio.Reader
}

type reply struct {
	*http.Response
	text string
}

func dial(t testing.TB, s dialer) *client {
	t.Helper()
	conn := s.Dial(t).(socket)
	return &client{conn, t, bufio.NewReader(conn)}
}

func (c *client) send(raw string) *client {
	c.t.Helper()
	_, err := io.WriteString(c, raw)
	require.NoError(c.t, err)
	return c
}

func (c *client) head(method string) *http.Response {
	c.t.Helper()
	res, err := http.ReadResponse(c.in, &http.Request{Method: method})
	require.NoError(c.t, err)
	return res
}

func (c *client) reply() reply {
	c.t.Helper()
	res := c.head(http.MethodGet)
	body, err := io.ReadAll(res.Body)
	require.NoError(c.t, err)
	return reply{res, string(body)}
}

func (c *client) expect(want string) {
	c.t.Helper()
	expectRead(c.t, c.in, want)
}

func expectRead(t testing.TB, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(r, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

// rest returns all that comes before the server's orderly close.
func (c *client) rest() string {
	c.t.Helper()
	rest, err := io.ReadAll(c.in)
	require.NoError(c.t, err)
	return string(rest)
}

// last requires a response with that status that says it is the last, and is.
func (c *client) last(status int) reply {
	c.t.Helper()
	res := c.reply()
	require.Equal(c.t, status, res.StatusCode, res.text)
	require.True(c.t, res.Close, "the response should announce the close")
	require.Empty(c.t, c.rest())
	c.Close()
	return res
}

func receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(20 * time.Second):
		t.Fatal("timed out")
		panic("unreachable")
	}
}

func eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 20*time.Second, time.Millisecond)
}

func newReactor(t testing.TB, cfg reactor.Config) (*reactor.Reactor, *logBuffer) {
	t.Helper()
	logged := new(logBuffer)
	cfg.Logger = slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r, err := reactor.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r, logged
}

// start serves p on a reactor with those settings, and returns what that logs.
func start(t testing.TB, cfg reactor.Config, p endpoint.Protocol) (*endpointtest.Server, *logBuffer) {
	t.Helper()
	r, logged := newReactor(t, cfg)
	connector, err := r.Listen("tcp", "127.0.0.1:0", p)
	require.NoError(t, err)
	return &endpointtest.Server{Addr: connector.Addr().String(), Reactor: r}, logged
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// closedAs waits until one connection has closed for that reason, and the log has the text.
func closedAs(t testing.TB, r *reactor.Reactor, logged *logBuffer, reason endpoint.Reason, text string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.EqualValues(t, 1, r.Stats().Closed[reason], r.Stats().Closed)
		assert.Contains(t, logged.String(), text)
	}, 20*time.Second, time.Millisecond)
}

// zeros is an endless body.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
