package transport

import (
	"cmp"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// readsInARow is how many batches are read before the workers get a chance to run.
	readsInARow = 4
	// kernelCost is less than what a datagram takes of the receive buffer, besides its bytes.
	kernelCost = 256
	// sendPoll is how often a wait for room looks for an abort.
	sendPoll = 10 * time.Millisecond
	// maxBatched is the largest datagram that is worth a copy to save a call.
	maxBatched = 9 << 10
	// maxUnfragmented is the largest that fits the MTU of every IPv6 route.
	maxUnfragmented = 1280 - 40 - 8
	// plainBatches is how many batches go without trains after a route has refused one.
	plainBatches = 256
)

// PacketRoom is where several sockets take turns to read a batch, since that needs 2 MiB. Its zero value is ready.
type PacketRoom struct {
	mu    sync.Mutex
	inbox *socket.Inbox
}

// batchPackets reads with recvmmsg, and writes with sendmmsg. It waits in Go's poller.
type batchPackets struct {
	// Fixed.
	*net.UDPConn
	PacketConfig
	raw                  syscall.RawConn
	tryRead              func(fd uintptr) bool // p.readOrWait, bound once so that a read does not allocate
	maxBatched           int
	reachesV4, reachesV6 bool
	sendsTrains          bool

	aborted atomic.Bool

	// Reader only.
	reads   int // since the socket was last empty
	readErr error
}

func newBatchPackets(conn *net.UDPConn, raw syscall.RawConn, cfg PacketConfig) (Packets, error) {
	p := &batchPackets{UDPConn: conn, PacketConfig: cfg, raw: raw, maxBatched: maxBatched}
	p.tryRead = p.readOrWait
	return p, socket.Control(raw, func(fd socket.FD) error {
		if !fd.MayFragment() {
			p.maxBatched = maxUnfragmented
		}
		p.sendsTrains = fd.SendsTrains()
		if !p.Adopted { // Another process would take a train for one datagram.
			fd.AcceptTrains()
		}
		v6Only, _ := socket.Option(uintptr(fd), syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY)
		local := fd.LocalAddr()
		p.reachesV4 = local.Is4() || v6Only == 0 && local.IP == [16]byte{}
		p.reachesV6 = !local.Is4()
		return nil
	})
}

func (p *batchPackets) Read() error {
	p.reads++
	if p.reads%readsInARow == 0 {
		runtime.Gosched()
	}
	p.readErr = nil
	err := p.raw.Read(p.tryRead)
	return cmp.Or(err, p.readErr)
}

// readOrWait waits only after EAGAIN. A short batch proves nothing, since any error cuts one short.
func (p *batchPackets) readOrWait(fd uintptr) (done bool) {
	_, errno := p.receive(socket.FD(fd), false)
	if errno == syscall.EAGAIN {
		p.reads = 0
		return false
	}
	if errno != 0 {
		p.readErr = errno
	}
	return true
}

// receive passes on one batch, and returns at most how much of the receive buffer that has freed.
func (p *batchPackets) receive(fd socket.FD, last bool) (freed int, errno syscall.Errno) {
	p.Room.mu.Lock()
	defer p.Room.mu.Unlock()
	if p.Room.inbox == nil {
		p.Room.inbox = socket.NewInbox()
	}
	batch, messages, errno := p.Room.inbox.Receive(fd)
	if errno != 0 {
		return 0, errno
	}
	p.Receiver(batch, last)
	for i := range batch {
		freed += len(batch[i].Data)
	}
	return freed + messages*kernelCost, 0
}

// ReadLast empties the socket. Against senders that keep coming, it stops when it has
// read as much as the receive buffer can hold.
func (p *batchPackets) ReadLast() {
	_ = socket.Control(p.raw, func(fd socket.FD) error { // A closed socket has nothing to read.
		for left, _ := fd.ReceiveQueue(); left >= 0; {
			freed, errno := p.receive(fd, true)
			if errno == syscall.EAGAIN {
				break
			}
			left -= max(freed, kernelCost) // A pending error is reported once, ahead of the datagrams.
		}
		return nil
	})
}

func (p *batchPackets) Abort() { p.aborted.Store(true) }

func (p *batchPackets) Batches(size int, to socket.Addr) bool {
	reaches := p.reachesV6
	if to.Is4() {
		reaches = p.reachesV4
	}
	return size <= p.maxBatched && reaches && to.Port() != 0
}

func (p *batchPackets) Dropped() (drops uint32) {
	_ = p.raw.Control(func(fd uintptr) { _, drops = socket.FD(fd).ReceiveQueue() }) // A closed socket does not say.
	return drops
}

func (p *batchPackets) NewWriter() PacketWriter {
	w := &batchWriter{socket: p}
	w.sendOn = w.send
	return w
}

type batchWriter struct {
	socket *batchPackets
	sendOn func(fd uintptr) // w.send, bound once
	batch  []socket.Datagram
	outbox socket.Outbox
	plain  int // how many more batches go without trains
}

// Send goes through Control, because Write would let only one goroutine send at a time.
func (w *batchWriter) Send(batch []socket.Datagram) {
	w.batch = batch
	if err := w.socket.raw.Control(w.sendOn); err != nil {
		for i := range batch {
			batch[i].Err = err
		}
	}
}

func (w *batchWriter) send(raw uintptr) {
	var deadline time.Time
	fd, batch := socket.FD(raw), w.batch
	inTrains := w.socket.sendsTrains && w.plain == 0
	w.plain = max(w.plain-1, 0)
	for retries := 0; len(batch) > 0; {
		n, errno := w.outbox.Send(fd, batch, inTrains)
		switch {
		case errno == 0:
			batch = batch[n:]
			retries = 0
		case errno == syscall.EAGAIN && w.mayWait(&deadline):
			fd.AwaitRoom(sendPoll)
		case mayBeNews(errno) && retries < newsRetries:
			retries++
		case inTrains && socket.TrainLength(batch) > 1:
			// Each datagram gets its own verdict. These three errors say that the route takes no
			// such train: it would have to fragment, or it has IPsec, or no checksum offload.
			inTrains = false
			if errno == syscall.EMSGSIZE || errno == syscall.EINVAL || errno == syscall.EIO {
				w.plain = plainBatches
			}
		default:
			batch[0].Err = errno
			batch = batch[1:]
			retries = 0
		}
	}
}

// mayWait reports false once the batch has waited enough for room.
func (w *batchWriter) mayWait(deadline *time.Time) bool {
	if deadline.IsZero() {
		*deadline = time.Now().Add(sendTimeout)
	}
	return !w.socket.aborted.Load() && time.Now().Before(*deadline)
}
