package socket

import (
	"net"
	"net/netip"
)

// Addr is an IP address and port in 24 bytes with no pointer. Each connection
// keeps its peer's, because getpeername fails after a reset. The zero Addr
// stands for an address of any other family.
type Addr struct {
	IP    [16]byte // IPv4 in its mapped form
	zone  uint32
	port  uint16
	valid bool
}

// AddrPort returns the address with IPv4 unmapped and the zone named.
func (a Addr) AddrPort() netip.AddrPort {
	if !a.valid {
		return netip.AddrPort{}
	}
	ip := netip.AddrFrom16(a.IP).Unmap()
	if a.zone != 0 {
		ip = ip.WithZone(zones.name(a.zone))
	}
	return netip.AddrPortFrom(ip, a.port)
}

// AddrFrom is the reverse of [Addr.AddrPort].
func AddrFrom(from netip.AddrPort) (Addr, error) {
	if !from.IsValid() {
		return Addr{}, &net.AddrError{Err: "missing address"}
	}
	a := Addr{IP: from.Addr().As16(), port: from.Port(), valid: true}
	if zone := from.Addr().Zone(); zone != "" {
		index, err := zones.index(zone)
		if err != nil {
			return Addr{}, err
		}
		a.zone = index
	}
	return a, nil
}

// Is4 reports whether a is an IPv4 address.
func (a Addr) Is4() bool { return [12]byte(a.IP[:]) == [12]byte{10: 0xff, 11: 0xff} }

// Port returns the port.
func (a Addr) Port() uint16 { return a.port }
