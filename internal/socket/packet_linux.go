package socket

import (
	"encoding/binary"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/fault"
)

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

// MayFragment reports whether the socket sends a datagram that is larger than its route's MTU.
func (fd FD) MayFragment() bool {
	v4, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MTU_DISCOVER)
	v6, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER)
	whole, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG)
	return v4 < unix.IP_PMTUDISC_DO && v6 < unix.IPV6_PMTUDISC_DO && whole == 0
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

// batch is the argument of recvmmsg or sendmmsg, with all that it points to.
type batch struct {
	messages [PacketBatch]message
	pieces   [PacketBatch]unix.Iovec
	names    [PacketBatch]unix.RawSockaddrAny
	controls [PacketBatch]ControlSpace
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

// move makes the call on the first size messages. An error is the first message's.
func (b *batch) move(call fault.Call, trap uintptr, fd FD, size, flags int) (int, syscall.Errno) {
	for {
		var r uintptr
		n, err := fault.Inject(call, size)
		if err == 0 {
			r, _, err = unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b.messages[0])), uintptr(n), uintptr(flags), 0, 0)
		}
		if err != unix.EINTR {
			return count(r, err), err
		}
	}
}

// Inbox receives datagrams in batches.
type Inbox struct {
	batch
	slots     [PacketBatch][]byte
	datagrams [PacketBatch]Datagram
	used      int // messages whose lengths the kernel has overwritten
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

// Receive returns a batch, which is valid until the next call.
func (in *Inbox) Receive(fd FD) (received []Datagram, err syscall.Errno) {
	for i := range in.used {
		in.messages[i].Namelen = unix.SizeofSockaddrAny
		in.messages[i].SetControllen(len(in.controls[i].Bytes()))
	}
	in.used, err = in.move(fault.Recv, unix.SYS_RECVMMSG, fd, PacketBatch, unix.MSG_TRUNC|unix.MSG_DONTWAIT)
	for i := range in.used {
		m, d := &in.messages[i], &in.datagrams[i]
		d.Data, d.Size = in.slots[i][:min(int(m.size), len(in.slots[i]))], int(m.size)
		d.Path = Path{Remote: fromKernel(&in.names[i]), Local: Destination(in.controls[i].Bytes()[:m.Controllen])}
	}
	return in.datagrams[:in.used], err
}

// Outbox is the room for the arguments of one sendmmsg. Its zero value is ready.
type Outbox struct{ batch }

// Send sends some of at most PacketBatch datagrams, from the front, and returns how many.
// An error is the first one's.
func (out *Outbox) Send(fd FD, datagrams []Datagram) (int, syscall.Errno) {
	for i := range datagrams {
		d := &datagrams[i]
		m := out.point(i, d.Data)
		m.Namelen = d.Remote.toKernel(&out.names[i])
		m.SetControllen(len(out.controls[i].Source(d.Local, false)))
	}
	defer clear(out.pieces[:len(datagrams)]) // They would keep the caller's memory alive.
	return out.move(fault.Send, unix.SYS_SENDMMSG, fd, len(datagrams), unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}
