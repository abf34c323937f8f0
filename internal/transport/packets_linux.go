package transport

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/socket"
)

const (
	// readsPerCycle is how many batches the loop reads before it serves others.
	readsPerCycle = 4
	// kernelCost is less than what a message takes of the receive buffer, besides its bytes.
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

// PacketRoom is where one loop reads the datagrams of all its sockets. Its zero value is ready.
type PacketRoom struct{ inbox *socket.Inbox }

// epollPackets reads on a loop with recvmmsg, and writes with sendmmsg.
type epollPackets struct {
	// Fixed by Start.
	PacketConfig
	conn                 *net.UDPConn
	fd                   socket.FD
	maxBatched           int
	reachesV4, reachesV6 bool
	sendsTrains          bool

	aborted atomic.Bool

	// Loop only.
	key selector.Key // 0 once the reading has ended
	// No event comes for datagrams that a read left behind. resume reads on, by its
	// timer or as a change, which lets the workers run first.
	resume   selector.Timer
	resuming bool
}

// watchPackets returns nil if epoll is not to be used.
func watchPackets(conn *net.UDPConn, cfg PacketConfig) Packets {
	if cfg.Streams.Always {
		return nil
	}
	return &epollPackets{PacketConfig: cfg, conn: conn}
}

func (p *epollPackets) Start() (err error) {
	if p.fd, err = socket.Dup(p.conn); err != nil {
		return err
	}
	p.maxBatched = maxBatched
	if !p.fd.MayFragment() {
		p.maxBatched = maxUnfragmented
	}
	p.sendsTrains = p.fd.SendsTrains()
	if !p.Adopted { // Another process may share an adopted socket, and would take a train for one datagram.
		p.fd.AcceptTrains()
	}
	v6Only, _ := socket.Option(uintptr(p.fd), syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY)
	local := p.fd.LocalAddr()
	p.reachesV4, p.reachesV6 = local.Is4() || v6Only == 0 && local.IP == [16]byte{}, !local.Is4()
	p.resume.Change = selector.ChangeFunc(func() {
		p.resuming = false
		if p.key != 0 {
			p.read()
		}
	})
	err = net.ErrClosed
	p.onLoop(func() { p.key, err = p.Set.Register(int(p.fd), p) })
	if err != nil {
		p.fd.Close()
	} else if !p.Adopted {
		_ = p.conn.Close() // Left open, it would wake Go's poller for every datagram.
	}
	return err
}

// onLoop runs f on the loop and waits for it, unless the loop has ended.
func (p *epollPackets) onLoop(f func()) {
	done := make(chan struct{})
	if p.Set.Submit(selector.ChangeFunc(func() { f(); close(done) })) {
		<-done
	}
}

// Ready is the socket's selector.Handler.
func (p *epollPackets) Ready(events selector.Events) {
	if events&(selector.Readable|selector.Failed) != 0 && !p.resuming {
		p.read()
	}
}

func (p *epollPackets) read() {
	for range readsPerCycle {
		_, messages, ok := p.receive(false)
		if !ok {
			p.Set.Schedule(&p.resume, p.Set.Now()+readRetry)
		}
		if messages < socket.PacketBatch {
			return
		}
	}
	p.resuming = p.Set.Submit(p.resume.Change)
}

// receive passes on one batch, and reports false if the read failed.
func (p *epollPackets) receive(last bool) (batch []socket.Datagram, messages int, ok bool) {
	if p.Room.inbox == nil {
		p.Room.inbox = socket.NewInbox()
	}
	batch, messages, errno := p.Room.inbox.Receive(p.fd, p.MaxSize)
	switch errno {
	case 0:
		p.Receiver.Received(batch, last)
	case syscall.EAGAIN:
	default:
		p.Receiver.ReadFailed(errno)
		return nil, 0, false
	}
	return batch, messages, true
}

func (p *epollPackets) Drain() {
	p.onLoop(func() {
		if p.key != 0 {
			p.readLast()
			p.stopReading()
		}
	})
}

// readLast empties the socket. Against senders that keep coming, it stops when it has
// read as much as the receive buffer can hold.
func (p *epollPackets) readLast() {
	for left, _ := p.fd.ReceiveQueue(); left >= 0; {
		batch, messages, ok := p.receive(true)
		if !ok {
			batch, messages, _ = p.receive(true) // A pending error is reported once, ahead of the datagrams.
		}
		if len(batch) == 0 {
			return
		}
		left -= messages * kernelCost
		for i := range batch {
			left -= batch[i].Size
		}
	}
}

func (p *epollPackets) stopReading() {
	if p.key != 0 {
		p.Set.Cancel(&p.resume)
		_ = p.Set.Unregister(p.key) // The registration ends either way.
		p.key = 0
	}
}

func (p *epollPackets) Abort() {
	p.aborted.Store(true)
	p.onLoop(p.stopReading)
}

func (p *epollPackets) Close() {
	p.fd.Close()
	_ = p.conn.Close()
}

func (p *epollPackets) Batches(size int, to socket.Addr) bool {
	reaches := p.reachesV6
	if to.Is4() {
		reaches = p.reachesV4
	}
	return size <= p.maxBatched && reaches && to.Port() != 0
}

func (p *epollPackets) Dropped() uint32 {
	_, drops := p.fd.ReceiveQueue()
	return drops
}

func (p *epollPackets) NewWriter() PacketWriter { return &batchWriter{socket: p} }

type batchWriter struct {
	socket *epollPackets
	outbox socket.Outbox
	plain  int // how many more batches go without trains
}

func (w *batchWriter) Send(batch []socket.Datagram) {
	var deadline time.Time
	inTrains := w.socket.sendsTrains && w.plain == 0
	w.plain = max(w.plain-1, 0)
	for retriedAt := 0; len(batch) > 0; {
		n, errno := w.outbox.Send(w.socket.fd, batch, inTrains)
		switch {
		case errno == 0:
			batch = batch[n:]
		case errno == syscall.EAGAIN && w.awaitRoom(&deadline):
		case (errno == syscall.ECONNREFUSED || errno == syscall.EHOSTUNREACH) && retriedAt != len(batch):
			// With IP_RECVERR, or on a connected socket, this is news of an earlier datagram.
			retriedAt = len(batch)
		case inTrains && socket.TrainLength(batch) > 1:
			// Each datagram gets its own verdict. These three errors say that the route takes no
			// such train: it would have to fragment, or it has IPsec, or no checksum offload.
			inTrains = false
			if errno == syscall.EMSGSIZE || errno == syscall.EINVAL || errno == syscall.EIO {
				w.plain = plainBatches
			}
		default:
			batch[0].Err, batch = errno, batch[1:]
		}
	}
}

// awaitRoom waits a moment, or reports false if the batch has waited enough.
func (w *batchWriter) awaitRoom(deadline *time.Time) bool {
	if deadline.IsZero() {
		*deadline = time.Now().Add(sendTimeout)
	}
	if w.socket.aborted.Load() || time.Now().After(*deadline) {
		return false
	}
	w.socket.fd.AwaitRoom(sendPoll)
	return true
}
