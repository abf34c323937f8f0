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
	// KernelDropped were never read, mostly because the receive buffer was full. Only Linux reports it.
	KernelDropped uint64
	// Refused were read and never handled, because no Session could be opened for their sender.
	Refused   uint64
	Truncated uint64 // over Protocol.MaxSize
	Unsent    uint64 // refused by the kernel
	Errors    uint64 // returned by callbacks and calls of Go
	Panics    uint64

	Backlog  int // bytes, as Protocol.Backlog counts them
	Sessions int // those that have not finished closing
}

// Add adds other's counts to s.
func (s *Stats) Add(other Stats) {
	s.Received += other.Received
	s.ReceivedBytes += other.ReceivedBytes
	s.Sent += other.Sent
	s.SentBytes += other.SentBytes
	s.Dropped += other.Dropped
	s.KernelDropped += other.KernelDropped
	s.Refused += other.Refused
	s.Truncated += other.Truncated
	s.Unsent += other.Unsent
	s.Errors += other.Errors
	s.Panics += other.Panics
	s.Backlog += other.Backlog
	s.Sessions += other.Sessions
}

// failures counts rare events, so all workers can share its counters without contention.
type failures struct {
	unsent, errors, panics atomic.Uint64
}

// Stats returns the current counts.
func (s *server) Stats() Stats {
	s.mu.Lock()
	stats := s.counts
	s.mu.Unlock()
	s.kernelMu.Lock()
	s.countKernelDrops()
	stats.KernelDropped = s.kernelDropped
	s.kernelMu.Unlock()
	for _, out := range s.outboxes {
		stats.Sent += out.sent.Load()
		stats.SentBytes += out.sentBytes.Load()
	}
	stats.Unsent, stats.Errors, stats.Panics = s.failures.unsent.Load(), s.failures.errors.Load(), s.failures.panics.Load()
	return stats
}

// countKernelDrops needs kernelMu. The kernel's counter wraps at 32 bits.
func (s *server) countKernelDrops() {
	if !s.closed {
		s.kernelDropped += uint64(s.socket.Dropped() - uint32(s.kernelDropped))
	}
}
