// Package transport moves a connection's bytes. It alone knows descriptors, errno, TLS
// and the kernel's quirks. Package endpoint sees bytes, "would block", and how the stream ended.
//
// There are two back ends: a Linux socket that epoll watches, and a stream over any
// net.Conn. TLS is a layer on top of either, and a Carrier one on top of that. A back end must provide:
//
//   - a read and a write that never wait, and say when they would have to;
//   - an event, on the loop, whenever it may have become readable or writable, or has ended;
//     events may be spurious, but one must follow each "would block";
//   - the input that arrived before a failure, and then an end;
//   - a half-close, a close and a reset, none of which waits;
//   - how much input it holds, and how much output the peer has not taken.
//
// Transport is a concrete type that branches, because a call through an interface would
// make every caller's buffer escape to the heap. It needs its owner's lock, except where a
// method says otherwise.
package transport

import (
	"errors"
	"net"
	"syscall"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/state"
)

// Transport is one connection's socket or stream. A plain TCP socket needs only these 16 bytes.
type Transport struct {
	fd     socket.FD // selector.NoDescriptor for a stream, and once closed
	key    selector.Key
	layers *layers
}

type layers struct {
	unix    bool
	stream  *stream
	tls     *tlsLayer
	carrier *carrierLayer
}

// OfSocket takes over a non-blocking TCP or Unix socket.
func OfSocket(fd socket.FD, unix bool) Transport {
	if unix {
		return Transport{fd: fd, layers: &layers{unix: true}}
	}
	return Transport{fd: fd}
}

// Take takes over conn. A bare TCP or Unix stream socket is moved to a descriptor of our own
// unless streams are to be used for everything. Anything else may do more than its socket
// does, so it is served through its own methods. If Take fails, it closes conn.
func Take(conn net.Conn, streams *Streams) (Transport, error) {
	_, unix := conn.(*net.UnixConn)
	if streams.Always || !isSocket(conn) {
		return Transport{fd: selector.NoDescriptor, layers: &layers{unix: unix, stream: newStream(conn, streams)}}, nil
	}
	defer conn.Close()
	fd, err := socket.Dup(conn.(syscall.Conn))
	return OfSocket(fd, unix), err
}

// isSocket reports whether conn is one of package net's own stream sockets.
func isSocket(conn net.Conn) bool {
	_, tcp := conn.(*net.TCPConn)
	_, unix := conn.(*net.UnixConn)
	return tcp || unix && conn.LocalAddr().Network() == "unix"
}

func (t *Transport) stream() *stream {
	if t.layers == nil {
		return nil
	}
	return t.layers.stream
}

func (t *Transport) unix() bool { return t.layers != nil && t.layers.unix }

// ask puts a question to the socket, of either back end. The answer is 0 if there is none.
func (t *Transport) ask(question func(fd uintptr) int) int {
	if s := t.stream(); s != nil {
		return s.conn.ask(question)
	}
	return question(uintptr(t.fd))
}

// askTCP is ask for what only a TCP socket knows.
func (t *Transport) askTCP(question func(fd uintptr) int) int {
	if s := t.stream(); t.unix() || s != nil && s.conn.tcp == nil {
		return 0
	}
	return t.ask(question)
}

// Register has set report the transport's events to h, and list h until Unregister.
func (t *Transport) Register(set *selector.SelectSet, h selector.Handler) (err error) {
	if t.key, err = set.Register(int(t.fd), h); err == nil && t.stream() != nil {
		t.stream().start(set, h)
	}
	return err
}

// Unwatch ends the events. It precedes Close.
func (t *Transport) Unwatch(set *selector.SelectSet) {
	if t.key != 0 {
		_ = set.Unwatch(t.key) // If epoll refuses, the key's generation still stops the events.
	}
}

// Unregister follows Unwatch.
func (t *Transport) Unregister(set *selector.SelectSet) {
	if t.key != 0 {
		_ = set.Unregister(t.key) // It has no descriptor left to fail on.
		t.key = 0
	}
}

// Signals translates an event. It needs no lock.
func Signals(events selector.Events) (signals state.Signals) {
	if events&selector.Failed != 0 {
		signals = state.Failed
	}
	if events&(selector.PeerClosed|selector.Hangup|selector.Failed) != 0 {
		return signals | state.Hangup | state.Readable | state.ReadToEnd | state.Writable
	}
	if events&selector.Urgent != 0 {
		signals = state.Readable | state.ReadToEnd // A read stops short at urgent data.
	} else if events&selector.Readable != 0 {
		signals = state.Readable
	}
	if events&selector.Writable != 0 {
		signals |= state.Writable
	}
	return signals
}

// Failure returns the error that an event has told of, unless a call has reported it already.
func (t *Transport) Failure() *Error {
	if s := t.stream(); s != nil {
		return s.failure()
	}
	return socketError("connection", syscall.Errno(t.ask(socket.PendingError)))
}

// Close lets go of the socket or the stream. With reset, the peer sees that in place of an end.
func (t *Transport) Close(reset bool) {
	switch s := t.stream(); {
	case s != nil:
		s.close(reset)
	case reset:
		t.fd.Reset()
	default:
		t.fd.Close()
	}
	t.fd = selector.NoDescriptor
	if w := t.wireOutput(); w != nil {
		w.dropWire()
	}
	if l := t.tls(); l != nil {
		l.dropInput()
	}
}

// Footprint returns the memory that the layers hold for input or a handshake, and for output.
func (t *Transport) Footprint() (input, output int64) {
	if t.layers == nil {
		return 0, 0
	}
	return t.footprint()
}

func (t *Transport) footprint() (input, output int64) {
	l := t.layers
	if l.tls != nil {
		input = int64(l.tls.raw.Cap() + l.tls.handshakeBytes)
	}
	if w := t.wireOutput(); w != nil && w.wire != nil {
		output, _ = w.wire.Footprint()
	}
	if l.stream != nil {
		in, out := l.stream.footprint()
		input, output = input+in, output+out
	}
	return input, output
}

// Control returns a call that runs f with a descriptor of the socket. The call needs no lock.
func (t *Transport) Control(f func(fd uintptr)) (func() error, error) {
	if s := t.stream(); s != nil {
		if s.conn.socket == nil {
			return nil, errNoSocket
		}
		return func() error { return s.conn.socket.Control(f) }, nil
	}
	// A duplicate, since the connection may close meanwhile and its number be used again.
	dup, err := t.fd.Dup()
	return func() error {
		defer dup.Close()
		f(uintptr(dup))
		return nil
	}, err
}

var errNoSocket = errors.Join(errors.New("the connection does not show a socket"), errors.ErrUnsupported)
