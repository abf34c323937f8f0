package http1_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/net/http2"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/memnet"
)

// runningServer is an http.Server or a Server that serves on a free port.
type runningServer struct {
	netServer
	*endpointtest.Server
	listener net.Listener
	served   <-chan error
}

type netServer interface {
	Serve(net.Listener) error
	ServeTLS(l net.Listener, certFile, keyFile string) error
	Shutdown(context.Context) error
	Close() error
	RegisterOnShutdown(func())
	SetKeepAlivesEnabled(bool)
}

// eachServer runs a test with net/http's own methods, which shows that it asks for the right thing, and with ours.
func eachServer(t *testing.T, test func(t *testing.T, run func(*http.Server) runningServer)) {
	for name, wrap := range map[string]func(*http.Server) netServer{
		"reference": func(srv *http.Server) netServer { return srv },
		"wharf":     func(srv *http.Server) netServer { return http1.NewServer(srv) },
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(srv *http.Server) runningServer {
				l, err := net.Listen("tcp", "127.0.0.1:0")
				require.NoError(t, err)
				s, served, secure := wrap(srv), make(chan error, 1), srv.TLSConfig != nil
				t.Cleanup(func() { assert.NoError(t, s.Close()) })
				go func() {
					if secure {
						served <- s.ServeTLS(l, "", "")
					} else {
						served <- s.Serve(l)
					}
				}()
				return runningServer{s, &endpointtest.Server{Addr: l.Addr().String()}, l, served}
			})
		})
	}
}

type key string

func TestServerHonoursItsContextsAndReportsStates(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		base, cancel := context.WithCancel(t.Context())
		states, srv := make(chan http.ConnState, 10), new(http.Server)
		srv.BaseContext = func(l net.Listener) context.Context { return context.WithValue(base, key("listener"), l.Addr()) }
		srv.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, key("peer"), c.RemoteAddr())
		}
		srv.ConnState = func(_ net.Conn, state http.ConnState) { states <- state }
		srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx := r.Context()
			fmt.Fprint(w, ctx.Value(key("listener")), ctx.Value(key("peer")), ctx.Value(http.ServerContextKey) == srv)
			switch r.URL.Path {
			case "/hijack":
				conn, _, _ := http.NewResponseController(w).Hijack()
				conn.Close()
			case "/wait":
				cancel()
				<-ctx.Done()
			}
		})
		s := run(srv)
		expect := func(want ...http.ConnState) {
			for _, state := range want {
				require.Equal(t, state, receive(t, states))
			}
		}
		c := dial(t, s.Server)
		assert.Equal(t, fmt.Sprint(s.listener.Addr(), c.LocalAddr(), true), c.send(get).reply().text)
		c.Close()
		expect(http.StateNew, http.StateActive, http.StateIdle, http.StateClosed)
		dial(t, s.Server).send(getPath("/hijack"))
		expect(http.StateNew, http.StateActive, http.StateHijacked)
		dial(t, s.Server).send("nonsense\r\n\r\n")
		expect(http.StateNew, http.StateActive, http.StateClosed)
		dial(t, s.Server).send("GET /wait HTTP/1.0\r\n\r\n").reply()
		expect(http.StateNew, http.StateActive, http.StateClosed)
	})
}

func TestConnContextIsGivenTheRealConnection(t *testing.T) {
	serverTLS, clientTLS := certified(t)
	clientTLS.NextProtos = nil
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		for want, secure := range map[string]*tls.Config{"*net.TCPConn": nil, "*tls.Conn": serverTLS} {
			conn := run(&http.Server{
				TLSConfig:   secure,
				ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, key("conn"), c) },
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					kept := r.Context().Value(key("conn")).(net.Conn)
					hijacked, _, err := http.NewResponseController(w).Hijack()
					assert.True(t, err == nil && hijacked == kept && (r.TLS != nil) == (secure != nil))
					fmt.Fprintf(kept, "%T", kept)
					kept.Close()
				}),
			}).Dial(t)
			if secure != nil {
				conn = tls.Client(conn, clientTLS)
			}
			_, err := io.WriteString(conn, get)
			require.NoError(t, err)
			expectRead(t, conn, want)
		}
	})
}

func TestServerHonoursItsTimeoutsAndLimits(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		const short = 200 * time.Millisecond
		failed := make(chan error, 1)
		s := run(&http.Server{ReadTimeout: short, WriteTimeout: 3 * short, MaxHeaderBytes: 100, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			if r.URL.Path == "/flood" {
				_, err = io.Copy(w, zeros{})
			}
			failed <- err
		})})
		c := dial(t, s.Server).send(post + "Content-Length: 1000\r\n\r\n")
		for len(failed) == 0 { // however steadily the body comes
			_, _ = io.WriteString(c, "a")
			time.Sleep(short / 10)
		}
		assert.ErrorIs(t, receive(t, failed), os.ErrDeadlineExceeded)
		dial(t, s.Server).send(getPath("/flood"))
		assert.ErrorIs(t, receive(t, failed), os.ErrDeadlineExceeded)
		idle := dial(t, s.Server).send(post + "X: " + strings.Repeat("a", 4000) + "\r\n\r\n")
		assert.Equal(t, 200, idle.reply().StatusCode)
		assert.Empty(t, idle.rest())
		dial(t, s.Server).send(post + "X: " + strings.Repeat("a", 4200) + "\r\n\r\n").last(431)
	})
}

func TestServerHonoursProtocols(t *testing.T) {
	serverTLS, clientTLS := certified(t)
	serverTLS.NextProtos = nil
	proto := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Method, " ", r.Proto) })
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		for want, srv := range map[string]*http.Server{
			"h2":       {TLSConfig: serverTLS.Clone()},
			"http/1.1": {TLSConfig: serverTLS.Clone(), TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){}},
		} {
			conn := tls.Client(run(srv).Dial(t), clientTLS)
			require.NoError(t, conn.Handshake())
			assert.Equal(t, want, conn.ConnectionState().NegotiatedProtocol)
		}
		assert.Equal(t, "PRI HTTP/2.0", dial(t, run(&http.Server{Handler: proto}).Server).send(http2.ClientPreface).reply().text)
		srv := &http.Server{Handler: proto, Protocols: new(http.Protocols)}
		srv.Protocols.SetUnencryptedHTTP2(true)
		assert.Equal(t, "GET HTTP/2.0", dialFrames(t, run(srv).Server).request(1, true, "GET", "/").answer(1, "200"))
	})
}

func TestServerShutsDownAsNetHTTPDoes(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		told, release := make(chan struct{}, 2), make(chan struct{})
		s := run(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			<-release
			_, _ = io.WriteString(w, "finished")
		})})
		s.RegisterOnShutdown(func() { told <- struct{}{} })
		res := dial(t, s.Server).send(get).head(http.MethodGet)
		soon, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, s.Shutdown(soon))
		assert.Equal(t, http.ErrServerClosed, receive(t, s.served))
		receive(t, told)
		close(release)
		expectRead(t, res.Body, "finished")
		assert.NoError(t, s.Shutdown(t.Context()))
	})
}

func TestServerShutdownFromAHandlerBeginsItAndReturns(t *testing.T) {
	eachVersion(t, func(t *testing.T, client *http.Client) {
		srv := http1.NewServer(&http.Server{Protocols: new(http.Protocols)})
		srv.Protocols.SetHTTP1(true)
		srv.Protocols.SetUnencryptedHTTP2(true)
		srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, srv.Shutdown(t.Context())) })
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer srv.Close()
		served := make(chan error, 1)
		go func() { served <- srv.Serve(l) }()

		res, err := client.Get("http://" + l.Addr().String())
		require.NoError(t, err)
		defer res.Body.Close()
		expectRead(t, res.Body, "http1: Shutdown has begun")
		assert.Equal(t, http.ErrServerClosed, receive(t, served))
		assert.NoError(t, srv.Shutdown(t.Context()))
	})
}

// runUntilIdle serves one request, and returns its client, which has read nothing.
func runUntilIdle(t *testing.T, run func(*http.Server) runningServer, body string) (runningServer, *client) {
	states := make(chan http.ConnState, 4)
	s := run(&http.Server{
		ConnState: func(_ net.Conn, state http.ConnState) { states <- state },
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }),
	})
	c := dial(t, s.Server).send(get)
	for _, want := range []http.ConnState{http.StateNew, http.StateActive, http.StateIdle} {
		require.Equal(t, want, receive(t, states))
	}
	return s, c
}

func TestIdleServerShutsDownWithAContextThatHasEnded(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		s, c := runUntilIdle(t, run, "whole")
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		assert.NoError(t, s.Shutdown(ended))
		assert.Equal(t, "whole", c.reply().text)
		assert.Empty(t, c.rest())
	})
}

func TestServerCloseDoesNotResetAFinishedResponse(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		s, c := runUntilIdle(t, run, "whole")
		require.NoError(t, s.Close())
		assert.Equal(t, "whole", c.reply().text)
		assert.Empty(t, c.rest())
	})
}

func TestLongPollThatShutdownReleasesAnnouncesTheClose(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		entered, release, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
		s := run(&http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			close(entered)
			<-release
		})})
		s.RegisterOnShutdown(func() { close(release) })
		c := dial(t, s.Server).send(get)
		receive(t, entered)
		go func() { done <- s.Shutdown(t.Context()) }()
		c.last(200)
		assert.NoError(t, receive(t, done))
	})
}

func TestPanicIsLoggedBeforeItsConnectionIsReportedClosed(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		logged, atClose := new(logBuffer), make(chan string, 1)
		s := run(&http.Server{
			ErrorLog: log.New(logged, "", 0),
			Handler:  http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("expected by the test") }),
			ConnState: func(_ net.Conn, state http.ConnState) {
				if state == http.StateClosed {
					atClose <- logged.String()
				}
			},
		})
		dial(t, s.Server).send(get).rest()
		assert.Regexp(t, `(?s)expected by the test.*server_test.go`, receive(t, atClose))
	})
}

func TestLongRefusalOfAnUploadOverMaxBytesEndsTheConnection(t *testing.T) {
	s := serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 2))
		http.Error(w, strings.Repeat(err.Error(), 200), http.StatusRequestEntityTooLarge)
	})
	dial(t, s).send(chunkPost + "5\r\nhello\r\n").last(http.StatusRequestEntityTooLarge)
}

func TestHandlersConnectionCloseReachesAnHTTP10Client(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		s := run(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") })})
		assert.Contains(t, dial(t, s.Server).send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").rest(), "Connection: close\r\n")
	})
}

func TestClosingTheListenerEndsServeAndLeavesItsConnections(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		s := run(&http.Server{Handler: http.HandlerFunc(stdEcho)})
		c := dial(t, s.Server)
		c.send(get).reply()
		require.NoError(t, s.listener.Close())
		assert.ErrorIs(t, receive(t, s.served), net.ErrClosed)
		assert.Equal(t, "/", c.send(get).reply().text)
	})
}

func TestServerLeavesNothingRunningAfterItsListenerAndConnections(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = http1.NewServer(&http.Server{Handler: http.HandlerFunc(stdEcho)}).Serve(l) }()
	dial(t, &endpointtest.Server{Addr: l.Addr().String()}).send("GET / HTTP/1.0\r\n\r\n").last(200)
	require.NoError(t, l.Close())
}

// keepingListener hands each connection to the test as well.
type keepingListener struct {
	net.Listener
	kept chan net.Conn
}

func (l keepingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.kept <- conn
	}
	return conn, err
}

func TestListenerCanCloseAConnectionThatItHasKept(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l, srv := keepingListener{inner, make(chan net.Conn, 1)}, http1.NewServer(&http.Server{Handler: http.HandlerFunc(stdEcho)})
	defer srv.Close()
	go func() { _ = srv.Serve(l) }()
	c := dial(t, &endpointtest.Server{Addr: l.Addr().String()})
	c.send(get).reply()
	require.NoError(t, receive(t, l.kept).Close())
	assert.Empty(t, c.rest())
}

func TestServerRunsOnAFakeClockWithAListenerInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, srv := memnet.Listen(), http1.NewServer(&http.Server{ReadHeaderTimeout: time.Hour})
		defer srv.Close()
		go func() { _ = srv.Serve(l) }()
		conn, err := l.Dial(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		began := time.Now()
		_, err = io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, time.Hour, time.Since(began).Round(time.Second))
	})
}

func TestServerWithoutKeepAlivesClosesIdleConnections(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		idle := make(chan struct{}, 1)
		s := run(&http.Server{Handler: http.HandlerFunc(stdEcho), ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateIdle {
				idle <- struct{}{}
			}
		}})
		c := dial(t, s.Server)
		c.send(get).reply()
		receive(t, idle)
		s.SetKeepAlivesEnabled(false)
		assert.Empty(t, c.rest())
		dial(t, s.Server).send(get).last(200)
	})
}

func TestServerLogsToErrorLog(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		logged := new(logBuffer)
		s := run(&http.Server{ErrorLog: log.New(logged, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(200)
			w.WriteHeader(500)
			panic("expected by the test")
		})})
		dial(t, s.Server).send(get).rest()
		eventually(t, func() bool { return strings.Contains(logged.String(), "expected by the test") })
		assert.Regexp(t, `superfluous response.WriteHeader call from .*TestServerLogsToErrorLog.* \(server_test.go`, logged.String())
	})
}

func TestServerNamesTheSettingThatItCannotHonour(t *testing.T) {
	srv := &http.Server{Addr: "127.0.0.1:0", TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){"other": nil}}
	assert.ErrorContains(t, http1.NewServer(srv).ListenAndServe(), "TLSNextProto")
	_, err := http1.NewServer(&http.Server{TLSConfig: new(tls.Config)}).Protocol()
	assert.ErrorContains(t, err, "TLSConfig")
}

func TestServerAsAProtocol(t *testing.T) {
	p, err := http1.NewServer(&http.Server{
		BaseContext: func(l net.Listener) context.Context { return context.WithValue(t.Context(), key("at"), l.Addr()) },
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Context().Value(key("at"))) }),
	}).Protocol()
	require.NoError(t, err)
	s := endpointtest.Start(t, p)
	assert.Equal(t, s.Addr, dial(t, s).send(get).reply().text)
}
