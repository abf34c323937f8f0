package transport

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// sendTimeout is how long a batch waits for room in the send buffer.
	sendTimeout = time.Second
	// newsRetries is how often a datagram is sent again after news of another. Once is too few,
	// since other goroutines' datagrams may bring more news meanwhile.
	newsRetries = 16
)

// mayBeNews reports whether a send's error may be about an earlier datagram, as it can be on a
// connected socket, or with IP_RECVERR.
func mayBeNews(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH)
}

// Packets is a UDP socket. There are two back ends: a Linux socket, which moves a batch in each
// system call, and any net.PacketConn.
type Packets interface {
	// Read waits for a batch of datagrams, and gives it to the Receiver. One goroutine may call it.
	Read() error
	// ReadLast gives it those that have arrived. It follows a Read that the deadline has ended.
	ReadLast()
	SetReadDeadline(time.Time) error

	// NewWriter returns a writer for one goroutine at a time.
	NewWriter() PacketWriter
	// Batches reports whether a datagram costs less in a batch, and is one that the socket
	// is not expected to refuse.
	Batches(size int, to socket.Addr) bool
	// Dropped returns how many datagrams the kernel has dropped, or 0 if it does not say.
	Dropped() uint32

	// Abort ends any wait for room. Close must still follow.
	Abort()
	Close() error
}

// A PacketWriter sends datagrams.
type PacketWriter interface {
	// Send sends at most socket.SendBatch datagrams in order, and sets Err in those that fail.
	Send([]socket.Datagram)
}

// PacketConfig is what either back end needs.
type PacketConfig struct {
	// Receiver must copy what it keeps, and must not block. last says that ReadLast has read these.
	Receiver func(batch []socket.Datagram, last bool)
	Room     *PacketRoom
	// Portable serves even a Linux socket through its own methods.
	Portable bool
	// Adopted says that conn is the user's, who may share it with another process.
	Adopted bool
}

// TakePackets takes over conn, unless it fails.
func TakePackets(conn net.PacketConn, cfg PacketConfig) (Packets, error) {
	local, ok := conn.LocalAddr().(*net.UDPAddr)
	if !ok {
		return nil, fmt.Errorf("a %T is not a UDP socket: its address is a %T", conn, conn.LocalAddr())
	}
	_ = conn.SetDeadline(time.Time{}) // An adopted one may have come with a deadline.
	udp, bare := conn.(*net.UDPConn)
	if !bare {
		return newNetPackets(conn, cfg), nil
	}
	raw, err := udp.SyscallConn()
	if err == nil && local.IP.IsUnspecified() {
		err = socket.Control(raw, func(fd socket.FD) error { return socket.ReportDestinations(uintptr(fd), len(local.IP) == net.IPv6len) })
	}
	if err != nil {
		return nil, err
	}
	if cfg.Portable {
		return newNetPackets(conn, cfg), nil
	}
	return newBatchPackets(udp, raw, cfg)
}
