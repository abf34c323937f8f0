package http1_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c" //nolint:staticcheck // many services still use it

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/memnet"
)

// streamLimit returns the limit that an HTTP/2 server announces.
func streamLimit(t *testing.T, conn net.Conn) uint32 {
	t.Helper()
	defer conn.Close()
	_, err := io.WriteString(conn, http2.ClientPreface)
	require.NoError(t, err)
	frames := http2.NewFramer(conn, conn)
	require.NoError(t, frames.WriteSettings())
	frame, err := frames.ReadFrame()
	require.NoError(t, err)
	limit, _ := frame.(*http2.SettingsFrame).Value(http2.SettingMaxConcurrentStreams)
	return limit
}

func configured(t *testing.T, srv *http.Server) *http.Server {
	require.NoError(t, http2.ConfigureServer(srv, &http2.Server{MaxConcurrentStreams: 7}))
	return srv
}

func TestConfigureServerKeepsItsSettingsAndShutsDown(t *testing.T) {
	serverTLS, clientTLS := certified(t)
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		for _, hook := range []func(net.Conn, http.ConnState){nil, func(net.Conn, http.ConnState) {}} {
			release := make(chan struct{})
			s := run(configured(t, &http.Server{TLSConfig: serverTLS.Clone(), Handler: flushThenWait(release), ConnState: hook}))
			assert.EqualValues(t, 7, streamLimit(t, tls.Client(s.Dial(t), clientTLS)))
			dial(t, s.Server).send(get).last(400)
			transport := &http.Transport{TLSClientConfig: clientTLS.Clone(), ForceAttemptHTTP2: true}
			res, err := transport.RoundTrip(newGet(t, "https://"+s.Addr))
			require.NoError(t, err)
			assert.Equal(t, 2, res.ProtoMajor)
			finishesDuringShutdown(t, s, res, release)
		}
	})
}

func newGet(t *testing.T, url string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	return req
}

func TestConfigureServerGovernsHTTP2InTheClear(t *testing.T) {
	for _, alsoHTTP1 := range []bool{true, false} {
		srv := configured(t, &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(sayVersion)})
		srv.Protocols.SetHTTP1(alsoHTTP1)
		srv.Protocols.SetUnencryptedHTTP2(true)
		p, err := http1.NewServer(srv).Protocol()
		require.NoError(t, err)
		s := endpointtest.Start(t, p)
		assert.EqualValues(t, 7, streamLimit(t, s.Dial(t)))
		assert.Equal(t, "HTTP/2.0", dialFrames(t, s).request(1, true, "GET", "/").answer(1, "200"))
	}
}

func TestH2CHandlerServesPriorKnowledgeAndUpgrades(t *testing.T) {
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		settings := &http2.Server{MaxConcurrentStreams: 7}
		srv := &http.Server{Handler: h2c.NewHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:staticcheck // as above
			fmt.Fprint(w, r.Context().Err())
		}), settings)}
		require.NoError(t, http2.ConfigureServer(srv, settings))
		srv.TLSConfig = nil
		s := run(srv)
		assert.EqualValues(t, 7, streamLimit(t, s.Dial(t)))
		assert.Equal(t, "<nil>", dialFrames(t, s.Server).request(1, true, "GET", "/").answer(1, "200"))

		c := dial(t, s.Server).send("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n\r\n")
		require.Equal(t, http.StatusSwitchingProtocols, c.head(http.MethodGet).StatusCode)
		frames := http2.NewFramer(c.send(http2.ClientPreface), c.in)
		require.NoError(t, frames.WriteSettings())
		for {
			frame, err := frames.ReadFrame()
			require.NoError(t, err)
			if data, ok := frame.(*http2.DataFrame); ok {
				assert.Equal(t, "<nil>", string(data.Data()))
				return
			}
		}
	})
}

func TestTLSNextProtoServesItsNameUntilClose(t *testing.T) {
	serverTLS, clientTLS := endpointtest.TLS(t)
	serverTLS.NextProtos, clientTLS.NextProtos = []string{"echo"}, []string{"echo"}
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		for _, hook := range []func(context.Context, net.Conn) context.Context{nil, func(ctx context.Context, _ net.Conn) context.Context { return ctx }} {
			states := make(chan http.ConnState, 4)
			srv := &http.Server{TLSConfig: serverTLS, ConnContext: hook, TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){
				"echo": func(_ *http.Server, c *tls.Conn, _ http.Handler) { _, _ = io.Copy(c, c) },
			}}
			if hook != nil {
				srv.ConnState = func(_ net.Conn, state http.ConnState) { states <- state }
			}
			s := run(srv)
			conn := tls.Client(s.Dial(t), clientTLS)
			_, err := io.WriteString(conn, "hello")
			require.NoError(t, err)
			expectRead(t, conn, "hello")
			require.NoError(t, s.Close())
			_, err = conn.Read(make([]byte, 1))
			assert.Equal(t, io.EOF, err)
			if hook != nil {
				assert.Equal(t, []http.ConnState{http.StateNew, http.StateClosed}, []http.ConnState{receive(t, states), receive(t, states)})
			}
		}
	})
}

func TestHandshakeTimeoutIsLoggedBesideTLSNextProto(t *testing.T) {
	serverTLS, _ := endpointtest.TLS(t)
	synctest.Test(t, func(t *testing.T) {
		logged, l := new(logBuffer), memnet.Listen()
		srv := http1.NewServer(configured(t, &http.Server{ReadTimeout: time.Second, ErrorLog: log.New(logged, "", 0)}))
		go func() { _ = srv.Serve(tls.NewListener(l, serverTLS)) }()
		conn := inMemory{l}.Dial(t)
		_, _ = io.Copy(io.Discard, conn)
		require.NoError(t, conn.Close())
		require.NoError(t, srv.Shutdown(t.Context()))
		assert.Regexp(t, "TLS handshake error.*timeout", logged.String())
	})
}
