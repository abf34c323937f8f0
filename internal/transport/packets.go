package transport

import (
	"cmp"
	"fmt"
	"net"
	"time"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/socket"
)

const (
	// readRetry follows a read that failed and may have left datagrams behind.
	readRetry = 10 * time.Millisecond
	// sendTimeout is how long a batch waits for room in the send buffer.
	sendTimeout = time.Second
)

// Packets is a UDP socket. As for streams there are two back ends: a Linux socket that epoll
// watches, and any net.PacketConn. Any goroutine but a loop may call its methods.
type Packets interface {
	// Start gives the Receiver each datagram from now on. If it fails, the net.PacketConn stays open.
	Start() error
	// Drain gives it those that have arrived, and ends the reading.
	Drain()
	// Abort ends the reading, and any wait for room.
	Abort()
	// Close follows Drain or Abort, and the last Send.
	Close()

	// NewWriter returns a writer for one goroutine at a time.
	NewWriter() PacketWriter
	// Batches reports whether a datagram costs less in a batch, and is one that the socket
	// is not expected to refuse.
	Batches(size int, to socket.Addr) bool
	// Dropped returns how many datagrams the kernel has dropped, or 0 if it does not say.
	Dropped() uint32
}

// A PacketWriter sends datagrams.
type PacketWriter interface {
	// Send sends at most socket.SendBatch datagrams in order, and sets Err in those that fail.
	Send([]socket.Datagram)
}

// A Receiver hears from one goroutine at a time, which may be a loop, so it must not block.
type Receiver interface {
	// Received must copy what it keeps. last says that Drain has read these.
	Received(batch []socket.Datagram, last bool)
	ReadFailed(error)
}

// PacketConfig is what either back end needs.
type PacketConfig struct {
	Set      *selector.SelectSet
	Room     *PacketRoom // the Set's
	Streams  *Streams
	Receiver Receiver
	MaxSize  int // a larger datagram is cut short
	// Adopted says that conn is the user's, who may go on setting options until Close.
	Adopted bool
}

// TakePackets is [Take] for a UDP socket.
func TakePackets(conn net.PacketConn, cfg PacketConfig) (Packets, error) {
	local, ok := conn.LocalAddr().(*net.UDPAddr)
	if !ok {
		return nil, fmt.Errorf("a %T is not a UDP socket: its address is a %T", conn, conn.LocalAddr())
	}
	udp, bare := conn.(*net.UDPConn)
	if !bare {
		return newNetPackets(conn, cfg), nil
	}
	ipv6, wildcard := len(local.IP) == net.IPv6len, local.IP.IsUnspecified()
	if wildcard {
		raw, err := udp.SyscallConn()
		if err != nil {
			return nil, err
		}
		if closed := raw.Control(func(fd uintptr) { err = socket.ReportDestinations(fd, ipv6) }); closed != nil || err != nil {
			return nil, cmp.Or(closed, err)
		}
	}
	if watched := watchPackets(udp, cfg); watched != nil {
		return watched, nil
	}
	p := newNetPackets(conn, cfg)
	p.udp, p.ipv6, p.wildcard, p.connected = udp, ipv6, wildcard, udp.RemoteAddr() != nil
	return p, nil
}
