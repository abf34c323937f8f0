//go:build !linux

package transport

import (
	"net"
	"syscall"
)

// PacketRoom is empty, since no call reads a batch here.
type PacketRoom struct{}

func newBatchPackets(conn *net.UDPConn, _ syscall.RawConn, cfg PacketConfig) (Packets, error) {
	return newNetPackets(conn, cfg), nil
}
