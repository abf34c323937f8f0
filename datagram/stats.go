package datagram

import "sync/atomic"

// Stats counts a socket's datagrams.
type Stats struct {
	Received      uint64 // read from the socket, including those then Dropped
	ReceivedBytes uint64
	Sent          uint64
	SentBytes     uint64

	// Dropped were read and never handled: the backlog was full, the Executor
	// refused them, or shutdown ran out of time.
	Dropped uint64
	// KernelDropped were never read, mostly because the receive buffer was full.
	KernelDropped uint64
	Truncated     uint64 // over Protocol.MaxSize
	Unsent        uint64 // refused by the kernel
	Errors        uint64 // returned by the handler
	Panics        uint64

	Backlog int // bytes, as Protocol.Backlog counts them
}

// failures are rare, so all workers may share them.
type failures struct {
	unsent, errors, panics atomic.Uint64
}

// Stats returns the current counts.
func (h *host) Stats() Stats {
	h.mu.Lock()
	h.countKernelDrops()
	s := h.counts
	h.mu.Unlock()
	for _, out := range h.outboxes {
		s.Sent += out.sent.Load()
		s.SentBytes += out.sentBytes.Load()
	}
	s.Unsent, s.Errors, s.Panics = h.failed.unsent.Load(), h.failed.errors.Load(), h.failed.panics.Load()
	return s
}

// countKernelDrops needs mu. The kernel's counter wraps at 32 bits.
func (h *host) countKernelDrops() {
	if !h.closed {
		_, drops := h.fd.ReceiveQueue()
		h.counts.KernelDropped += uint64(drops - uint32(h.counts.KernelDropped))
	}
}
