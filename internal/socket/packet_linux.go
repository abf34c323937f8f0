package socket

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/fault"
)

// MaxPayload is the most that a UDP datagram carries, which it does over IPv6.
const MaxPayload = 65527

// PacketBatch is how many datagrams one call moves.
const PacketBatch = 32

// Path is a datagram's two ends. A zero Local leaves the choice to the kernel, and
// its port is never set.
type Path struct{ Remote, Local Addr }

// toKernel fills raw, and returns its length. IPv4 has its own form, which an IPv6
// socket takes too, unless that is IPv6-only.
func (a Addr) toKernel(raw *unix.RawSockaddrAny) uint32 {
	v4, v6 := (*unix.RawSockaddrInet4)(unsafe.Pointer(raw)), (*unix.RawSockaddrInet6)(unsafe.Pointer(raw))
	var port uint16
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&port))[:], a.port)
	if a.Is4() {
		*v4 = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: [4]byte(a.IP[12:])}
		return unix.SizeofSockaddrInet4
	}
	*v6 = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: a.IP, Scope_id: a.zone}
	return unix.SizeofSockaddrInet6
}

// ReportDestinations makes each datagram say which local address it was sent to.
func (fd FD) ReportDestinations() error {
	// On a dual-stack socket too: only IP_PKTINFO says how to answer a broadcast.
	err := unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	if err == nil && !fd.LocalAddr().Is4() {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return os.NewSyscallError("setsockopt", err)
}

// GrowReceiveBuffer asks for size bytes, of which net.core.rmem_max may allow fewer.
func (fd FD) GrowReceiveBuffer(size int) error {
	if limit, _ := fd.ReceiveQueue(); limit >= size {
		return nil
	}
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, size))
}

// ReceiveQueue returns how much memory waiting datagrams may take, and how many the
// kernel has dropped, or 0 if it does not say.
func (fd FD) ReceiveQueue() (limit int, drops uint32) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	limit, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF)
	return limit, info[unix.SK_MEMINFO_DROPS]
}

// AwaitRoom blocks its thread until the socket is writable, for at most limit.
func (fd FD) AwaitRoom(limit time.Duration) {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(limit.Milliseconds())) // The next send tells.
}

// message is struct mmsghdr.
type message struct {
	unix.Msghdr
	size uint32
}

// control is room for both kinds of PKTINFO, and for what other options may add.
type control [24]uint64

// batch is the argument of recvmmsg or sendmmsg, with all that it points to.
type batch struct {
	messages [PacketBatch]message
	pieces   [PacketBatch]unix.Iovec
	names    [PacketBatch]unix.RawSockaddrAny
	controls [PacketBatch]control
}

// point makes message i carry p.
func (b *batch) point(i int, p []byte) *message {
	b.pieces[i].Base = unsafe.SliceData(p)
	b.pieces[i].SetLen(len(p))
	m := &b.messages[i]
	m.Iov, m.Iovlen = &b.pieces[i], 1
	m.Name, m.Control = (*byte)(unsafe.Pointer(&b.names[i])), (*byte)(unsafe.Pointer(&b.controls[i]))
	return m
}

// move makes the call on messages[from:to]. An error is the first message's.
func (b *batch) move(call fault.Call, trap uintptr, fd FD, from, to, flags int) (int, syscall.Errno) {
	for {
		var r uintptr
		n, err := fault.Inject(call, to-from)
		if err == 0 {
			r, _, err = unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b.messages[from])), uintptr(n), uintptr(flags), 0, 0)
		}
		if err != unix.EINTR {
			return count(r, err), err
		}
	}
}

// Inbox receives datagrams in batches.
type Inbox struct {
	batch
	slots [PacketBatch][]byte
	used  int // messages whose lengths the kernel has overwritten
}

// NewInbox returns an Inbox for datagrams of up to size bytes. Only the pages that
// datagrams reach become resident.
func NewInbox(size int) *Inbox {
	// Slots a multiple of the page size apart would share the same few cache sets.
	stride := (size+511)&^511 + 64
	in, space := &Inbox{used: PacketBatch}, make([]byte, PacketBatch*stride)
	for i := range in.slots {
		in.slots[i] = space[i*stride:][:size]
		in.point(i, in.slots[i])
	}
	return in
}

// Receive replaces the last batch, and returns how many datagrams the new one holds.
func (in *Inbox) Receive(fd FD) (n int, err syscall.Errno) {
	for i := range in.used {
		in.messages[i].Namelen = unix.SizeofSockaddrAny
		in.messages[i].SetControllen(int(unsafe.Sizeof(control{})))
	}
	in.used, err = in.move(fault.Recv, unix.SYS_RECVMMSG, fd, 0, PacketBatch, unix.MSG_TRUNC|unix.MSG_DONTWAIT)
	return in.used, err
}

// Datagram returns one of the batch. It was cut short if size is more than len(data).
func (in *Inbox) Datagram(i int) (data []byte, size int, path Path) {
	m := &in.messages[i]
	path.Remote = fromKernel(&in.names[i])
	if m.Controllen > 0 {
		path.Local = destination(unsafe.Slice(m.Control, m.Controllen))
	}
	return in.slots[i][:min(int(m.size), len(in.slots[i]))], int(m.size), path
}

// destination finds the address that a reply must leave from.
func destination(controls []byte) (local Addr) {
	for len(controls) >= unix.CmsgLen(0) {
		header := (*unix.Cmsghdr)(unsafe.Pointer(&controls[0]))
		body := controls[unix.CmsgLen(0):min(int(header.Len), len(controls))]
		switch {
		case header.Level == unix.IPPROTO_IP && header.Type == unix.IP_PKTINFO && len(body) >= unix.SizeofInet4Pktinfo:
			info := (*unix.Inet4Pktinfo)(unsafe.Pointer(&body[0]))
			ip := netip.AddrFrom4(info.Spec_dst)
			// It is unset on a datagram that was queued before the option was.
			if to := netip.AddrFrom4(info.Addr); ip.IsUnspecified() && (to.IsGlobalUnicast() || to.IsLoopback()) {
				ip = to
			}
			return Addr{IP: ip.As16(), valid: !ip.IsUnspecified()}
		case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO && len(body) >= unix.SizeofInet6Pktinfo:
			info := (*unix.Inet6Pktinfo)(unsafe.Pointer(&body[0]))
			ip := netip.AddrFrom16(info.Addr)
			if local = (Addr{IP: info.Addr, valid: !ip.IsMulticast()}); ip.IsLinkLocalUnicast() {
				local.zone = info.Ifindex
			}
		}
		controls = controls[min(unix.CmsgSpace(len(body)), len(controls)):]
	}
	return local
}

// Outbox sends datagrams in batches. Its zero value is ready.
type Outbox struct {
	batch
	head, tail int
}

// Len returns how many datagrams wait.
func (out *Outbox) Len() int { return out.tail - out.head }

// Add puts p, without copying it, in a batch that is neither full nor partly sent.
func (out *Outbox) Add(p []byte, path Path) {
	m := out.point(out.tail, p)
	m.Namelen = path.Remote.toKernel(&out.names[out.tail])
	out.tail++
	if !path.Local.valid {
		m.Controllen = 0
		return
	}
	header := (*unix.Cmsghdr)(unsafe.Pointer(m.Control))
	body, size := unsafe.Add(unsafe.Pointer(header), unix.CmsgLen(0)), unix.SizeofInet6Pktinfo
	if path.Local.Is4() {
		header.Level, header.Type, size = unix.IPPROTO_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo
		*(*unix.Inet4Pktinfo)(body) = unix.Inet4Pktinfo{Spec_dst: [4]byte(path.Local.IP[12:])}
	} else {
		header.Level, header.Type = unix.IPPROTO_IPV6, unix.IPV6_PKTINFO
		*(*unix.Inet6Pktinfo)(body) = unix.Inet6Pktinfo{Addr: path.Local.IP, Ifindex: path.Local.zone}
	}
	header.SetLen(unix.CmsgLen(size))
	m.SetControllen(unix.CmsgSpace(size))
}

// Send sends datagrams from the front of an Outbox that is not empty, and returns
// how many. An error is the first one's, which stays.
func (out *Outbox) Send(fd FD) (int, syscall.Errno) {
	n, err := out.move(fault.Send, unix.SYS_SENDMMSG, fd, out.head, out.tail, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	out.discard(n)
	return n, err
}

// Skip removes the first datagram, and returns whom it was for and its size.
func (out *Outbox) Skip() (to Addr, size int) {
	to, size = fromKernel(&out.names[out.head]), int(out.pieces[out.head].Len)
	out.discard(1)
	return to, size
}

func (out *Outbox) discard(n int) {
	clear(out.pieces[out.head : out.head+n])
	if out.head += n; out.head == out.tail {
		out.head, out.tail = 0, 0
	}
}
