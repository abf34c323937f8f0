// Package endpointtest helps to test protocols and codecs.
//
// [Start] serves a protocol on a free loopback port, with real sockets and the
// real Conn, for as long as a test runs.
//
// [VerifyCodec], [Decode] and [VerifyRoundTrip] need no socket. They feed a
// codec its input cut up in all the ways that a network might, and fail the
// test if the cuts make a difference or the codec breaks its contract.
package endpointtest

import (
	"net"
	"testing"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// dialDeadline turns a reply that never comes into a failed read, not a hung test.
const dialDeadline = 30 * time.Second

// Server is a protocol being served for a test.
type Server struct {
	// Addr is the host and port that the server listens on.
	Addr string
	// Reactor runs the server, with the default configuration.
	Reactor *reactor.Reactor
}

// Start serves p on a free TCP port of 127.0.0.1. The server is closed when
// the test ends.
func Start(t testing.TB, p endpoint.Protocol) *Server {
	t.Helper()
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		t.Fatalf("endpointtest: %v", err)
	}
	// Close reports the connections that it aborts; a test is free to leave some open.
	t.Cleanup(func() { _ = r.Close() })
	connector, err := r.Listen("tcp", "127.0.0.1:0", p)
	if err != nil {
		t.Fatalf("endpointtest: %v", err)
	}
	return &Server{Addr: connector.Addr().String(), Reactor: r}
}

// Dial connects a client, which is a *net.TCPConn with a deadline 30 seconds
// away. It is closed when the test ends.
func (s *Server) Dial(t testing.TB) net.Conn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", s.Addr, dialDeadline)
	if err != nil {
		t.Fatalf("endpointtest: %v", err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(dialDeadline)); err != nil {
		t.Fatalf("endpointtest: %v", err)
	}
	return conn
}
