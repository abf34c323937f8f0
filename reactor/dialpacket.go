package reactor

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/socket"
)

// DialPacket opens a socket that exchanges datagrams with one "udp", "udp4" or "udp6" address, and
// serves p on it. It returns after Open, with its error; ctx bounds only that. Nothing is sent yet,
// so it succeeds whether or not a peer is there. Closing the Session closes the socket.
//
// As with [Reactor.Dial], the callbacks need no place under a pool's Max, and Shutdown closes the
// socket last. p may have neither Handler nor Open, to send only.
func (r *Reactor) DialPacket(ctx context.Context, network, addr string, p datagram.Protocol) (*datagram.Session, error) {
	return r.DialPacketWith(ctx, new(net.Dialer), network, addr, p)
}

// DialPacketWith is DialPacket through d, which sets the local address, socket options and the like.
func (r *Reactor) DialPacketWith(ctx context.Context, d *net.Dialer, network, addr string, p datagram.Protocol) (*datagram.Session, error) {
	if err := checkPacket(network); err != nil {
		return nil, err
	}
	conn, err := d.DialContext(ctx, network, addr)
	if err != nil {
		return nil, socket.Named(err)
	}
	session, opened, err := r.servePeer(conn.(*net.UDPConn), p)
	if err != nil {
		_ = conn.Close()
	} else {
		select {
		case err = <-opened:
		case <-ctx.Done():
			err = ctx.Err()
			_ = session.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reactor: dial %s %s: %w", network, addr, err)
	}
	return session, nil
}

func (r *Reactor) servePeer(conn *net.UDPConn, p datagram.Protocol) (session *datagram.Session, opened <-chan error, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	if err := socket.GrowPacketBuffers(raw, receiveBuffer); err != nil {
		return nil, nil, err
	}
	server := datagram.NewServer(&r.engine, r.place(socket.Addr{}), r.workers.executorForDialed())
	err = r.dialed.UnlessSealed(func() error {
		session, opened, err = server.Dial(conn, p)
		if err == nil {
			r.keepDialed(server)
		}
		return err
	})
	return session, opened, err
}

// keepDialed makes a socket a member of the dialed set, until it has closed.
func (r *Reactor) keepDialed(s packetServer) {
	r.engine.Descriptors.Take()
	r.dialed.Join()
	r.mu.Lock()
	r.sockets[s] = struct{}{}
	r.mu.Unlock()
	go func() {
		<-s.Done()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.sockets, s)
		r.past.dialedPackets.Add(s.Stats())
		r.engine.Descriptors.Return()
		r.dialed.Leave()
	}()
}

func (r *Reactor) dialedSockets() []packetServer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.sockets))
}
