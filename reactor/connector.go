package reactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
)

// Connector is one listening socket, its acceptors, and the connections that came of it.
type Connector struct {
	reactor   *Reactor
	addr      net.Addr
	host      streamHost
	acceptors []*acceptor
	adopted   bool   // others may share the listener
	claims    bool   // acceptors are leaders, and run first turns
	release   func() // what the listener holds besides the acceptors' descriptors

	stop      chan struct{}
	accepting sync.WaitGroup
	stopping  sync.Once
}

// Listen serves p on a "tcp", "tcp4", "tcp6" or "unix" address, written as for
// [net.Listen]. It is serving when it returns.
//
// A Unix socket's file is removed at shutdown. One left by a server that has gone
// is replaced, but a live one, or any other file, never is.
func (r *Reactor) Listen(network, addr string, p endpoint.Protocol) (*Connector, error) {
	return r.ListenWith(network, addr, p, ConnectorConfig{})
}

// ListenWith is Listen with settings for the Connector.
func (r *Reactor) ListenWith(network, addr string, p endpoint.Protocol, cfg ConnectorConfig) (*Connector, error) {
	c, err := r.newConnector(p, cfg)
	if err != nil {
		return nil, err
	}
	l, remove, err := listen(network, addr, cfg.Control)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	c.release = remove
	if err := c.start(l, cfg); err != nil {
		remove()
		return nil, err
	}
	return c, nil
}

// Adopt serves p on a TCP or Unix listener that is already open, such as one
// inherited from systemd or from the last process. Once it has succeeded, the
// Connector closes l at shutdown, which leaves another process that shares the
// socket undisturbed. For that, a Unix socket's file is left in place.
func (r *Reactor) Adopt(l net.Listener, p endpoint.Protocol) (*Connector, error) {
	return r.AdoptWith(l, p, ConnectorConfig{})
}

// AdoptWith is Adopt with settings for the Connector.
func (r *Reactor) AdoptWith(l net.Listener, p endpoint.Protocol, cfg ConnectorConfig) (*Connector, error) {
	if cfg.Control != nil {
		return nil, errors.New("reactor: ConnectorConfig.Control is for Listen: an adopted listener is bound already")
	}
	c, err := r.newConnector(p, cfg)
	if err != nil {
		return nil, err
	}
	c.adopted, c.release = true, func() {
		if unix, ok := l.(*net.UnixListener); ok {
			unix.SetUnlinkOnClose(false)
		}
		_ = l.Close()
	}
	if err := c.start(l, cfg); err != nil {
		return nil, err
	}
	return c, nil
}

func (r *Reactor) newConnector(p endpoint.Protocol, cfg ConnectorConfig) (*Connector, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	dispatch := r.dispatch
	if cfg.Executor != nil {
		r.mu.Lock()
		dispatch = r.dispatchTo(cfg.Executor)
		r.mu.Unlock()
	}
	c := &Connector{
		reactor: r, host: endpoint.NewHost(&r.engine, dispatch), stop: make(chan struct{}),
		claims: r.cfg.Dispatch == LeaderFollower && cfg.Executor == nil,
	}
	limits := engine.Limits{MaxConns: cfg.MaxConns, MaxConnsPerSource: cfg.MaxConnsPerSource, BusyReply: slices.Clone(cfg.BusyReply)}
	return c, c.host.Configure(p, cfg.Preamble, limits)
}

// start gives each acceptor a descriptor of its own for l, and sets them going.
func (c *Connector) start(l net.Listener, cfg ConnectorConfig) error {
	c.addr = l.Addr()
	owner, ok := l.(syscall.Conn)
	_, tcp := c.addr.(*net.TCPAddr)
	if !ok || !tcp && c.addr.Network() != "unix" {
		return fmt.Errorf("reactor: a %T is not a TCP or Unix stream listener with a descriptor", l)
	}
	c.host.Bind(c.addr)

	r := c.reactor
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return errStopped
	}
	for range cmp.Or(cfg.Acceptors, 1) {
		a, err := newAcceptor(c, owner, c.adopted && tcp)
		if err != nil {
			for _, a := range c.acceptors {
				_ = a.file.Close()
			}
			return fmt.Errorf("reactor: listening on %s: %w", c.addr, err)
		}
		c.acceptors = append(c.acceptors, a)
	}
	for i, a := range c.acceptors {
		c.accepting.Add(1)
		a.start(i)
	}
	r.services = append(r.services, c)
	return nil
}

// Addr returns the address that it listens on, with the real port.
func (c *Connector) Addr() net.Addr { return c.addr }

// Stats counts the Connector's connections.
func (c *Connector) Stats() endpoint.Stats { return c.host.Stats() }

// Shutdown is [Reactor.Shutdown] for this Connector's connections alone.
func (c *Connector) Shutdown(ctx context.Context) error {
	settle(ctx, c)
	return c.reactor.shutdownService(ctx, c)
}

func (c *Connector) drain() <-chan struct{} {
	c.stopAccepting()
	return c.host.Drain()
}

func (c *Connector) abort(cause error) int {
	c.stopAccepting()
	return c.host.Abort(cause)
}

func (c *Connector) stopAccepting() {
	c.stopping.Do(func() {
		c.host.Announce()
		close(c.stop)
		for _, a := range c.acceptors {
			a.interrupt()
		}
		c.accepting.Wait()
		c.acceptors[0].takeBacklog()
		c.release()
		for _, a := range c.acceptors {
			_ = a.file.Close()
		}
	})
}

// accepted hands a new socket to a SelectSet. It may return the first turn.
func (c *Connector) accepted(fd socket.FD, peer socket.Addr, how engine.Handover) engine.Job {
	return c.host.Accept(c.reactor.place(peer), fd, peer, how)
}
