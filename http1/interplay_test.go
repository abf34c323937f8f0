package http1_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

var errRefused = errors.New("refused by the test")

// intercept returns p behind a middleware that gives the events of one kind to f.
func intercept(p endpoint.Protocol, kind endpoint.EventKind, f func(endpoint.Event) error) endpoint.Protocol {
	p.Middleware = []endpoint.Middleware{func(_ *endpoint.Conn, e endpoint.Event) error {
		if e.Kind == kind {
			return f(e)
		}
		return e.Next()
	}}
	return p
}

// An HTTP/1.0 body of unknown length ends with its connection, so only a reset shows that it was cut.
func TestCutBodyWithoutFramingEndsInAReset(t *testing.T) {
	if !testkit.ShowsResets {
		t.Skip("a reset may arrive as an end of stream here")
	}
	const request = "POST / HTTP/1.0\r\nContent-Length: 2\r\n\r\na"
	for name, cut := range map[string]http1.HandlerFunc{
		"a deadline between writes": func(w *http1.Response, _ *http1.Request) { w.SetWriteDeadline(time.Now()) },
		"a deadline during writes": func(w *http1.Response, _ *http1.Request) {
			for w.SetWriteDeadline(time.Now().Add(5 * time.Millisecond)); w.Flush() == nil; {
				_, _ = w.WriteString("more")
			}
		},
		"a stalled request": func(_ *http1.Response, r *http1.Request) { _, _ = r.Body() },
		"a refused write":   func(w *http1.Response, _ *http1.Request) { _, _ = w.WriteString("refuse") },
	} {
		t.Run(name, func(t *testing.T) {
			p := http1.Config{StallTimeout: 20 * time.Millisecond}.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
				_ = w.Flush()
				cut(w, r)
			}))
			s := endpointtest.Start(t, intercept(p, endpoint.EventWrite, func(e endpoint.Event) error {
				if string(e.Msg) == "refuse" {
					return errRefused
				}
				return e.Next()
			}))
			for range 5 {
				_, err := io.ReadAll(dial(t, s).send(request))
				assert.Error(t, err)
			}
		})
	}
}

func TestGoexitCostsNoOtherStream(t *testing.T) {
	s := serve(t, func(w *http1.Response, r *http1.Request) {
		if string(r.Path()) == "/exit" {
			runtime.Goexit()
		}
		echo(w, r)
	})
	f := dialFrames(t, s).request(1, false, "POST", "/")
	f.request(3, true, "GET", "/exit").answer(3, "500")
	next[*http2.GoAwayFrame](f)
	f.must(f.WritePing(true, next[*http2.PingFrame](f).Data))
	next[*http2.GoAwayFrame](f)
	assert.Equal(t, "/whole", f.data(1, true, []byte("whole")).answer(1, "200"))
	f.expectEOF()
}

func TestReadTimeoutSparesABodyThatCameInTime(t *testing.T) {
	eachServerInFakeTime(t, func(t *testing.T, run func(*http.Server) dialer) {
		const short = 200 * time.Millisecond
		srv := &http.Server{ReadTimeout: short, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute, Protocols: new(http.Protocols)}
		srv.Protocols.SetUnencryptedHTTP2(true)
		srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(2 * short)
			stdEcho(w, r)
		})
		f := dialFrames(t, run(srv))
		f.together(func() { f.request(1, false, "POST", "/").data(1, true, []byte("ab")) })
		assert.Equal(t, "/ab", f.answer(1, "200"))
	})
}

func TestEndlessAnswerToHEADIsStoppedWithItsStream(t *testing.T) {
	s, ended := stalling(t, http1.Config{}, pool.Config{})
	assert.Equal(t, "200", dialFrames(t, s).request(1, true, "HEAD", "/flood").header(1)[":status"])
	assert.Error(t, receive(t, ended))
}

func TestPingsDoNotKeepAnIdleConnectionOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = 200 * time.Millisecond
		cfg := http1.Config{IdleTimeout: short, HTTP2: &http.HTTP2Config{SendPingTimeout: short / 10}}
		f := dialFrames(t, endpointtest.Start(t, cfg.Protocol(http1.HandlerFunc(echo)))).request(1, false, "POST", "/")
		for range 20 { // With a stream open, the connection is not idle.
			f.must(f.WritePing(true, next[*http2.PingFrame](f).Data))
		}
		f.must(f.WriteRSTStream(1, http2.ErrCodeCancel))
		for range 100 {
			ping, ok := next[http2.Frame](f).(*http2.PingFrame)
			if !ok {
				f.expectGoAway(http2.ErrCodeNo) // the second
				return
			}
			f.must(f.WritePing(true, ping.Data))
		}
		t.Fatal("no GOAWAY")
	})
}

// floodedClient asks for /flood on stream 1 with its windows wide open, and reads nothing until the output is full.
func floodedClient(t *testing.T, s *endpointtest.Server) *framer {
	f := dialFrames(t, s, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	f.must(f.WriteWindowUpdate(0, 1<<30)).request(1, true, "GET", "/flood")
	for sent := uint64(0); sent == 0 || sent != s.Reactor.Stats().Sent; time.Sleep(50 * time.Millisecond) {
		sent = s.Reactor.Stats().Sent
	}
	return f
}

func TestGoAwayFollowsAFullOutput(t *testing.T) {
	s, ended := stalling(t, http1.Config{}, pool.Config{})
	f := floodedClient(t, s)
	f.must(f.WriteRawFrame(http2.FramePing, 0, 0, nil))
	assert.Error(t, receive(t, ended))
	f.expectGoAway(http2.ErrCodeFrameSize)
}

// Programs close the connections that ConnState calls idle.
func TestConnectionIsIdleOnlyOnceItsResponsesAreSafe(t *testing.T) {
	const size = 8 << 20
	returned := make(chan struct{}, 2)
	server := func() *http.Server {
		return &http.Server{
			ConnState: func(c net.Conn, state http.ConnState) {
				if state == http.StateIdle {
					c.Close()
				}
			},
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/flood" {
					_, _ = io.CopyN(w, zeros{}, size<<(4*(r.ProtoMajor-1)))
				}
				returned <- struct{}{}
			}),
		}
	}
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		srv := server()
		srv.ConnContext = func(ctx context.Context, _ net.Conn) context.Context { return ctx } // so that Close is the socket's
		assert.Len(t, dial(t, run(srv).Server).send(getPath("/flood")).reply().text, size)
		receive(t, returned)
	})
	t.Run("HTTP2", func(t *testing.T) {
		srv := server()
		srv.Protocols = new(http.Protocols)
		srv.Protocols.SetUnencryptedHTTP2(true)
		p, err := http1.NewServer(srv).Protocol()
		require.NoError(t, err)
		f := floodedClient(t, endpointtest.Start(t, p))
		f.request(3, true, "GET", "/").must(f.WriteRSTStream(1, http2.ErrCodeCancel))
		receive(t, returned)
		receive(t, returned)
		for next[http2.Frame](f).Header().StreamID != 3 { //nolint:revive // next fails if the connection ends first
		}
	})
}

func TestMiddlewareThatFailsEndsAnHTTP2Connection(t *testing.T) {
	refuse := func(endpoint.Event) error { return errRefused }
	var armed atomic.Bool
	for name, c := range map[string]struct {
		kind endpoint.EventKind
		fail func(endpoint.Event) error
	}{
		"a write is refused":   {endpoint.EventWrite, refuse},
		"a write panics":       {endpoint.EventWrite, func(endpoint.Event) error { panic(errRefused) }},
		"a handler is refused": {endpoint.EventGo, refuse},
		"frames are dropped":   {endpoint.EventMessage, func(endpoint.Event) error { armed.Store(false); return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			closed := make(chan struct{})
			srv := &http.Server{Handler: http.HandlerFunc(stdEcho), Protocols: new(http.Protocols), ConnState: func(_ net.Conn, state http.ConnState) {
				if state == http.StateClosed {
					close(closed)
				}
			}}
			srv.Protocols.SetUnencryptedHTTP2(true)
			p, err := http1.NewServer(srv).Protocol()
			require.NoError(t, err)
			armed.Store(false)
			s, _ := start(t, reactor.Config{}, intercept(p, c.kind, func(e endpoint.Event) error {
				if armed.Load() {
					return c.fail(e)
				}
				return e.Next()
			}))
			f := dialFrames(t, s).request(1, false, "POST", "/").sync()
			armed.Store(true)
			f.request(3, true, "GET", "/")
			if c.kind == endpoint.EventMessage {
				eventually(t, func() bool { return !armed.Load() })
				f.request(5, true, "GET", "/")
			}
			receive(t, closed)
			f.conn.Close()
			eventually(t, func() bool { return s.Reactor.Stats().Open == 0 })
		})
	}
}

func TestConnectionThatEndsWithEOFAsItsCauseCutsTheBodyOfAStream(t *testing.T) {
	failed := make(chan error)
	s := serve(t, func(_ *http1.Response, r *http1.Request) {
		r.Conn().Abort(io.EOF)
		_, err := io.ReadAll(r)
		failed <- err
	})
	dialFrames(t, s).request(1, false, "POST", "/")
	assert.ErrorIs(t, receive(t, failed), io.ErrUnexpectedEOF)
}

func TestBodyOfARequestThatMiddlewareDropsIsNotTakenForARequest(t *testing.T) {
	dropped := make(chan struct{})
	c := dial(t, endpointtest.Start(t, intercept(http1.Protocol(http1.HandlerFunc(echo)), endpoint.EventMessage, func(e endpoint.Event) error {
		if !bytes.HasPrefix(e.Msg, []byte("POST")) {
			return e.Next()
		}
		close(dropped)
		return nil
	}))).send(fmt.Sprintf("%sContent-Length: %d\r\n\r\n", post, len(get)))
	receive(t, dropped)
	assert.Empty(t, c.send(get).rest())
}

// upgradeTo returns a handler that gives its connection to h, one byte to a message.
func upgradeTo(h endpoint.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		res, _, _ := http1.Native(w)
		if c, err := res.Upgrade(); err == nil {
			c.SetCodec(codec.Fixed(1))
			_ = c.SetHandler(h)
		}
	}
}

func TestGoLimitIsTheProtocolsAfterAnUpgradeAndDoesNotBindStreams(t *testing.T) {
	var calls atomic.Int64
	upgrade := upgradeTo(func(c *endpoint.Conn, _ []byte) error {
		calls.Add(1)
		return c.Go(func() error { <-c.Context().Done(); return nil })
	})
	p := http1.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 1 {
			upgrade(w, r)
		} else {
			stdEcho(w, r)
		}
	})))
	assert.Zero(t, p.GoLimit)
	p.GoLimit = 2
	s, _ := start(t, reactor.Config{}, p)
	dial(t, s).send(get + strings.Repeat("a", 10))
	eventually(t, func() bool { return calls.Load() >= 2 })

	f := dialFrames(t, s).request(1, false, "POST", "/").request(3, false, "POST", "/").request(5, false, "POST", "/").sync()
	assert.Equal(t, "/ab", f.data(5, true, []byte("ab")).answer(5, "200"))
	assert.EqualValues(t, 2, calls.Load())
}

func TestUpgradedConnectionOutlivesItsListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := memnet.Listen()
		srv, served := http1.NewServer(&http.Server{Handler: upgradeTo(func(c *endpoint.Conn, msg []byte) error { return c.Send(msg) })}), make(chan error)
		defer srv.Close()
		go func() { served <- srv.Serve(l) }()
		c := dial(t, inMemory{l}).send(get)
		c.head(http.MethodGet)
		c.send("a").expect("a")
		require.NoError(t, l.Close())
		assert.ErrorIs(t, receive(t, served), net.ErrClosed)
		time.Sleep(time.Minute)
		c.send("b").expect("b")
	})
}

func TestPortIsFreeOnceListenAndServeOrShutdownReturns(t *testing.T) {
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	for i := range 40 {
		bound, stopped := make(chan string), make(chan error, 2)
		srv := http1.NewServer(&http.Server{Addr: "127.0.0.1:0", BaseContext: func(l net.Listener) context.Context {
			bound <- l.Addr().String()
			return t.Context()
		}})
		go func() { stopped <- srv.ListenAndServe() }()
		addr := receive(t, bound)
		if i%2 == 0 {
			dial(t, &endpointtest.Server{Addr: addr}).send("GET / HTTP/1.0\r\n\r\n").last(404)
		}
		go func() { stopped <- srv.Shutdown(expired) }()
		_ = receive(t, stopped)
		l, err := net.Listen("tcp", addr)
		require.NoError(t, err)
		l.Close()
		_ = receive(t, stopped)
	}
}
