package http1_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
)

func sayVersion(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto) }

// fetchTLS makes a request with a client that prefers HTTP/2, and returns the body.
func fetchTLS(t *testing.T, addr string, config *tls.Config) string {
	t.Helper()
	transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	res, err := (&http.Client{Transport: transport}).Get("https://" + addr)
	require.NoError(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return string(body)
}

func TestTLSThatIsSetOnTheProtocolOffersTheVersionsServed(t *testing.T) {
	serverTLS, clientTLS := endpointtest.TLS(t)
	choosing := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return serverTLS, nil }}
	listing := serverTLS.Clone()
	listing.NextProtos = []string{"h2"}
	var onlyHTTP1 http.Protocols
	onlyHTTP1.SetHTTP1(true)
	for want, config := range map[string]http1.Config{"HTTP/2.0": {}, "HTTP/1.1": {Protocols: &onlyHTTP1}} {
		for _, secure := range []*tls.Config{serverTLS, choosing, listing} {
			p := config.Protocol(http1.Std(http.HandlerFunc(sayVersion)))
			p.TLS = secure
			assert.Equal(t, want, fetchTLS(t, endpointtest.Start(t, p).Addr, clientTLS))
		}
	}
}

func TestGODEBUGSwitchesHTTP2Off(t *testing.T) {
	t.Setenv("GODEBUG", "http2server=0")
	serverTLS, clientTLS := endpointtest.TLS(t)
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		assert.Equal(t, "HTTP/1.1", fetchTLS(t, run(&http.Server{TLSConfig: serverTLS, Handler: http.HandlerFunc(sayVersion)}).Addr, clientTLS))
	})
	s := endpointtest.Start(t, http1.Config{TLS: serverTLS}.Protocol(http1.Std(http.HandlerFunc(sayVersion))))
	assert.Equal(t, "HTTP/1.1", fetchTLS(t, s.Addr, clientTLS))
}

// askAs sends a request after agreeing on an ALPN name, and returns all that comes back.
func askAs(t *testing.T, s *endpointtest.Server, config *tls.Config, name string) string {
	t.Helper()
	config = config.Clone()
	config.NextProtos = []string{name}
	conn := tls.Client(s.Dial(t), config)
	require.NoError(t, conn.Handshake())
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n") // The server may have closed already.
	got, _ := io.ReadAll(conn)
	return string(got)
}

func TestForeignALPNNameIsNotServedHTTP(t *testing.T) {
	serverTLS, clientTLS := endpointtest.TLS(t)
	serverTLS.NextProtos = []string{"acme-tls/1"}
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		assert.Empty(t, askAs(t, run(&http.Server{TLSConfig: serverTLS}).Server, clientTLS, "acme-tls/1"))
	})
	web := http1.Config{TLS: serverTLS}.Protocol(http1.HandlerFunc(echo))
	assert.Empty(t, askAs(t, endpointtest.Start(t, web), clientTLS, "acme-tls/1"))
	routed := endpoint.ByALPN(serverTLS, map[string]endpoint.Protocol{"web": web})
	assert.Contains(t, askAs(t, endpointtest.Start(t, routed), clientTLS, "web"), "200 OK", "a name that was routed here is not foreign")
}

func TestTLSCallbacksSeeTheServersContexts(t *testing.T) {
	serverTLS, clientTLS := endpointtest.TLS(t)
	seen := make(chan string, 1)
	serverTLS.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		ctx := hello.Context()
		seen <- fmt.Sprintf("%v %v %T", ctx.Value(key("base")), ctx.Value(key("conn")), ctx.Value(http.ServerContextKey))
		return nil, nil
	}
	newServer := func() *http.Server {
		return &http.Server{
			TLSConfig:   serverTLS,
			BaseContext: func(net.Listener) context.Context { return context.WithValue(context.Background(), key("base"), 1) },
			ConnContext: func(ctx context.Context, _ net.Conn) context.Context { return context.WithValue(ctx, key("conn"), 2) },
		}
	}
	eachServer(t, func(t *testing.T, run func(*http.Server) runningServer) {
		fetchTLS(t, run(newServer()).Addr, clientTLS)
		assert.Equal(t, "1 2 *http.Server", receive(t, seen))
	})
	p, err := http1.NewServer(newServer()).Protocol()
	require.NoError(t, err)
	fetchTLS(t, endpointtest.Start(t, p).Addr, clientTLS)
	assert.Equal(t, "1 2 *http.Server", receive(t, seen))
}

func TestRequestOverTLSIsSecureOnlyIfItsSchemeIs(t *testing.T) {
	serverTLS, clientTLS := endpointtest.TLS(t)
	s := endpointtest.Start(t, http1.Config{TLS: serverTLS}.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.TLS != nil)
	}))))
	clientTLS.NextProtos = []string{"h2"}
	conn, err := tls.Dial("tcp", s.Addr, clientTLS)
	require.NoError(t, err)
	defer conn.Close()
	client, err := (&http2.Transport{AllowHTTP: true}).NewClientConn(conn)
	require.NoError(t, err)
	for scheme, want := range map[string]string{"https": "true", "http": "false"} {
		req, err := http.NewRequest(http.MethodGet, scheme+"://a/", nil)
		require.NoError(t, err)
		res, err := client.RoundTrip(req)
		require.NoError(t, err)
		body, err := io.ReadAll(res.Body)
		require.NoError(t, err)
		require.NoError(t, res.Body.Close())
		assert.Equal(t, want, string(body), scheme)
	}
}
