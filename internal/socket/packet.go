package socket

import (
	"net/netip"
	"os"
	"syscall"
	"unsafe"
)

// MaxPayload is the most that a UDP datagram carries, which it does over IPv6.
const MaxPayload = 65527

// PacketBatch is how many messages one call moves. A message is a datagram, or a train: datagrams
// of one size on one path, which pass through the kernel as one. A train's last may be shorter.
const PacketBatch = 32

// SendBatch is how many datagrams one call sends, if they form trains.
const SendBatch = 128

// Path is a datagram's two ends. A zero Local leaves the choice to the kernel, and
// its port is never set.
type Path struct{ Remote, Local Addr }

// Datagram is one that has been received, or is to be sent.
type Datagram struct {
	Data []byte
	Path
	Err error // why it could not be sent
}

// GrowPacketBuffers asks for a receive buffer of size bytes, and takes less if the system
// allows no more. It also makes room to send the largest datagram, which the BSDs lack at first.
func GrowPacketBuffers(raw syscall.RawConn, size int) error {
	return raw.Control(func(fd uintptr) {
		grow := func(option, size int) {
			has, _ := Option(fd, syscall.SOL_SOCKET, option)
			for size > has && SetOption(fd, syscall.SOL_SOCKET, option, size) != nil {
				size /= 2
			}
		}
		grow(syscall.SO_RCVBUF, size)
		grow(syscall.SO_SNDBUF, 2*MaxPayload)
	})
}

// ReportDestinations makes each datagram say which local address it was sent to.
func ReportDestinations(fd uintptr, ipv6 bool) error {
	// An IPv6 socket may get IPv4 too. Where the system has no IPv4 option for such a
	// socket, it reports a mapped address.
	err := SetOption(fd, syscall.IPPROTO_IP, info4, 1)
	if ipv6 {
		err = SetOption(fd, syscall.IPPROTO_IPV6, askInfo6, 1)
	}
	return os.NewSyscallError("setsockopt", err)
}

// ControlSpace is aligned room for a datagram's control messages: both kinds of packet
// information, and what other options may add.
type ControlSpace [24]uint64

// Bytes returns all of the room.
func (c *ControlSpace) Bytes() []byte { return (*[unsafe.Sizeof(*c)]byte)(unsafe.Pointer(c))[:] }

// packetInfo6 is struct in6_pktinfo, which is the same on every system.
type packetInfo6 struct {
	ip   [16]byte
	link uint32
}

const info6Size = int(unsafe.Sizeof(packetInfo6{}))

// firstControl splits off the first control message, whose header must be whole.
func firstControl(controls []byte) (header *controlHeader, body, rest []byte) {
	header = (*controlHeader)(unsafe.Pointer(&controls[0]))
	body = controls[controlLen(0):max(controlLen(0), min(int(header.Len), len(controls)))]
	return header, body, controls[min(controlSpace(len(body)), len(controls)):]
}

// Destination finds, in a datagram's control messages, the address that a reply must leave from.
func Destination(controls []byte) (local Addr) {
	for len(controls) >= controlLen(0) {
		header, body, rest := firstControl(controls)
		switch {
		case header.Level == syscall.IPPROTO_IP && header.Type == info4 && len(body) >= info4Size:
			// Linux names the address to answer a broadcast from. It leaves that out of a
			// datagram that was queued before the option was set.
			if local = sourceFrom(netip.AddrFrom4([4]byte(body[info4Source:]))); !local.valid {
				local = sourceFrom(netip.AddrFrom4([4]byte(body[info4Destination:])))
			}
			return local
		case header.Level == syscall.IPPROTO_IPV6 && header.Type == info6 && len(body) >= info6Size:
			info := (*packetInfo6)(unsafe.Pointer(&body[0]))
			ip := netip.AddrFrom16(info.ip).Unmap()
			local = sourceFrom(ip)
			if ip.Is6() && ip.IsLinkLocalUnicast() {
				local.zone = info.link
			}
		}
		controls = rest
	}
	return local
}

// sourceFrom returns ip, or the zero Addr if no datagram can leave from it.
func sourceFrom(ip netip.Addr) Addr {
	if !ip.IsGlobalUnicast() && !ip.IsLoopback() && !ip.IsLinkLocalUnicast() {
		return Addr{}
	}
	return Addr{IP: ip.As16(), valid: true}
}

// Source returns the control message that makes a datagram leave from local, or none for the zero Addr.
func (c *ControlSpace) Source(local Addr, ipv6Socket bool) []byte {
	if !local.valid {
		return nil
	}
	header, body, size := (*controlHeader)(unsafe.Pointer(c)), c.Bytes()[controlLen(0):], info6Size
	if local.Is4() && (!ipv6Socket || info4OnIPv6) {
		header.Level, header.Type, size = syscall.IPPROTO_IP, info4, info4Size
		clear(body[:size])
		copy(body[info4Source:], local.IP[12:])
	} else {
		header.Level, header.Type = syscall.IPPROTO_IPV6, info6
		*(*packetInfo6)(unsafe.Pointer(&body[0])) = packetInfo6{local.IP, local.zone}
	}
	header.SetLen(controlLen(size))
	return c.Bytes()[:controlSpace(size)]
}
