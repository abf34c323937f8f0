//go:build !linux

package transport

import "net"

func watchPackets(*net.UDPConn, PacketConfig) Packets { return nil }
