//go:build !linux

package transport

import "net"

// PacketRoom is empty, since no loop reads datagrams here.
type PacketRoom struct{}

func watchPackets(*net.UDPConn, PacketConfig) Packets { return nil }
