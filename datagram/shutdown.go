package datagram

import "github.com/wharf/wharf/internal/engine"

// work numbers a socket's datagrams and tasks in the order in which they come, and counts those that
// a shutdown waits for: what had begun, and the tasks that such work posts. It is under the server's lock.
type work struct {
	awaited    *engine.Awaited
	last       uint64 // the number given last
	unfinished int
	mark       uint64 // work up to this number had begun when Watch was called
	begun      int    // how much of that is unfinished
	followUps  int
}

// A ticket is the place of one piece of work. The zero ticket is not counted.
type ticket struct {
	number   uint64
	followUp bool
}

func (w *work) begin(followUp bool) ticket {
	w.last++
	t := ticket{w.last, followUp}
	w.count(t, 1)
	return t
}

func (w *work) count(t ticket, delta int) {
	if t.number == 0 {
		return
	}
	w.unfinished += delta
	if t.number <= w.mark {
		w.setBegun(w.begun + delta)
	}
	if t.followUp {
		w.followUps += delta
	}
}

// setBegun tells the engine too. Work that had begun cannot be recognized, so on every socket and connection any
// caller counts as that until it is done. After that, calls from outside cannot prolong a shutdown.
func (w *work) setBegun(n int) {
	w.awaited.AddUnknown(n - w.begun)
	w.begun = n
}

// Drain reads what has arrived, and no more, and calls Watch. A dialed socket is read until
// Release, since the work that is left may be waiting for its replies.
func (s *server) Drain() {
	if s.dialed == nil {
		s.endReading()
	}
	s.Watch()
}

// Watch has Busy wait for the work so far.
func (s *server) Watch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.work.mark = s.work.last
	s.work.setBegun(s.work.unfinished)
}

// Busy reports whether any work that a shutdown waits for is waiting or running.
func (s *server) Busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.work.begun+s.work.followUps > 0
}

// Release has each Session closed once its work is done, and then the socket.
func (s *server) Release() {
	go func() { // Many sockets may be released in a row, and each last read waits.
		s.endReading()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.release()
	}()
}

// release needs mu.
func (s *server) release() {
	if !s.released {
		s.released = true
		s.closeIfDrained()
		for _, q := range s.senders {
			q.wake()
		}
	}
}

// Done is closed when, after Release, all has been handled and the socket is closed.
func (s *server) Done() <-chan struct{} { return s.done }

// Abort closes the socket without waiting for any handler, and returns how many
// senders that cut off. Their waiting datagrams are dropped.
func (s *server) Abort(cause error) int {
	s.mu.Lock()
	cut := len(s.senders)
	s.aborted = true
	s.work.mark = 0 // Nobody waits for the handlers that still run.
	s.work.setBegun(0)
	s.release()
	for _, q := range s.senders {
		q.dropAll(&s.counts.Dropped)
		if q.session != nil {
			q.session.close(cause)
		}
		q.wake()
	}
	s.mu.Unlock()
	s.socket.Abort()
	s.close()
	return cut
}

// closeIfDrained needs mu. After release no sender is added, so this closes done only once.
func (s *server) closeIfDrained() {
	if s.released && len(s.senders) == 0 {
		go func() {
			s.close()
			<-s.readEnded
			close(s.done)
		}()
	}
}

// close follows release. It flushes the outboxes, which may wait, and closes the socket.
func (s *server) close() {
	s.closeOnce.Do(func() {
		for _, out := range s.outboxes {
			out.close()
		}
		s.countKernelDrops()
		_ = s.socket.Close()
	})
}
