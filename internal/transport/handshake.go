package transport

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// Owner is the connection, as a handshake sees it. A handshake cannot resume after an
// error, so it runs without the owner's lock and waits for its peer.
type Owner interface {
	Lock()
	// Unlock also sends what the handshake has written.
	Unlock()
	// AwaitRecord needs the lock, and returns nil once [Transport.HasRecord] is true.
	AwaitRecord() error
}

// securedConn is a net.Conn that brings its own TLS, as those of tls.NewListener do.
type securedConn interface {
	HandshakeContext(context.Context) error
	ConnectionState() tls.ConnectionState
}

// ExpectOwnTLS reports whether the stream has TLS of its own, whose handshake is still to be
// made. If so, it moves no bytes until EndHandshake, since those would start that handshake too.
func (t *Transport) ExpectOwnTLS() bool {
	s := t.stream()
	if s == nil {
		return false
	}
	if _, secured := s.conn.Conn.(securedConn); secured && !s.established {
		s.hold(true)
	}
	return s.held
}

// BeginHandshake returns the handshake, which is to be called without the lock.
// EndHandshake must follow that call.
func (t *Transport) BeginHandshake(owner Owner, local, remote net.Addr) func(context.Context) error {
	l := t.tls()
	if l == nil {
		return t.stream().conn.Conn.(securedConn).HandshakeContext
	}
	l.feed = feed{layer: l, owner: owner, local: local, remote: remote}
	l.under.Conn = &l.feed
	if l.client {
		l.conn = tls.Client(&l.under, l.config)
	} else {
		l.conn = tls.Server(&l.under, l.config)
	}
	return func(ctx context.Context) error {
		// crypto/tls reports a context that has ended even if the handshake was completed.
		if err := l.conn.HandshakeContext(ctx); err != nil && !l.conn.ConnectionState().HandshakeComplete {
			return err
		}
		return nil
	}
}

// EndHandshake records whether TLS is established.
func (t *Transport) EndHandshake(established bool) {
	if l := t.tls(); l != nil {
		l.feed.owner = nil
		l.handshakeBytes = 0
		l.established = established
		l.raw = l.buffers.Shrink(l.raw)
	} else {
		t.stream().established = established
		t.stream().hold(false)
	}
}

// underTLS is the net.Conn beneath crypto/tls: the feed, and after Detach the real one.
type underTLS struct{ net.Conn }

// NetConn leads to the socket after Detach, so that it can be reset, and asked what it holds.
func (u *underTLS) NetConn() net.Conn { return u.Conn }

// feed gives crypto/tls the layer's records, and takes those that it makes. Its fields belong
// to whoever is calling into that.
type feed struct {
	layer         *tlsLayer
	owner         Owner // during the handshake
	local, remote net.Addr
}

// wouldBlock is the one kind of error that tls.Conn.Read survives.
type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no whole record has arrived" }
func (wouldBlock) Timeout() bool   { return false }
func (wouldBlock) Temporary() bool { return true }

func (f *feed) Read(p []byte) (int, error) {
	l := f.layer
	if f.owner != nil {
		f.owner.Lock()
		defer f.owner.Unlock()
		if err := f.owner.AwaitRecord(); err != nil {
			return 0, err
		}
		l.handshakeBytes += 3 * min(len(p), l.recordSize()) // crypto/tls keeps the record, and the message in a buffer that doubles.
	}
	size := l.recordSize()
	if size == 0 {
		return 0, wouldBlock{}
	}
	n := copy(p, l.raw.Bytes()[:size])
	l.raw.Off += n
	l.recordLeft = size - n
	return n, nil
}

// Write takes every byte, because crypto/tls does not survive a failed write.
func (f *feed) Write(p []byte) (int, error) {
	l := f.layer
	if f.owner != nil {
		f.owner.Lock()
		defer f.owner.Unlock()
		l.handshakeOutput += int64(len(p))
	}
	l.appendWire(p)
	return len(p), nil
}

func (f *feed) LocalAddr() net.Addr  { return f.local }
func (f *feed) RemoteAddr() net.Addr { return f.remote }

// The owner has the socket and its timeouts, so these do nothing.

func (*feed) Close() error                     { return nil }
func (*feed) SetDeadline(time.Time) error      { return nil }
func (*feed) SetReadDeadline(time.Time) error  { return nil }
func (*feed) SetWriteDeadline(time.Time) error { return nil }
