package reactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/socket"
)

// maxRefusals is how many refused connections may linger over their busy reply.
const maxRefusals = 1024

// Connector is one listening socket, its acceptors, and the connections that came of it.
type Connector struct {
	reactor  *Reactor
	addr     net.Addr
	conns    *connSet
	acceptor acceptor
	release  func() // closes the listener, and removes its file if that is ours

	addressTimeout time.Duration // for the connections of a wrapped listener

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
		return nil, socket.Named(err)
	}
	c.release = func() {
		remove()
		_ = l.Close()
	}
	if err := c.start(l, cfg, false); err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

// Adopt serves p on a listener that is already open, such as one inherited from systemd or
// from the last process. Once it has succeeded, the Connector closes l at shutdown, which
// leaves another process that shares the socket undisturbed. For that, a Unix socket's file
// is left in place.
//
// A listener of any type but *net.TCPListener and *net.UnixListener, such as tls.NewListener's,
// is served through its own Accept, and its connections as [Reactor.AdoptConn] says.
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
	c.release = sync.OnceFunc(func() {
		if unix, ok := l.(*net.UnixListener); ok {
			unix.SetUnlinkOnClose(false)
		}
		_ = l.Close()
	})
	if err := c.start(l, cfg, true); err != nil {
		return nil, err
	}
	return c, nil
}

func (r *Reactor) newConnector(p endpoint.Protocol, cfg ConnectorConfig) (*Connector, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	conns := r.newConnSet(r.workers.executor(cfg.Executor))
	conns.Served.Limit = cfg.MaxConns
	conns.Refused.Limit = maxRefusals
	conns.MaxPerSource = cfg.MaxConnsPerSource
	conns.BusyReply = slices.Clone(cfg.BusyReply)
	conns.AllowDirect = cfg.AllowDirect
	return &Connector{reactor: r, conns: conns, addressTimeout: addressTimeout(p)}, conns.Configure(p, cfg.Preamble)
}

func (c *Connector) start(l net.Listener, cfg ConnectorConfig, adopted bool) error {
	c.addr = l.Addr()
	r := c.reactor
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.intake.Err() != nil {
		return errStopped
	}
	a, goroutines, err := c.newAcceptor(l, adopted)
	if err != nil {
		return fmt.Errorf("reactor: listening on %s: %w", c.addr, err)
	}
	c.acceptor = a
	for range cmp.Or(cfg.Acceptors, goroutines) {
		c.accepting.Go(func() { c.acceptAll(a) })
	}
	r.services = append(r.services, c)
	return nil
}

// Addr returns the address that it listens on, with the real port.
func (c *Connector) Addr() net.Addr { return c.addr }

// Stats counts the Connector's connections.
func (c *Connector) Stats() endpoint.Stats {
	return c.conns.addTo(make([]endpoint.Stats, len(c.reactor.engine.Sets)))
}

// Shutdown is [Reactor.Shutdown] for this Connector's connections alone, and for the other ends of their
// Pipes. Dialed connections stay open. The work that they have begun may still write to this
// Connector's connections, so it is waited for, but for at most 5 seconds.
func (c *Connector) Shutdown(ctx context.Context) error {
	losses := watchLosses(c.conns)
	return errors.Join(c.reactor.shutdownService(ctx, c), losses())
}

func (c *Connector) stopIntake() drainer {
	c.stopping.Do(func() {
		c.conns.Announce()
		c.acceptor.interrupt()
		c.accepting.Wait()
		c.acceptor.finish()
		c.release()
	})
	return c.conns
}
