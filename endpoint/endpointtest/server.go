// Package endpointtest helps to test protocols and codecs.
//
// [Start] serves a protocol with the real Conn, for as long as a test runs: on a free loopback
// port, or inside [testing/synctest] over memory. There the clock is fake, so a test of a
// timeout does not wait for it.
//
// [VerifyCodec], [Decode] and [VerifyRoundTrip] need no socket. They feed a
// codec its input cut up in all the ways that a network might, and fail the
// test if the cuts make a difference or the codec breaks its contract.
package endpointtest

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/selfsigned"
	"github.com/wharf/wharf/reactor"
)

// These turn a reply that never comes into a failed read, not a hung test. On a fake clock the
// wait must outlast the timeouts under test. It cannot be left out, because the pool's timers
// keep synctest from seeing a deadlock.
const realPatience, fakePatience = 30 * time.Second, 30 * 24 * time.Hour

// Server is a protocol being served for a test.
type Server struct {
	// Addr is the host and port that the server listens on. Over memory, only Dial and
	// DialContext reach it.
	Addr string
	// Reactor runs the server, with the default configuration.
	Reactor *reactor.Reactor

	memory *memnet.Listener // nil for a real socket
}

// Start serves p on a free TCP port of 127.0.0.1, or over memory if it is called inside
// [testing/synctest.Test]. The server is closed when the test ends.
func Start(t testing.TB, p endpoint.Protocol) *Server {
	t.Helper()
	fake := clockIsFake()
	r, err := reactor.New(reactor.Config{Portable: fake})
	check(t, err)
	t.Cleanup(func() {
		_ = r.Close()
		if fake {
			// The clock stops with the test, so callbacks that are asleep must finish now.
			ctx, cancel := context.WithTimeout(context.Background(), fakePatience)
			defer cancel()
			_ = r.Shutdown(ctx) // synctest reports those that do not.
		}
	})
	s := &Server{Reactor: r}
	var connector *reactor.Connector
	if fake {
		s.memory = memnet.Listen()
		connector, err = r.Adopt(s.memory, p)
	} else {
		connector, err = r.Listen("tcp", "127.0.0.1:0", p)
	}
	check(t, err)
	s.Addr = connector.Addr().String()
	return s
}

// clockIsFake reports whether the caller is inside synctest. Only there has time.Now no
// monotonic reading, which is what Round strips.
func clockIsFake() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading.
}

// Dial connects a client, which is closed when the test ends. It is a *net.TCPConn with a
// deadline 30 seconds away, or over memory another net.Conn with one 30 days away.
func (s *Server) Dial(t testing.TB) net.Conn {
	t.Helper()
	conn, err := s.DialContext(context.Background(), "tcp", s.Addr)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	patience := realPatience
	if s.memory != nil {
		patience = fakePatience
	}
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// DialContext connects to the server, whatever network and address it is given. It is for a
// client library that takes a dial function, as [net/http.Transport] does.
func (s *Server) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	if s.memory != nil {
		return s.memory.Dial(ctx)
	}
	return (&net.Dialer{Timeout: realPatience}).DialContext(ctx, "tcp", s.Addr)
}

// CloseWrite half-closes a client of Dial's, or a [tls.Conn] on top of one. It can still read.
func CloseWrite(t testing.TB, conn net.Conn) {
	t.Helper()
	half, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		t.Fatalf("endpointtest: a %T cannot be half-closed", conn)
	}
	check(t, half.CloseWrite())
}

// Reset closes such a client abruptly, so that the server sees a reset and not the end of the stream.
func Reset(t testing.TB, conn net.Conn) {
	t.Helper()
	switch conn := conn.(type) {
	case *tls.Conn:
		Reset(t, conn.NetConn())
	case *memnet.Conn:
		check(t, conn.Reset())
	case *net.TCPConn:
		check(t, conn.SetLinger(0))
		check(t, conn.Close())
	default:
		t.Fatalf("endpointtest: a %T cannot be reset", conn)
	}
}

// TLS returns a configuration for Protocol.TLS with a new certificate for localhost, and one for
// a client that trusts it. The certificate is valid by the test's own clock, for a year.
func TLS(t testing.TB) (server, client *tls.Config) {
	t.Helper()
	cert, err := selfsigned.New("localhost")
	check(t, err)
	return cert.Server(), cert.Client()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("endpointtest: %v", err)
	}
}
