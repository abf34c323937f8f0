package memnet

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// Addresses look like those of loopback, and are not bound.
const serverPort, firstClientPort, clientPorts = 9000, 32768, 32768

// Listener has no backlog: Dial returns once its connection has been accepted.
type Listener struct {
	dialed  chan *Conn
	closed  chan struct{}
	closing sync.Once
	clients atomic.Uint32
}

// Listen returns a Listener that only its own Dial reaches.
func Listen() *Listener { return &Listener{dialed: make(chan *Conn), closed: make(chan struct{})} }

func loopback(port int) net.Addr { return &net.TCPAddr{IP: net.IP{127, 0, 0, 1}, Port: port} }

// Dial connects to l.
func (l *Listener) Dial(ctx context.Context) (net.Conn, error) {
	client, server := pair(loopback(firstClientPort+int(l.clients.Add(1)%clientPorts)), l.Addr())
	select {
	case l.dialed <- server:
		return client, nil
	case <-l.closed:
		return nil, client.failed("dial", syscall.ECONNREFUSED)
	case <-ctx.Done():
		return nil, client.failed("dial", ctx.Err())
	}
}

// Accept returns a *Conn.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.dialed:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close refuses new connections.
func (l *Listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

// Addr returns a *net.TCPAddr.
func (*Listener) Addr() net.Addr { return loopback(serverPort) }
