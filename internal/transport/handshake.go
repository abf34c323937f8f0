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
	l.under.owner, l.under.local, l.under.remote = owner, local, remote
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
		l.under.owner, l.handshakeBytes, l.established = nil, 0, established
		l.raw = l.buffers.Shrink(l.raw)
	} else {
		t.stream().established = established
		t.stream().hold(false)
	}
}

// underTLS is the net.Conn beneath crypto/tls. Its fields belong to whoever is calling into that.
type underTLS struct {
	layer         *tlsLayer
	owner         Owner    // during the handshake
	detached      net.Conn // after Detach, the real one
	local, remote net.Addr
}

// wouldBlock is the one kind of error that tls.Conn.Read survives.
type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no whole record has arrived" }
func (wouldBlock) Timeout() bool   { return false }
func (wouldBlock) Temporary() bool { return true }

func (u *underTLS) Read(p []byte) (int, error) {
	if u.detached != nil {
		return u.detached.Read(p)
	}
	l := u.layer
	if u.owner != nil {
		u.owner.Lock()
		defer u.owner.Unlock()
		if err := u.owner.AwaitRecord(); err != nil {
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
func (u *underTLS) Write(p []byte) (int, error) {
	if u.detached != nil {
		return u.detached.Write(p)
	}
	l := u.layer
	if u.owner != nil {
		u.owner.Lock()
		defer u.owner.Unlock()
		l.handshakeOutput += int64(len(p))
	}
	l.appendWire(p)
	return len(p), nil
}

func (u *underTLS) LocalAddr() net.Addr  { return u.local }
func (u *underTLS) RemoteAddr() net.Addr { return u.remote }

// NetConn leads to the socket after Detach, so that it can be reset, and asked what it holds.
func (u *underTLS) NetConn() net.Conn { return u.detached }

// Until Detach the owner has the socket and its timeouts, and these do nothing.

func (u *underTLS) Close() error { return u.ifDetached(net.Conn.Close) }

func (u *underTLS) SetDeadline(t time.Time) error {
	return u.ifDetached(func(c net.Conn) error { return c.SetDeadline(t) })
}

func (u *underTLS) SetReadDeadline(t time.Time) error {
	return u.ifDetached(func(c net.Conn) error { return c.SetReadDeadline(t) })
}

func (u *underTLS) SetWriteDeadline(t time.Time) error {
	return u.ifDetached(func(c net.Conn) error { return c.SetWriteDeadline(t) })
}

func (u *underTLS) ifDetached(f func(net.Conn) error) error {
	if u.detached == nil {
		return nil
	}
	return f(u.detached)
}
