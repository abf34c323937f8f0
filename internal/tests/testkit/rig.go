package testkit

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/reactor"
)

// KernelHolds is more than the kernel buffers in one direction of a Rig's
// connection. The sockets' buffers are fixed, so that a peer which does not read
// stalls a writer at the same point on every machine.
const KernelHolds = 1 << 20

func fixBuffers(_, _ string, c syscall.RawConn) (err error) {
	if failed := c.Control(func(fd uintptr) {
		if err = socket.SetOption(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, KernelHolds/8); err == nil {
			err = socket.SetOption(fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, KernelHolds/8)
		}
	}); failed != nil {
		return failed
	}
	return err
}

// Rig is a Reactor that serves one Protocol in the way that a Case says.
type Rig struct {
	Case
	Reactor   *reactor.Reactor
	Connector *reactor.Connector // nil if the case is dialed
	Addr      net.Addr           // of whichever side listens
	Log       *Log
	// PeerTLS is what Peer uses in a TLS case. A test may replace it.
	PeerTLS *tls.Config

	t        testing.TB
	protocol endpoint.Protocol
	listener net.Listener
	memory   *memnet.Listener
	dials    sync.WaitGroup
	dialErrs chan error
}

// Start runs a Reactor until the test ends. The case sets cfg.Dispatch and cfg.Portable, and p.TLS
// unless p has one.
func (k Case) Start(t testing.TB, cfg reactor.Config, p endpoint.Protocol) *Rig {
	t.Helper()
	r := &Rig{Case: k, Log: new(Log), t: t, dialErrs: make(chan error, 64)}
	if k.Transport == TLS {
		cert := NewCertificate(t)
		ours, theirs := cert.Server(), cert.Client()
		if k.Dialed {
			ours, theirs = theirs, ours
		}
		r.PeerTLS = theirs
		if p.TLS == nil {
			p.TLS = ours
		}
	}
	r.protocol = p
	cfg.Dispatch, cfg.Portable = k.Dispatch, k.Portable
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(r.Log, nil))
	}
	var err error
	r.Reactor, err = reactor.New(cfg)
	require.NoError(t, err)
	t.Cleanup(r.stop)

	if k.Memory {
		r.memory = memnet.Listen()
		r.Connector, err = r.Reactor.Adopt(r.memory, p)
		require.NoError(t, err)
		r.Addr = r.Connector.Addr()
		return r
	}
	network, addr := "tcp", "127.0.0.1:0"
	if k.Transport == Unix {
		network, addr = "unix", SocketPath(t)
		if runtime.GOOS == "linux" {
			addr = "@" + addr // An abstract name refuses connections after a shutdown, as a port does.
		}
	}
	if k.Dialed {
		config := net.ListenConfig{Control: fixBuffers}
		config.SetMultipathTCP(false)
		r.listener, err = config.Listen(context.Background(), network, addr)
		require.NoError(t, err)
		r.Addr = r.listener.Addr()
	} else {
		r.Connector, err = r.Reactor.ListenWith(network, addr, p, reactor.ConnectorConfig{Control: fixBuffers})
		require.NoError(t, err)
		r.Addr = r.Connector.Addr()
	}
	return r
}

// SocketPath returns a path for a Unix socket. One made of the test's name could be too long.
func SocketPath(t testing.TB) string { return filepath.Join(TempDir(t), "s") }

// TempDir is t.TempDir with a short name. It does not fail the test under Wine, where
// os.RemoveAll cannot remove a file.
func TempDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "wharf")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// stop fails the test if a callback is still blocked, or a connection was lost track of.
func (r *Rig) stop() {
	if r.listener != nil {
		_ = r.listener.Close()
	}
	_ = r.Reactor.Close()
	if err := r.Shutdown(); err != nil {
		r.t.Errorf("the reactor did not finish after Close: %v: %+v", err, r.Reactor.Conns())
	}
	r.dials.Wait()
}

// Shutdown drains the Reactor, for at most Patience.
func (r *Rig) Shutdown() error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return r.Reactor.Shutdown(ctx)
}

// Socket makes a connection and returns its far end, with no TLS handshake made.
// In a dialed case, Dial goes on in the background.
func (r *Rig) Socket() *Peer {
	r.t.Helper()
	if r.Memory {
		conn, err := r.memory.Dial(context.Background())
		require.NoError(r.t, err)
		return NewPeer(r.t, conn)
	}
	dialer := &net.Dialer{Control: fixBuffers, Timeout: Patience}
	if !r.Dialed {
		conn, err := dialer.Dial(r.Addr.Network(), r.Addr.String())
		require.NoError(r.t, err)
		return NewPeer(r.t, conn)
	}
	r.dials.Go(func() {
		if _, err := r.Reactor.DialWith(context.Background(), dialer, r.Addr.Network(), r.Addr.String(), r.protocol); err != nil {
			select {
			case r.dialErrs <- err:
			default:
			}
		}
	})
	require.NoError(r.t, r.listener.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(Patience)))
	conn, err := r.listener.Accept()
	require.NoError(r.t, err)
	return NewPeer(r.t, conn)
}

// Peer is Socket, and then the handshake in a TLS case.
func (r *Rig) Peer() *Peer {
	r.t.Helper()
	p := r.Socket()
	if r.Transport == TLS {
		require.NoError(r.t, p.Handshake(r.PeerTLS, r.Dialed))
	}
	return p
}

// DialError waits for one of Socket's dials to fail, and returns why.
func (r *Rig) DialError() error {
	r.t.Helper()
	return Receive(r.t, r.dialErrs, "Dial to fail")
}

// Log keeps what is written to it. Any goroutine may use it.
type Log struct {
	mu   sync.Mutex
	text []byte
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	return len(p), nil
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}
