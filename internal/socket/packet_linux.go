package socket

import (
	"cmp"
	"encoding/binary"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/fault"
)

const (
	// maxTrainLength is UDP_MAX_SEGMENTS in the kernels where it is least.
	maxTrainLength = 64
	// maxTrainSize is what one IPv4 packet carries behind the longest header.
	maxTrainSize = 65535 - 60 - 8
	// slotSize holds any message.
	slotSize = 64 << 10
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

// SendsTrains reports whether the kernel knows UDP_SEGMENT, and the user has left it alone.
// An older kernel would ignore the control message, and send a train as one datagram.
func (fd FD) SendsTrains() bool {
	size, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT)
	return err == nil && size == 0
}

// AcceptTrains lets the kernel deliver trains whole, if it can.
func (fd FD) AcceptTrains() { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_GRO, 1) }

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
	pieces   [SendBatch]unix.Iovec
	names    [PacketBatch]unix.RawSockaddrAny
	controls [PacketBatch]ControlSpace
}

// point makes message i carry the datagrams, in the pieces from firstPiece on.
func (b *batch) point(i, firstPiece int, datagrams []Datagram) *message {
	for j := range datagrams {
		piece := &b.pieces[firstPiece+j]
		piece.Base = unsafe.SliceData(datagrams[j].Data)
		piece.SetLen(len(datagrams[j].Data))
	}
	m := &b.messages[i]
	m.Iov = &b.pieces[firstPiece]
	m.SetIovlen(len(datagrams))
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
	datagrams []Datagram
	used      int // messages whose lengths the kernel has overwritten
}

// NewInbox returns an Inbox. Only the pages that datagrams reach become resident.
func NewInbox() *Inbox {
	// Slots a multiple of the page size apart would share the same few cache sets.
	const stride = slotSize + 64
	in := &Inbox{used: PacketBatch}
	space := make([]byte, PacketBatch*stride)
	for i := range in.slots {
		in.slots[i] = space[i*stride:][:slotSize]
		in.point(i, i, []Datagram{{Data: in.slots[i]}})
	}
	return in
}

// Receive returns a batch, which is valid until the next call, and how many messages it came in.
func (in *Inbox) Receive(fd FD) (received []Datagram, messages int, err syscall.Errno) {
	for i := range in.used {
		in.messages[i].Namelen = unix.SizeofSockaddrAny
		in.messages[i].SetControllen(len(in.controls[i].Bytes()))
	}
	in.used, err = in.move(fault.Recv, unix.SYS_RECVMMSG, fd, PacketBatch, unix.MSG_DONTWAIT)
	in.datagrams = in.datagrams[:0]
	for i := range in.used {
		data := in.slots[i][:in.messages[i].size]
		controls := in.controls[i].Bytes()[:in.messages[i].Controllen]
		path := Path{Remote: fromKernel(&in.names[i]), Local: Destination(controls)}
		segment := cmp.Or(segmentSize(controls), len(data))
		for more := true; more; more = len(data) > 0 {
			size := min(segment, len(data))
			in.datagrams = append(in.datagrams, Datagram{Data: data[:size], Path: path})
			data = data[size:]
		}
	}
	return in.datagrams, in.used, err
}

// segmentSize finds the size of a train's datagrams in its control messages. It is 0 for a lone datagram.
func segmentSize(controls []byte) int {
	for len(controls) >= controlLen(0) {
		header, body, rest := firstControl(controls)
		if header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(body) >= 4 {
			return int(binary.NativeEndian.Uint32(body))
		}
		controls = rest
	}
	return 0
}

// appendSegmentSize adds the control message that has the kernel cut a train into datagrams of
// size bytes. It goes behind the first used bytes, and the new length is returned.
func (c *ControlSpace) appendSegmentSize(used, size int) int {
	room := c.Bytes()[used:]
	header := (*controlHeader)(unsafe.Pointer(&room[0]))
	header.Level, header.Type = unix.IPPROTO_UDP, unix.UDP_SEGMENT
	header.SetLen(controlLen(2))
	binary.NativeEndian.PutUint16(room[controlLen(0):], uint16(size))
	return used + controlSpace(2)
}

// TrainLength returns how many of the datagrams, from the front, can travel as one message.
func TrainLength(datagrams []Datagram) int {
	segment := len(datagrams[0].Data)
	n := 1
	for n < min(len(datagrams), maxTrainLength) && len(datagrams[n-1].Data) == segment {
		size := len(datagrams[n].Data)
		if size == 0 || size > segment || n*segment+size > maxTrainSize || datagrams[n].Path != datagrams[0].Path {
			break
		}
		n++
	}
	return n
}

// Outbox is the room for the arguments of one sendmmsg. Its zero value is ready.
type Outbox struct{ batch }

// Send sends some of at most SendBatch datagrams, from the front, and returns how many.
// An error is the first message's.
func (out *Outbox) Send(fd FD, datagrams []Datagram, inTrains bool) (sent int, err syscall.Errno) {
	var messages, taken int
	for ; messages < PacketBatch && taken < len(datagrams); messages++ {
		first := &datagrams[taken]
		length := 1
		if inTrains {
			length = TrainLength(datagrams[taken:])
		}
		m := out.point(messages, taken, datagrams[taken:][:length])
		m.Namelen = first.Remote.toKernel(&out.names[messages])
		controls := len(out.controls[messages].Source(first.Local, false))
		if length > 1 {
			controls = out.controls[messages].appendSegmentSize(controls, len(first.Data))
		}
		m.SetControllen(controls)
		taken += length
	}
	messages, err = out.move(fault.Send, unix.SYS_SENDMMSG, fd, messages, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	clear(out.pieces[:taken]) // They would keep the caller's memory alive.
	for i := range messages {
		sent += int(out.messages[i].Iovlen)
	}
	return sent, err
}
