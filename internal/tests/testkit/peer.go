package testkit

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/socket"
)

// Peer is the far end of a connection, on package net. The methods that it adds
// to net.Conn fail the test, so they are for the test's own goroutine.
type Peer struct {
	net.Conn          // through TLS, after Handshake
	Raw      net.Conn // the socket

	t testing.TB
}

// NewPeer gives conn a deadline, and closes it when the test ends.
func NewPeer(t testing.TB, conn net.Conn) *Peer {
	t.Helper()
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(3*Patience)))
	return &Peer{Conn: conn, Raw: conn, t: t}
}

// Read gives a reset the same name on every system.
func (p *Peer) Read(b []byte) (int, error) {
	n, err := p.Conn.Read(b)
	return n, socket.Named(err)
}

// Write does too.
func (p *Peer) Write(b []byte) (int, error) {
	n, err := p.Conn.Write(b)
	return n, socket.Named(err)
}

// Handshake puts TLS on top of p.Conn.
func (p *Peer) Handshake(config *tls.Config, asServer bool) error {
	wrap := tls.Client
	if asServer {
		wrap = tls.Server
	}
	conn := wrap(p.Conn, config)
	p.Conn = conn
	p.renew()
	return conn.Handshake()
}

// renew allows the next reads Patience. On a closed socket they will say so themselves.
func (p *Peer) renew() { _ = p.SetReadDeadline(time.Now().Add(Patience)) }

// Send writes s.
func (p *Peer) Send(s string) {
	p.t.Helper()
	p.SendBytes([]byte(s))
}

// SendBytes writes b.
func (p *Peer) SendBytes(b []byte) {
	p.t.Helper()
	_, err := p.Write(b)
	require.NoError(p.t, err)
}

// Pour writes b in the background, and reports how that ended.
func (p *Peer) Pour(b []byte) <-chan error {
	return Async(func() error {
		_, err := p.Write(b)
		return err
	})
}

// Take reads exactly n bytes.
func (p *Peer) Take(n int) []byte {
	p.t.Helper()
	p.renew()
	got := make([]byte, n)
	read, err := io.ReadFull(p, got)
	require.NoError(p.t, err, "after %d of %d bytes: %.80q", read, n, got[:read])
	return got
}

// Expect reads exactly want.
func (p *Peer) Expect(want string) {
	p.t.Helper()
	require.Equal(p.t, want, string(p.Take(len(want))))
}

// ExpectBytes is Expect for bulk: it keeps no copy, and reports only where the bytes differ.
func (p *Peer) ExpectBytes(want []byte) {
	p.t.Helper()
	got := make([]byte, min(len(want), 64<<10))
	for at := 0; at < len(want); {
		p.renew()
		n, err := io.ReadFull(p, got[:min(len(got), len(want)-at)])
		if err != nil {
			p.t.Fatalf("after %d of %d bytes: %v", at+n, len(want), err)
		}
		if !bytes.Equal(got[:n], want[at:at+n]) {
			p.t.Fatalf("wrong bytes among the %d from offset %d", n, at)
		}
		at += n
	}
}

// Exchange sends s, and expects it back.
func (p *Peer) Exchange(s string) {
	p.t.Helper()
	p.Send(s)
	p.Expect(s)
}

// Rest reads until the stream ends, and returns nil for a clean end.
func (p *Peer) Rest() ([]byte, error) {
	p.t.Helper()
	p.renew()
	rest, err := io.ReadAll(p)
	require.NotErrorIs(p.t, err, os.ErrDeadlineExceeded, "the stream did not end, after %.80q", rest)
	return rest, err
}

// ExpectEOF requires a clean end of the stream, with nothing before it.
func (p *Peer) ExpectEOF() {
	p.t.Helper()
	rest, err := p.Rest()
	if err != nil || len(rest) > 0 {
		p.t.Fatalf("want the end of the stream, got %d bytes %.80q and error %v", len(rest), rest, err)
	}
}

// RequireReset requires that err is a reset, on the systems that are sure to show one.
func RequireReset(t testing.TB, err error) {
	t.Helper()
	if ShowsResets {
		require.ErrorIs(t, err, syscall.ECONNRESET)
	}
}

// ExpectSilence requires that nothing arrives for d, not even the end of the stream.
func (p *Peer) ExpectSilence(d time.Duration) {
	p.t.Helper()
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(d)))
	defer p.renew()
	got := make([]byte, 80)
	if n, err := p.Read(got); !errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("want silence, got %q and error %v", got[:n], err)
	}
}

// HalfClose sends close_notify if there is TLS, and FIN.
func (p *Peer) HalfClose() {
	p.t.Helper()
	if conn, ok := p.Conn.(*tls.Conn); ok {
		require.NoError(p.t, conn.CloseWrite())
	}
	// This fails if close_notify has already made the other end close.
	_ = p.Raw.(interface{ CloseWrite() error }).CloseWrite()
}

// Finish half-closes, expects the other end to do the same, and closes.
func (p *Peer) Finish() {
	p.t.Helper()
	p.HalfClose()
	p.ExpectEOF()
	_ = p.Raw.Close()
}

// Reset closes abruptly. A Unix socket resets only if it has unread input.
func (p *Peer) Reset() {
	switch conn := p.Raw.(type) {
	case *net.TCPConn:
		_ = conn.SetLinger(0)
	case *memnet.Conn:
		_ = conn.Reset()
	}
	_ = p.Raw.Close()
}
