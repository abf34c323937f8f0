package http1_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

var modelSeeds = flag.Int("seeds", 12, "how many plans TestModelOfAServer plays")

// A plan is one server, and what befalls it while clients make random calls.
type plan struct {
	TLS, Portable, Middleware, OneWorker, Native, Narrow bool
	Tight, Resets, Shutdown                              bool // only these may cost a call that its client has not cancelled
}

// A call is one request. Both of its bodies are cut from the content at its number, so a misdelivered byte shows.
type call struct {
	number, up, down, piece int
	path                    string
	sized                   bool
	stall, cancelAfter      time.Duration
	served                  atomic.Bool // its handler has begun
}

type model struct {
	plan
	t       *testing.T
	content []byte
	calls   []call
	running atomic.Int64 // handlers
	open    atomic.Int64 // connections, as ConnState tells

	mu    sync.Mutex
	conns []*net.TCPConn
}

// TestModelOfAServer checks that whatever is cancelled, stalled, reset or shut down, every byte that arrives is right,
// a body that ends is whole, no other call suffers, and nothing is left behind.
func TestModelOfAServer(t *testing.T) {
	content := testkit.Pattern(1, 2<<20)
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			oneIn := func(n int) bool { return random.IntN(n) == 0 }
			m := &model{t: t, content: content, calls: make([]call, 120)}
			m.plan = plan{oneIn(3), oneIn(3), oneIn(3), oneIn(2), oneIn(2), oneIn(3), oneIn(4), oneIn(4), oneIn(2)}
			t.Logf("%+v", m.plan)
			size := func() int { return random.IntN(1 << random.IntN(21)) }
			moment := func() time.Duration { return time.Duration(random.IntN(20_000)) * time.Microsecond }
			for i := range m.calls {
				c := &m.calls[i]
				c.number, c.up, c.down, c.piece, c.sized = i, size(), size(), 500+size(), oneIn(2)
				c.path = []string{"/whole", "/whole", "/duplex", "/deaf", "/abort", "/wait"}[random.IntN(6)]
				if oneIn(5) {
					c.stall = moment()
				}
				if oneIn(4) || c.path == "/wait" {
					c.cancelAfter = 1 + moment()
				}
			}
			m.play(random)
		})
	}
}

func (m *model) play(random *rand.Rand) {
	serverTLS, clientTLS := certified(m.t)
	cfg := reactor.Config{Portable: m.Portable}
	if m.OneWorker {
		cfg.Pool = pool.Fixed(1)
	}
	if m.Tight {
		cfg.MaxBuffered = 2 << 20
	}
	s, logged := start(m.t, cfg, m.protocol(serverTLS))

	var clients [4]*http.Client
	for i := range clients {
		clients[i] = m.client(min(1+i, 2), s.Addr, clientTLS)
	}
	var callers sync.WaitGroup
	var begun atomic.Int64
	resetAt, shutdownAt, shut := random.IntN(len(m.calls)), random.IntN(len(m.calls)), make(chan error, 1)
	shutDown := func() {
		ctx, cancel := context.WithTimeout(m.t.Context(), 20*time.Second)
		defer cancel()
		shut <- s.Reactor.Shutdown(ctx)
	}
	for range 24 {
		callers.Go(func() {
			for i := int(begun.Add(1) - 1); i < len(m.calls); i = int(begun.Add(1) - 1) {
				if m.Resets && i%30 == resetAt%30 {
					m.resetConnections()
				}
				if m.Shutdown && i == shutdownAt {
					go shutDown()
				}
				m.check(&m.calls[i], m.call(clients[i%len(clients)], &m.calls[i]))
			}
		})
	}
	callers.Wait()
	eventually(m.t, func() bool { return m.running.Load() == 0 })
	if !m.Shutdown {
		eventually(m.t, func() bool { return s.Reactor.Stats().Buffered < 16<<10 })
		shutDown()
	}
	require.NoError(m.t, receive(m.t, shut))
	eventually(m.t, func() bool { return m.open.Load() == 0 })
	assert.Zero(m.t, s.Reactor.Stats().Panics, logged)
	assert.NotContains(m.t, logged.String(), "http2: ", "Go's client breaks no rule")
}

func (m *model) protocol(secure *tls.Config) endpoint.Protocol {
	srv := &http.Server{Handler: m, Protocols: new(http.Protocols), ConnState: func(_ net.Conn, state http.ConnState) {
		m.open.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
	}}
	srv.Protocols.SetHTTP1(true)
	srv.Protocols.SetHTTP2(true)
	srv.Protocols.SetUnencryptedHTTP2(true)
	if m.TLS {
		srv.TLSConfig = secure
	}
	if m.Narrow {
		srv.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 70_000}
	}
	p, err := http1.NewServer(srv).Protocol()
	require.NoError(m.t, err)
	if m.Native {
		p = http1.Config{TLS: srv.TLSConfig, HTTP2: srv.HTTP2}.Protocol(m)
	}
	if m.Middleware {
		p.Middleware = []endpoint.Middleware{func(_ *endpoint.Conn, e endpoint.Event) error { return e.Next() }}
	}
	return p
}

func (m *model) client(major int, addr string, secure *tls.Config) *http.Client {
	client := goClient(m.t, major)
	transport := client.Transport.(*http.Transport)
	if m.TLS {
		transport.TLSClientConfig = &tls.Config{RootCAs: secure.RootCAs}
		transport.Protocols.SetHTTP2(major == 2)
	}
	if m.Narrow {
		transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerConnection: 200_000, MaxReceiveBufferPerStream: 20_000}
	}
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.conns = append(m.conns, conn.(*net.TCPConn))
			m.t.Cleanup(func() { conn.Close() })
		}
		return conn, err
	}
	return client
}

func (m *model) resetConnections() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, conn := range m.conns {
		_ = conn.SetLinger(0) // It may have closed.
		conn.Close()
	}
}

func (m *model) body(c *call, size int) []byte { return m.content[c.number:][:size] }

// call returns nil if the response has ended, having checked that it is whole.
func (m *model) call(client *http.Client, c *call) error {
	ctx, cancel := context.WithCancel(m.t.Context())
	defer cancel()
	if c.cancelAfter > 0 {
		defer time.AfterFunc(c.cancelAfter, cancel).Stop()
	}
	scheme := map[bool]string{false: "http", true: "https"}[m.TLS]
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprint(scheme, "://127.0.0.1", c.path, "?", c.number), bytes.NewReader(m.body(c, c.up)))
	if !c.sized {
		req.ContentLength = -1
	}
	res, err := client.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return errors.New(res.Status)
	}
	time.Sleep(c.stall)
	want := m.body(c, c.down)
	if c.path == "/duplex" {
		want = m.body(c, c.up)
	}
	got, err := io.ReadAll(res.Body)
	m.compare(c, "response", want, got, err)
	if err == nil {
		assert.Equal(m.t, strconv.Itoa(c.number), res.Trailer.Get("Call"))
	}
	return err
}

func (m *model) compare(c *call, what string, want, got []byte, err error) {
	assert.True(m.t, bytes.HasPrefix(want, got), "the %s of call %d has wrong bytes", what, c.number)
	assert.True(m.t, err != nil || len(got) == len(want), "the %s of call %d ends after %d of %d bytes", what, c.number, len(got), len(want))
}

func (m *model) check(c *call, err error) {
	// In HTTP/1, Go's client gives up on a response that comes while its upload is being refused.
	refused := c.path == "/deaf" && c.number%4 == 0
	switch {
	case c.path == "/abort":
		assert.Error(m.t, err, "call %d", c.number)
	case c.cancelAfter == 0 && !m.Tight && !m.Resets && !refused && c.served.Load():
		assert.NoError(m.t, err, "call %d to %s", c.number, c.path)
	case c.cancelAfter == 0 && !m.Tight && !m.Resets && !m.Shutdown && c.number%4 != 0:
		assert.NoError(m.t, err, "call %d was never served", c.number)
	}
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header().Set("Trailer", "Call")
	if !m.answer(r.Context(), r.URL.RawQuery, w, r.Body, func() ([]byte, error) { return io.ReadAll(r.Body) }) {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Call", r.URL.RawQuery)
}

func (m *model) ServeHTTP1(w *http1.Response, r *http1.Request) {
	w.AddTrailer("Call", string(r.Query()))
	if !m.answer(r.Context(), string(r.Query()), w, r, r.Body) {
		w.SetWriteDeadline(time.Unix(1, 0)) // This breaks the response off.
	}
}

// answer reports whether it has written the whole response.
func (m *model) answer(ctx context.Context, query string, w io.Writer, body io.Reader, readAll func() ([]byte, error)) bool {
	m.running.Add(1)
	defer m.running.Add(-1)
	number, _ := strconv.Atoi(query)
	c := &m.calls[number]
	c.served.Store(true)
	switch c.path {
	case "/duplex":
		var got bytes.Buffer
		_, err := io.Copy(w, io.TeeReader(body, &got))
		m.compare(c, "request", m.body(c, c.up), got.Bytes(), err)
		return err == nil
	case "/whole", "/wait":
		got, err := readAll()
		m.compare(c, "request", m.body(c, c.up), got, err)
		if err != nil {
			return false
		}
	}
	if c.path == "/wait" {
		<-ctx.Done()
		return false
	}
	for rest := bytes.NewBuffer(m.body(c, c.down)); rest.Len() > 0; {
		if _, err := w.Write(rest.Next(c.piece)); err != nil {
			return false
		}
	}
	return c.path != "/abort"
}
