package reactor

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/transport"
)

const (
	// acceptBatch is how many connections an acceptor takes before it lets others run.
	acceptBatch = 64
	// procsPerAcceptor is enough for one request on each connection, where accepting is a third of the work.
	procsPerAcceptor = 2
	// maxBacklog bounds the last accepts of a shutdown, against clients that keep coming.
	maxBacklog = 1 << 16
	// Where the backlog cannot be asked whether it is empty, each of those waits backlogTime to
	// find out, and all together at most maxBacklogTime.
	backlogTime, maxBacklogTime = 5 * time.Millisecond, time.Second
	// A failed accept leaves the connection in the backlog, and no new event will
	// announce it. So it is retried, at intervals that grow between these.
	minRetry, maxRetry = 2 * time.Millisecond, 200 * time.Millisecond
)

// An acceptor takes connections from a listener, and hands them to its Connector.
type acceptor interface {
	// accept waits for connections, and takes one or more. Several goroutines may be in it.
	accept() error
	// interrupt makes accept fail, now and from now on.
	interrupt()
	// finish follows the last accept. It takes the connections that closing the listener would
	// reset, since their clients may have sent requests already.
	finish()
}

// newAcceptor also returns how many goroutines are to share it by default.
func (c *Connector) newAcceptor(l net.Listener, adopted bool) (a acceptor, goroutines int, err error) {
	_, tcp := l.(*net.TCPListener)
	_, unix := l.(*net.UnixListener)
	switch {
	case unix && l.Addr().Network() != "unix":
		return nil, 0, errors.New("it is not a stream listener")
	case !tcp && !unix:
		return newWrappedAcceptor(c, l), 1, nil
	case c.reactor.engine.Streams.Always:
		return &netAcceptor{c, l.(deadlineListener)}, 1, l.(deadlineListener).SetDeadline(time.Time{})
	}
	a, err = newSocketAcceptor(c, l.(syscall.Conn), unix, adopted)
	return a, (runtime.GOMAXPROCS(0) + procsPerAcceptor - 1) / procsPerAcceptor, err
}

// acceptAll accepts until the Connector stops or the listener is closed.
func (c *Connector) acceptAll(a acceptor) {
	for retry := time.Duration(0); ; {
		err := a.accept()
		if c.stopped() {
			return
		}
		if err == nil {
			retry = 0
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			c.reactor.engine.Log.Log(slog.LevelWarn, "wharf: the listener has been closed", slog.String("addr", c.addr.String()))
			return
		}
		c.reactor.engine.Log.Log(slog.LevelWarn, "wharf: accept failed, and will be retried",
			slog.String("addr", c.addr.String()), slog.Any("err", err))
		retry = min(max(2*retry, minRetry), maxRetry)
		select {
		case <-time.After(retry):
		case <-c.conns.Running.Done():
		}
	}
}

func (c *Connector) stopped() bool { return c.conns.Running.Err() != nil }

// socketAcceptor calls accept4 itself, on a descriptor of its own. One of its goroutines waits in
// Go's poller, and the others wait for the file's lock. So a connection wakes only one, and the
// next joins in when that one has taken a whole batch.
type socketAcceptor struct {
	// Fixed.
	connector              *Connector
	file                   *os.File
	raw                    syscall.RawConn
	unix, shared, wildcard bool
	inherits               bool // accepted sockets get our options from the listener

	tune atomic.Bool // the backlog may hold connections without those options
}

func newSocketAcceptor(c *Connector, listener syscall.Conn, unix, adopted bool) (*socketAcceptor, error) {
	fd, err := socket.Dup(listener)
	if err != nil {
		return nil, err
	}
	tcp, _ := c.addr.(*net.TCPAddr)
	a := &socketAcceptor{connector: c, file: fd.File(), unix: unix, shared: adopted, wildcard: tcp != nil && tcp.IP.IsUnspecified()}
	// A Multipath TCP listener, which net.Listen makes, refuses the options on older kernels.
	a.tune.Store(adopted && !unix)
	a.inherits = !a.tune.Load() || fd.Tune() == nil
	// The deadline fails on a file that Go's poller did not take.
	if err = a.file.SetReadDeadline(time.Time{}); err == nil {
		a.raw, err = a.file.SyscallConn()
	}
	if err != nil {
		_ = a.file.Close()
		return nil, err
	}
	return a, nil
}

func (a *socketAcceptor) accept() error {
	var (
		more   bool
		failed error
	)
	take := func(listener uintptr) { more, failed = a.take(socket.FD(listener), acceptBatch) }
	err := a.raw.Read(func(listener uintptr) bool {
		take(listener)
		return more || failed != nil
	})
	for err == nil && more && !a.connector.stopped() {
		runtime.Gosched()
		err = a.raw.Control(take)
	}
	return cmp.Or(err, failed)
}

// take accepts up to most connections, and reports whether it has left any.
func (a *socketAcceptor) take(listener socket.FD, most int) (more bool, err error) {
	for range most {
		tune := a.tune.Load()
		fd, peer, errno := listener.Accept(a.shared)
		if errno != 0 && errno != syscall.EAGAIN {
			return false, errno
		}
		if errno == 0 {
			a.handOver(fd, peer, tune)
		}
		if errno != 0 || !listener.Readable() {
			a.tune.Store(!a.inherits)
			return false, nil
		}
	}
	return true, nil
}

func (a *socketAcceptor) handOver(fd socket.FD, peer socket.Addr, tune bool) {
	c, at := a.connector, engine.Addresses{Peer: peer, Local: a.connector.addr}
	if tune {
		_ = fd.Tune() // The connection works without, and package net ignores this error too.
	}
	if a.wildcard {
		at.Bound = fd.LocalAddr()
	} else if a.unix {
		if name := fd.PeerName(); name != "" {
			at.Remote = &net.UnixAddr{Net: "unix", Name: name}
		}
	}
	c.conns.Accept(c.reactor.place(peer), transport.OfSocket(fd, a.unix), at)
}

func (a *socketAcceptor) interrupt() { _ = a.file.SetReadDeadline(time.Unix(1, 0)) }

func (a *socketAcceptor) finish() {
	_ = a.raw.Control(func(listener uintptr) { _, _ = a.take(socket.FD(listener), maxBacklog) })
	_ = a.file.Close()
}

// netAcceptor calls the Accept of one of package net's own listeners.
type netAcceptor struct {
	connector *Connector
	listener  deadlineListener
}

type deadlineListener interface {
	net.Listener
	syscall.Conn
	SetDeadline(time.Time) error
}

func (a *netAcceptor) accept() error {
	conn, err := a.listener.Accept()
	if errors.Is(socket.Named(err), syscall.ENOTCONN) { // That connection has gone already.
		return nil
	} else if err != nil {
		return err
	}
	return a.connector.handOver(conn, addressesOf(conn))
}

func (a *netAcceptor) interrupt() { _ = a.listener.SetDeadline(time.Unix(1, 0)) }

func (a *netAcceptor) finish() {
	// The deadline can pass on a busy machine before Accept has looked, so one miss proves nothing.
	misses, last := 0, time.Now().Add(maxBacklogTime)
	for range maxBacklog {
		if (misses >= 2 || time.Now().After(last)) && !a.hasBacklog() {
			return
		}
		err := a.listener.SetDeadline(time.Now().Add(backlogTime))
		switch err = cmp.Or(err, a.accept()); {
		case err == nil:
			misses = 0
		case errors.Is(err, os.ErrDeadlineExceeded):
			misses++
		default:
			return
		}
	}
}

// hasBacklog is false also where the system does not say.
func (a *netAcceptor) hasBacklog() (has bool) {
	if raw, err := a.listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { has = socket.FD(fd).Readable() })
	}
	return has
}

// handOver serves conn, or closes it.
func (c *Connector) handOver(conn net.Conn, at engine.Addresses) error {
	t, err := transport.Take(conn, &c.reactor.engine.Streams)
	if err != nil {
		return err
	}
	tcp, _ := at.Remote.(*net.TCPAddr)
	peer, _ := socket.AddrFrom(tcp.AddrPort()) // It is zero for any other kind of address.
	c.conns.Accept(c.reactor.place(peer), t, at)
	return nil
}
