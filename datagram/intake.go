package datagram

import (
	"log/slog"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/selector"
)

const (
	// readsPerCycle is how many batches the loop reads before it serves others.
	readsPerCycle = 4
	// retryDelay follows a read that failed and may have left datagrams behind.
	retryDelay = 10 * time.Millisecond
	// kernelCost is less than what a datagram takes of the receive buffer, besides its bytes.
	kernelCost = 256
)

// intake is a host's part on the loop. It moves datagrams from the socket to the
// backlog, since only there can a blocked sender's be told from the others'.
type intake struct {
	host  *host
	inbox *socket.Inbox
	key   selector.Key // 0 once stopped
	turns engine.Batch

	// No event comes for datagrams that a read left behind. again reads on, by its
	// timer or as a change, which lets the workers run first.
	again    selector.Timer
	resuming bool
}

func (in *intake) start(h *host) (err error) {
	in.host, in.inbox = h, socket.NewInbox(h.protocol.MaxSize)
	in.again.Change = selector.ChangeFunc(func() {
		if in.resuming = false; in.key != 0 {
			in.read()
		}
	})
	in.key, err = h.set.Register(int(h.fd), in)
	return err
}

func (in *intake) stop() {
	if in.key == 0 {
		return
	}
	h := in.host
	h.set.Cancel(&in.again)
	_ = h.set.Unregister(in.key) // The registration ends either way.
	in.key, in.inbox = 0, nil
}

// Ready makes an intake the socket's selector.Handler.
func (in *intake) Ready(events selector.Events) {
	if events&(selector.Readable|selector.Failed) != 0 && !in.resuming {
		in.read()
	}
}

func (in *intake) read() {
	set := in.host.set
	for range readsPerCycle {
		n, err := in.receive()
		if err != 0 {
			set.Schedule(&in.again, set.Now()+retryDelay)
			return
		}
		if in.admit(n, false); n < socket.PacketBatch {
			return
		}
	}
	in.resuming = set.Submit(in.again.Change)
}

// takeLast empties the socket, whatever the backlog holds. Against senders that keep
// coming, it stops when it has read as much as the receive buffer can hold.
func (in *intake) takeLast() {
	if in.key == 0 {
		return
	}
	for left, _ := in.host.fd.ReceiveQueue(); left >= 0; {
		n, err := in.receive()
		if err != 0 {
			n, _ = in.receive() // A pending error is reported once, ahead of the datagrams.
		}
		if n == 0 {
			return
		}
		left -= in.admit(n, true) + n*kernelCost
	}
}

func (in *intake) receive() (int, syscall.Errno) {
	h := in.host
	n, err := in.inbox.Receive(h.fd)
	if err == 0 || err == syscall.EAGAIN {
		return n, 0
	}
	h.engine.Log.Log(slog.LevelWarn, "wharf: reading datagrams failed, and will be retried",
		slog.String("addr", h.addr.String()), slog.Any("err", err))
	return 0, err
}

// admit moves the n datagrams in the inbox to the backlog, and returns their size.
func (in *intake) admit(n int, force bool) (bytes int) {
	if n == 0 {
		return 0
	}
	h := in.host
	h.mu.Lock()
	dropped := h.counts.Dropped
	for i := range n {
		data, size, path := in.inbox.Datagram(i)
		bytes += size
		if size > len(data) {
			h.counts.Truncated++
		}
		if s := h.enqueue(data, size, path, force); s != nil {
			in.schedule(s)
		}
	}
	h.counts.Received += uint64(n)
	h.counts.ReceivedBytes += uint64(bytes)
	dropped = h.counts.Dropped - dropped
	h.mu.Unlock()
	if dropped > 0 {
		h.engine.Log.Log(slog.LevelWarn, "wharf: datagrams dropped, because the backlog is full",
			slog.String("addr", h.addr.String()), slog.Uint64("count", dropped))
	}
	return bytes
}

// schedule queues a turn for a sender that has none queued or running.
func (in *intake) schedule(s *sender) {
	s.out.coming.Add(1)
	in.turns.Add(s)
}

func (h *host) turnRefused(job engine.Job, err error) {
	refused := job.(*sender)
	refused.out.coming.Add(-1)
	refused.drop()
	h.engine.Log.Log(slog.LevelWarn, "wharf: datagrams dropped, because the executor refused them",
		slog.String("addr", h.addr.String()), slog.Any("err", err))
}
