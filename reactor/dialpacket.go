package reactor

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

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

func (r *Reactor) servePeer(conn *net.UDPConn, p datagram.Protocol) (*datagram.Session, <-chan error, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	if err := socket.GrowPacketBuffers(raw, receiveBuffer); err != nil {
		return nil, nil, err
	}
	server := datagram.NewServer(&r.engine, r.place(socket.Addr{}), r.workers.executorForDialed())
	d := r.dialed
	d.gate.RLock()
	defer d.gate.RUnlock()
	if d.sealed {
		return nil, nil, errStopped
	}
	session, opened, err := server.Dial(conn, p)
	if err != nil {
		return nil, nil, err
	}
	r.engine.Descriptors.Take()
	d.add(server)
	d.unfinished.Go(func() {
		<-server.Done()
		d.remove(server)
		r.engine.Descriptors.Return()
	})
	return session, opened, nil
}

// dialedSet takes the dialed UDP sockets through a shutdown together with the dialed connections.
type dialedSet struct {
	connSet
	done       chan struct{}
	unfinished sync.WaitGroup // the sockets

	gate   sync.RWMutex // held for reading while a socket is added
	sealed bool

	mu      sync.Mutex
	sockets map[packetServer]struct{}
	past    datagram.Stats // of those that have closed
}

func newDialedSet(conns connSet) *dialedSet {
	return &dialedSet{connSet: conns, done: make(chan struct{}), sockets: map[packetServer]struct{}{}}
}

func (d *dialedSet) add(s packetServer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sockets[s] = struct{}{}
}

func (d *dialedSet) remove(s packetServer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.sockets, s)
	d.past.Add(s.Stats())
}

func (d *dialedSet) open() []packetServer {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.sockets))
}

func (d *dialedSet) packetStats() datagram.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	sum := d.past
	for s := range d.sockets {
		sum.Add(s.Stats())
	}
	return sum
}

// seal refuses new sockets, and returns those that there are.
func (d *dialedSet) seal() []packetServer {
	d.gate.Lock()
	defer d.gate.Unlock()
	if !d.sealed {
		d.sealed = true
		go func() {
			d.unfinished.Wait()
			<-d.connSet.Done()
			close(d.done)
		}()
	}
	return d.open()
}

// Announce may drain the sockets already, since a dialed one goes on reading until Release.
func (d *dialedSet) Announce() {
	d.connSet.Announce()
	for _, s := range d.open() {
		s.Drain()
	}
}

func (d *dialedSet) Drain() {
	d.Announce() // Some may have been dialed since.
	d.connSet.Drain()
}

func (d *dialedSet) Busy() bool {
	return d.connSet.Busy() || slices.ContainsFunc(d.open(), packetServer.Busy)
}

func (d *dialedSet) Release() {
	d.connSet.Release()
	for _, s := range d.seal() {
		s.Release()
	}
}

func (d *dialedSet) Done() <-chan struct{} { return d.done }

func (d *dialedSet) Abort(cause error) int {
	cut := d.connSet.Abort(cause)
	for _, s := range d.seal() {
		cut += s.Abort(cause)
	}
	return cut
}
