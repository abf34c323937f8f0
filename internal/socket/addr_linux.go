package socket

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func fromKernel(raw *unix.RawSockaddrAny) Addr {
	v4, v6 := (*unix.RawSockaddrInet4)(unsafe.Pointer(raw)), (*unix.RawSockaddrInet6)(unsafe.Pointer(raw))
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&v4.Port))[:])
	switch raw.Addr.Family {
	case unix.AF_INET:
		return Addr{IP: netip.AddrFrom4(v4.Addr).As16(), port: port, valid: true}
	case unix.AF_INET6:
		return Addr{IP: v6.Addr, zone: v6.Scope_id, port: port, valid: true}
	}
	return Addr{}
}

// LocalAddr returns the address that the socket is bound to.
func (fd FD) LocalAddr() Addr {
	var raw unix.RawSockaddrAny
	size := uint32(unix.SizeofSockaddrAny)
	// A failure leaves raw without a family.
	_, _, _ = syscall.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)))
	return fromKernel(&raw)
}

// PeerName returns the name of a Unix socket's peer, or "" if it has none.
func (fd FD) PeerName() string {
	peer, _ := unix.Getpeername(int(fd))
	if named, ok := peer.(*unix.SockaddrUnix); ok && named.Name != "@" {
		return named.Name
	}
	return ""
}
