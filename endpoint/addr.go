package endpoint

import (
	"net"
	"net/netip"
)

// LocalAddr returns this end's address. It stays valid after the connection closes.
func (c *Conn) LocalAddr() net.Addr { return c.settings().local }

// RemoteAddr returns the peer's address, or the client's if a [Preamble] gave one.
// It stays valid after the connection closes.
func (c *Conn) RemoteAddr() net.Addr {
	if remote := c.settings().remote; remote != nil {
		return remote
	}
	return net.TCPAddrFromAddrPort(c.peer.AddrPort())
}

// RemoteAddrPort is RemoteAddr without an allocation. It is zero unless that is a TCP or UDP address.
func (c *Conn) RemoteAddrPort() netip.AddrPort {
	remote := c.settings().remote
	if remote == nil {
		return c.peer.AddrPort()
	}
	ip, ok := remote.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip.AddrPort().Addr().Unmap(), ip.AddrPort().Port())
}
