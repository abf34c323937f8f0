// Package netconn hands a Reactor's connections to a library that wants a [net.Listener], such as
// grpc-go, x/crypto/ssh or net/rpc. Serve [Listener.Protocol] on a port, or Switch to it on a
// shared one, and give the Listener to the library.
//
// The connections stay the Reactor's: they count in MaxConns, Stats and Dump. Shutdown does not
// close them, since only the library knows what is in flight. It waits until the library has, and
// resets those that are left at its deadline. So start the library's own graceful stop beside it.
package netconn

import (
	"fmt"
	"net"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
)

var errNotAccepted = fmt.Errorf("%w: the netconn.Listener is closed", endpoint.ErrAborted)

// Listener is a [net.Listener] that accepts the connections which reach its Protocol.
type Listener struct {
	offered chan net.Conn
	closed  chan struct{}
	closing atomic.Bool // set just before closed is closed
	addr    atomic.Pointer[net.Addr]
}

// NewListener returns a Listener that no port leads to yet.
func NewListener() *Listener {
	l := &Listener{offered: make(chan net.Conn), closed: make(chan struct{})}
	l.SetAddr(new(net.TCPAddr))
	return l
}

// Protocol returns what passes a connection to Accept, with any input that Peek has seen. Its Name
// and TLS may be set. The library's deadlines are the only timeouts, until it closes a connection.
// After that, a peer that takes none of the remaining output for 30 s is dropped.
//
// The library's use of a connection takes no place under a pool's Max. The connection's timers
// and calls of Do wait until that is over.
func (l *Listener) Protocol() endpoint.Protocol {
	return endpoint.Protocol{Open: l.open, FrameTimeout: -1, WriteTimeout: -1}
}

// open leaves the library's use of c to a second callback, because Dial and AdoptConn wait for this one.
func (l *Listener) open(c *endpoint.Conn) (endpoint.Handler, error) {
	c.PauseReading() // No input may become a message between the two.
	noMessages := endpoint.HandlerFunc(func(*endpoint.Conn, []byte) error { return nil })
	return noMessages, c.Do(func() error {
		c.ResumeReading()
		c.Blocking(func() { l.lend(c) })
		return nil
	})
}

// lend returns when the library has no more use for c. Until then, any goroutine may call its Read.
func (l *Listener) lend(c *endpoint.Conn) {
	conn, released := wrap(c)
	select {
	case l.offered <- conn:
		<-released
	case <-l.closed:
		c.Abort(errNotAccepted)
	case <-released:
	}
}

// Accept waits for the next connection. Beyond the methods of net.Conn, that has CloseWrite,
// SyscallConn and SetLabel, as [endpoint.Conn] has them. If the Reactor has made a TLS handshake
// on it, it also has ConnectionState, as a *tls.Conn does.
func (l *Listener) Accept() (net.Conn, error) {
	if !l.closing.Load() {
		select {
		case conn := <-l.offered:
			return conn, nil
		case <-l.closed:
		}
	}
	return nil, l.closedError("accept")
}

// Close makes Accept fail, and resets the connections that wait for it or come later. Those that
// were accepted stay open, and so does the port, which belongs to its Connector.
func (l *Listener) Close() error {
	if l.closing.Swap(true) {
		return l.closedError("close")
	}
	close(l.closed)
	return nil
}

// SetAddr sets what Addr returns. Give it the Connector's address, once Listen has returned.
func (l *Listener) SetAddr(addr net.Addr) { l.addr.Store(&addr) }

// Addr returns the address from SetAddr, or else an empty *net.TCPAddr.
func (l *Listener) Addr() net.Addr { return *l.addr.Load() }

func (l *Listener) closedError(op string) error {
	addr := l.Addr()
	return &net.OpError{Op: op, Net: addr.Network(), Addr: addr, Err: net.ErrClosed}
}
