package datagram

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
	// Refused were read and never handled, because MaxSessions or MaxBuffered allowed their
	// sender no Session, or Open turned it away.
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

// Stats returns the current counts.
func (s *server) Stats() Stats {
	s.countKernelDrops()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// countKernelDrops allows for a counter that wraps at 32 bits, and for a later reading that is counted first.
func (s *server) countKernelDrops() {
	drops := s.socket.Dropped()
	s.mu.Lock()
	defer s.mu.Unlock()
	if more := int32(drops - uint32(s.counts.KernelDropped)); drops != 0 && more > 0 {
		s.counts.KernelDropped += uint64(more)
	}
}

func (s *server) countSent(sent, bytes, unsent uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.Sent += sent
	s.counts.SentBytes += bytes
	s.counts.Unsent += unsent
}
