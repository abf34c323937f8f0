package endpoint

import (
	"net"
	"net/netip"
)

// LocalAddr returns this end's address. It stays valid after the connection closes.
func (c *Conn) LocalAddr() net.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.localAddr()
}

// RemoteAddr returns the peer's address, or the client's if a [Preamble] gave one.
// It stays valid after the connection closes.
func (c *Conn) RemoteAddr() net.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remoteAddr()
}

// RemoteAddrPort is RemoteAddr without an allocation. It is zero for a Unix socket.
func (c *Conn) RemoteAddrPort() netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remoteAddrPort()
}

func (c *Conn) localAddr() net.Addr {
	if c.x != nil && c.x.local != nil {
		return c.x.local
	}
	return c.site.local
}

func (c *Conn) remoteAddr() net.Addr {
	switch {
	case c.x != nil && c.x.remote != nil:
		return c.x.remote
	case c.site.unix:
		return &net.UnixAddr{Net: "unix", Name: "@"} // as package net shows an unnamed peer
	}
	return net.TCPAddrFromAddrPort(c.peer.AddrPort())
}

func (c *Conn) remoteAddrPort() netip.AddrPort {
	if c.x == nil || c.x.remote == nil {
		return c.peer.AddrPort()
	}
	tcp, _ := c.x.remote.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}
