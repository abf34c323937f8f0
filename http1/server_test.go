package http1_test

import (
	"bufio"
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

// stoppedFromInside is a Server that is stopped by code which holds only its http.Server.
type stoppedFromInside struct{ *http1.Server }

func (s stoppedFromInside) Shutdown(ctx context.Context) error { return s.Server.Server.Shutdown(ctx) }
func (s stoppedFromInside) Close() error                       { return s.Server.Server.Close() }

// eachServer runs a test with net/http's own methods, which shows that it asks for the right thing, and with ours.
func eachServer(t *testing.T, test func(t *testing.T, run func(*http.Server) runningServer)) {
	for name, wrap := range map[string]func(*http.Server) netServer{
		"reference": func(srv *http.Server) netServer { return srv },
		"wharf":     func(srv *http.Server) netServer { return http1.NewServer(srv) },
		"inner":     func(srv *http.Server) netServer { return stoppedFromInside{http1.NewServer(srv)} },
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

// eachServerInFakeTime is eachServer for a test of time.
func eachServerInFakeTime(t *testing.T, test func(t *testing.T, run func(*http.Server) dialer)) {
	for name, wrap := range map[string]func(*http.Server) netServer{
		"reference": func(srv *http.Server) netServer { return srv },
		"wharf":     func(srv *http.Server) netServer { return http1.NewServer(srv) },
	} {
		t.Run(name, inFakeTime(func(t *testing.T) {
			test(t, func(srv *http.Server) dialer {
				s, l := wrap(srv), memnet.Listen()
				t.Cleanup(func() {
					assert.NoError(t, s.Close())
					time.Sleep(time.Second) // net/http lingers after an error, and the clock stops with the test.
				})
				go func() { _ = s.Serve(l) }()
				return inMemory{l}
			})
		}))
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
	eachServerInFakeTime(t, func(t *testing.T, run func(*http.Server) dialer) {
		const short = 200 * time.Millisecond
		failed := make(chan error, 1)
		s := run(&http.Server{ReadTimeout: short, WriteTimeout: 3 * short, MaxHeaderBytes: 100, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			if r.URL.Path == "/flood" {
				_, err = io.Copy(w, zeros{})
			}
			failed <- err
		})})
		c := dial(t, s).send(post + "Content-Length: 1000\r\n\r\n")
		for len(failed) == 0 { // however steadily the body comes
			_, _ = io.WriteString(c, "a")
			time.Sleep(short / 10)
		}
		assert.ErrorIs(t, receive(t, failed), os.ErrDeadlineExceeded)
		dial(t, s).send(getPath("/flood"))
		assert.ErrorIs(t, receive(t, failed), os.ErrDeadlineExceeded)
		idle := dial(t, s).send(post + "X: " + strings.Repeat("a", 4000) + "\r\n\r\n")
		assert.Equal(t, 200, idle.reply().StatusCode)
		assert.Empty(t, idle.rest())
		dial(t, s).send(post + "X: " + strings.Repeat("a", 4200) + "\r\n\r\n").last(431)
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
		expectRead(t, res.Body, "reactor: Shutdown has begun")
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

func TestServerCloseCutsARunningRequestAndEndsServe(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		left := make(chan struct{})
		s := run(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			close(left)
		})})
		res := dial(t, s.Server).send(get).head(http.MethodGet)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, context.Canceled, s.Shutdown(ended))
		require.NoError(t, s.Close())
		receive(t, left)
		_, _ = io.ReadAll(res.Body) // The handler may have ended it first.
		assert.Equal(t, http.ErrServerClosed, receive(t, s.served))
		_, err := net.Dial("tcp", s.Addr)
		assert.Error(t, err)
	})
}

func TestShutdownWaitsForAStreamOfAServerWithoutHTTP1(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		release := make(chan struct{})
		srv := &http.Server{Protocols: new(http.Protocols), Handler: flushThenWait(release)}
		srv.Protocols.SetUnencryptedHTTP2(true)
		s := run(srv)
		res, err := goClient(t, 2).Get("http://" + s.Addr)
		require.NoError(t, err)
		finishesDuringShutdown(t, s, res, release)
	})
}

func flushThenWait(release <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		<-release
		_, _ = io.WriteString(w, "finished")
	}
}

// finishesDuringShutdown requires that Shutdown waits for a response of flushThenWait.
func finishesDuringShutdown(t *testing.T, s netServer, res *http.Response, release chan struct{}) {
	t.Helper()
	defer res.Body.Close()
	soon, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.Equal(t, context.DeadlineExceeded, s.Shutdown(soon))
	close(release)
	expectRead(t, res.Body, "finished")
	patience, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	assert.NoError(t, s.Shutdown(patience))
}

func TestServerWhoseInnerOneHasStoppedDoesNotServe(t *testing.T) {
	inner := &http.Server{Addr: "127.0.0.1:0"}
	srv := http1.NewServer(inner)
	require.NoError(t, inner.Close())
	assert.Equal(t, http.ErrServerClosed, srv.ListenAndServe())
}

func TestServerStopsItsConnectionsOnTheCallersReactor(t *testing.T) {
	for _, view := range []func(*http1.Server) netServer{
		func(s *http1.Server) netServer { return s },
		func(s *http1.Server) netServer { return stoppedFromInside{s} },
	} {
		serve := func(release <-chan struct{}) (netServer, *endpointtest.Server) {
			srv := http1.NewServer(&http.Server{Handler: flushThenWait(release)})
			p, err := srv.Protocol()
			require.NoError(t, err)
			return view(srv), endpointtest.Start(t, p)
		}
		release := make(chan struct{})
		srv, s := serve(release)
		finishesDuringShutdown(t, srv, dial(t, s).send(get).head(http.MethodGet), release)
		assert.Empty(t, dial(t, s).rest(), "a new connection is closed")

		release = make(chan struct{})
		srv, s = serve(release)
		res := dial(t, s).send(get).head(http.MethodGet)
		require.NoError(t, srv.Close())
		_, err := io.ReadAll(res.Body)
		assert.Error(t, err)
		close(release)
	}
}

func TestShutdownReachesAConnectionOnTheCallersReactorThatTurnsToHTTP2Later(t *testing.T) {
	for name, secure := range map[string]bool{"by ALPN": true, "by its preface": false} {
		t.Run(name, inFakeTime(func(t *testing.T) {
			serverTLS, clientTLS := endpointtest.TLS(t)
			clientTLS.NextProtos = []string{"h2"}
			srv := http1.NewServer(&http.Server{Handler: http.HandlerFunc(stdEcho)})
			defer srv.Close()
			arrived, proceed := make(chan struct{}), make(chan struct{})
			if secure {
				srv.TLSConfig = serverTLS
				serverTLS.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
					close(arrived)
					<-proceed
					return nil, nil
				}
			} else {
				close(arrived)
				srv.Protocols = new(http.Protocols)
				srv.Protocols.SetUnencryptedHTTP2(true)
			}
			p, err := srv.Protocol()
			require.NoError(t, err)
			conn := endpointtest.Start(t, p).Dial(t)
			require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			if secure {
				client := tls.Client(conn, clientTLS)
				go func() { _ = client.Handshake() }()
				conn = client
			}
			<-arrived
			synctest.Wait()
			done := make(chan error, 1)
			go func() { done <- srv.Shutdown(context.Background()) }()
			synctest.Wait()
			close(proceed)

			f := dialFrames(t, dialed{conn})
			next[*http2.GoAwayFrame](f)
			f.expectGoAway(http2.ErrCodeNo)
			assert.NoError(t, receive(t, done))
		}))
	}
}

// dialed is a dialer for a connection that exists already.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(testing.TB) net.Conn { return d.conn }

func TestServersLongTimeoutsLetAClientStall(t *testing.T) {
	const stall, size = 40 * time.Second, 3 << 20
	for name, c := range map[string]struct {
		srv           *http.Server
		before, after string
	}{
		"first byte":      {&http.Server{ReadHeaderTimeout: time.Hour, IdleTimeout: time.Second}, "", get},
		"header":          {&http.Server{ReadHeaderTimeout: time.Hour}, post, "\r\n"},
		"header of whole": {&http.Server{ReadTimeout: time.Hour}, post, "\r\n"},
		"body":            {&http.Server{ReadTimeout: time.Hour}, post + "Content-Length: 2\r\n\r\na", "b"},
		"response":        {&http.Server{WriteTimeout: time.Hour, HTTP2: &http.HTTP2Config{WriteByteTimeout: time.Second}}, get, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if _, err := io.ReadAll(r.Body); err == nil {
						_, _ = w.Write(make([]byte, size))
					}
				})
				l, srv := memnet.Listen(), http1.NewServer(c.srv)
				defer srv.Close()
				go func() { _ = srv.Serve(l) }()
				conn, err := l.Dial(t.Context())
				require.NoError(t, err)
				defer conn.Close()
				_, _ = io.WriteString(conn, c.before)
				time.Sleep(stall)
				_, _ = io.WriteString(conn, c.after)
				res, err := http.ReadResponse(bufio.NewReader(conn), nil)
				require.NoError(t, err)
				defer res.Body.Close()
				n, err := io.Copy(io.Discard, res.Body)
				require.NoError(t, err)
				assert.EqualValues(t, size, n)
			})
		})
	}
}

func TestEveryTrailerOfAnHTTP1RequestReachesTheHandler(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		s := run(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			fmt.Fprint(w, r.Trailer, r.Header["Authorization"])
		})})
		const body = "\r\n1\r\na\r\n0\r\nAuthorization: late\r\nsum: 1\r\nSum: 2\r\n\r\n"
		for declared, want := range map[string]string{
			"":                         "map[Authorization:[late] Sum:[1 2]] []",
			"Trailer: Sum, Unsent\r\n": "map[Authorization:[late] Sum:[1 2] Unsent:[]] []",
		} {
			assert.Equal(t, want, dial(t, s.Server).send(post+"Transfer-Encoding: chunked\r\n"+declared+body).reply().text)
		}
		dial(t, s.Server).send(post + "Transfer-Encoding: chunked\r\nTrailer: Content-Length\r\n" + body).last(400)
	})
}

func TestHTTP1ResponseLeavesOutForbiddenAndUndeclaredTrailers(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		s := run(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Sum, Authorization")
			_, _ = io.WriteString(w, "a")
			for _, name := range []string{"Sum", "Authorization", "Undeclared", http.TrailerPrefix + "Late"} {
				w.Header().Set(name, "1")
			}
		})})
		assert.Equal(t, http.Header{"Sum": {"1"}, "Late": {"1"}, "Authorization": nil}, dial(t, s.Server).send(get).reply().Trailer)
	})
}

func TestClientThatLeavesIsNotLogged(t *testing.T) {
	serverTLS, clientTLS := certified(t)
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		for _, secure := range []*tls.Config{nil, serverTLS.Clone()} {
			logged, states := new(logBuffer), make(chan http.ConnState, 8)
			s := run(&http.Server{
				TLSConfig: secure, ErrorLog: log.New(logged, "", 0),
				ConnState: func(_ net.Conn, state http.ConnState) { states <- state },
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if _, err := io.ReadAll(r.Body); err == nil {
						_, _ = io.Copy(w, zeros{})
						panic(http.ErrAbortHandler)
					}
				}),
			})
			for range 6 { // more than the log shows before it only counts
				for _, sent := range []string{post, post + "Content-Length: 2\r\n\r\na", get, "GET / HTTP/1.0\r\n\r\n"} {
					socket := s.Dial(t)
					conn := socket
					if secure != nil {
						conn = tls.Client(socket, &tls.Config{RootCAs: clientTLS.RootCAs, ServerName: clientTLS.ServerName})
					}
					_, err := io.WriteString(conn, sent)
					require.NoError(t, err)
					if strings.HasPrefix(sent, "GET") {
						expectRead(t, conn, "HTTP")
					}
					require.NoError(t, socket.Close())
					for state := http.StateNew; state != http.StateClosed; {
						state = receive(t, states)
					}
				}
			}
			require.NoError(t, s.Shutdown(t.Context()))
			assert.Empty(t, logged.String())
		}
	})
}

func TestHTTP2ClientThatLeavesIsNotLogged(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		logged := new(logBuffer)
		srv := &http.Server{ErrorLog: log.New(logged, "", 0), Protocols: new(http.Protocols)}
		srv.Protocols.SetUnencryptedHTTP2(true)
		srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, zeros{}) })
		s := run(srv)
		const settings, halfAFrame = "\x00\x00\x00\x04\x00\x00\x00\x00\x00", "\x00\x00\x08\x06\x00\x00\x00\x00\x00abc"
		for _, sent := range []string{http2.ClientPreface[:5], http2.ClientPreface + settings + halfAFrame} {
			c := dial(t, s.Server).send(sent)
			require.NoError(t, c.CloseWrite())
			c.rest()
		}
		conn := s.Dial(t)
		transport := &http.Transport{Protocols: srv.Protocols, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
		res, err := transport.RoundTrip(newGet(t, "http://"+s.Addr))
		require.NoError(t, err)
		defer res.Body.Close()
		require.NoError(t, conn.Close())
		require.NoError(t, s.Shutdown(t.Context()))
		assert.Empty(t, logged.String())
	})
}

func TestListenAndServeTLSIsStoppedByTheInnerServer(t *testing.T) {
	serverTLS, clientTLS := certified(t)
	for _, inner := range []*http.Server{{TLSConfig: serverTLS.Clone()}, configured(t, &http.Server{TLSConfig: serverTLS.Clone()})} {
		release, addr, served := make(chan struct{}), make(chan net.Addr, 2), make(chan error, 1)
		inner.Addr, inner.Handler = "127.0.0.1:0", flushThenWait(release)
		inner.BaseContext = func(l net.Listener) context.Context {
			addr <- l.Addr()
			return context.Background()
		}
		srv := http1.NewServer(inner)
		go func() { served <- srv.ListenAndServeTLS("", "") }()
		transport := &http.Transport{TLSClientConfig: clientTLS.Clone(), ForceAttemptHTTP2: true}
		res, err := transport.RoundTrip(newGet(t, "https://"+receive(t, addr).String()))
		require.NoError(t, err)
		assert.Equal(t, 2, res.ProtoMajor)
		finishesDuringShutdown(t, inner, res, release)
		assert.Equal(t, http.ErrServerClosed, receive(t, served))
		assert.Empty(t, addr, "BaseContext is called for the real listener only")
	}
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

func TestKeepAlivesCanBeSwitchedOnTheInnerServer(t *testing.T) {
	eachServerInFakeTime(t, func(t *testing.T, run func(*http.Server) dialer) {
		inner := &http.Server{Handler: http.HandlerFunc(stdEcho)}
		s := run(inner)
		idle := dial(t, s)
		idle.send(get).reply()
		inner.SetKeepAlivesEnabled(false)
		dial(t, s).send(get).last(200)
		assert.Empty(t, idle.rest())
		inner.SetKeepAlivesEnabled(true)
		assert.False(t, dial(t, s).send(get).reply().Close)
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
