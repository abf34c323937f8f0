package reactor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/socket"
)

// receiveBuffer is what a UDP socket asks for, to ride out a burst while the process is
// busy. The usual default holds fewer than 200 datagrams.
const receiveBuffer = 4 << 20

// PacketConfig describes one PacketConnector. The zero value is what ListenPacket and
// AdoptPacket use.
type PacketConfig struct {
	// Executor, if set, runs this connector's handlers, so that its work cannot starve
	// the others'. Datagrams that it refuses are dropped. The Reactor does not stop it.
	Executor Executor
	// Control sets socket options before the socket is bound, as in [net.ListenConfig].
	Control func(network, address string, c syscall.RawConn) error
}

// PacketConnector is one UDP socket. Any goroutine may call any method.
type PacketConnector struct {
	reactor *Reactor
	addr    net.Addr
	server  packetServer
}

// packetServer is what [datagram.NewServer] returns, and is documented there.
type packetServer interface {
	drainer
	Watch()
	Serve(conn net.PacketConn, adopted bool, p datagram.Protocol) error
	Dial(conn *net.UDPConn, p datagram.Protocol) (s *datagram.Session, opened <-chan error, err error)
	Send(data []byte, to netip.AddrPort) error
	Stats() datagram.Stats
}

// PacketStats counts one PacketConnector's datagrams.
type PacketStats struct {
	Addr net.Addr
	datagram.Stats
}

// ListenPacket serves p on a "udp", "udp4" or "udp6" address, written as for
// [net.ListenPacket]. It is serving when it returns. It asks for a receive buffer of
// 4 MiB, which the system may cut: Linux, to net.core.rmem_max.
func (r *Reactor) ListenPacket(network, addr string, p datagram.Protocol) (*PacketConnector, error) {
	return r.ListenPacketWith(network, addr, p, PacketConfig{})
}

// ListenPacketWith is ListenPacket with settings for the PacketConnector.
func (r *Reactor) ListenPacketWith(network, addr string, p datagram.Protocol, cfg PacketConfig) (*PacketConnector, error) {
	if err := checkPacket(network); err != nil {
		return nil, err
	}
	listener := net.ListenConfig{Control: func(network, address string, raw syscall.RawConn) error {
		if err := socket.GrowPacketBuffers(raw, receiveBuffer); err != nil || cfg.Control == nil {
			return err
		}
		return cfg.Control(network, address, raw)
	}}
	conn, err := listener.ListenPacket(context.Background(), network, addr)
	if err != nil {
		return nil, socket.Named(err)
	}
	c, err := r.servePackets(conn, p, cfg.Executor, false)
	if err != nil {
		_ = conn.Close()
	}
	return c, err
}

func checkPacket(network string) error {
	if network != "udp" && network != "udp4" && network != "udp6" {
		return fmt.Errorf("reactor: want udp, udp4 or udp6: %w", net.UnknownNetworkError(network))
	}
	return nil
}

// AdoptPacket serves p on a socket that is already open, such as one inherited
// from systemd or joined to a multicast group. Once it has succeeded, the
// PacketConnector closes conn at shutdown, and nobody else in the process may read it,
// close it or set its read deadline.
//
// On Linux a [*net.UDPConn] is read and written in batches, but UDP_GRO is left alone, since another process
// may share the socket. Any other conn is served through its own methods.
// Its addresses must be of the type [*net.UDPAddr].
func (r *Reactor) AdoptPacket(conn net.PacketConn, p datagram.Protocol) (*PacketConnector, error) {
	return r.AdoptPacketWith(conn, p, PacketConfig{})
}

// AdoptPacketWith is AdoptPacket with settings for the PacketConnector.
func (r *Reactor) AdoptPacketWith(conn net.PacketConn, p datagram.Protocol, cfg PacketConfig) (*PacketConnector, error) {
	if cfg.Control != nil {
		return nil, errors.New("reactor: PacketConfig.Control is for ListenPacket: an adopted socket is bound already")
	}
	return r.servePackets(conn, p, cfg.Executor, true)
}

func (r *Reactor) servePackets(conn net.PacketConn, p datagram.Protocol, executor Executor, adopted bool) (*PacketConnector, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.intake.Err() != nil {
		return nil, errStopped
	}
	// In turn whatever the Balance, so that sockets that share a port get a shard each.
	set := len(r.services) % len(r.engine.Sets)
	server := datagram.NewServer(&r.engine, set, r.workers.executor(executor))
	if err := server.Serve(conn, adopted, p); err != nil {
		return nil, err
	}
	c := &PacketConnector{reactor: r, addr: conn.LocalAddr(), server: server}
	r.services = append(r.services, c)
	return c, nil
}

// Addr returns the address that it listens on, with the real port.
func (c *PacketConnector) Addr() net.Addr { return c.addr }

// Stats counts the PacketConnector's datagrams.
func (c *PacketConnector) Stats() datagram.Stats { return c.server.Stats() }

// Send is [datagram.Peer.Send] to any address. On a wildcard socket, the kernel
// chooses the address that the datagram leaves from.
func (c *PacketConnector) Send(data []byte, to netip.AddrPort) error { return c.server.Send(data, to) }

// Shutdown handles the datagrams that have arrived, read or not, sends their replies,
// and closes the Sessions and the socket. If ctx ends first, it closes the socket at once, drops what
// waits, and returns an error that says how many senders that cut off.
func (c *PacketConnector) Shutdown(ctx context.Context) error {
	return c.reactor.shutdownService(ctx, c)
}

func (c *PacketConnector) stopIntake() drainer { return c.server }
