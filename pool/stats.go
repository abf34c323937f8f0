package pool

import "time"

// Stats is a snapshot of a Pool.
type Stats struct {
	Min, Max int // as last set by New or Resize

	Workers int // Idle + Running + Waiting + Leaders
	Idle    int
	Running int // count against Max: running a job, or on the way to one
	Waiting int // inside Blocking
	Leaders int // calling a step of Lead

	Queued    int // jobs that wait for a worker
	Scheduled int // delayed and periodic jobs that wait for their time

	Started  uint64 // jobs so far
	Rejected uint64 // submissions refused with ErrFull
	Dropped  uint64 // accepted jobs that will never run, because the pool stopped
	Panics   uint64 // jobs and steps that panicked or called runtime.Goexit

	// Saturated says that Max keeps a job or a submitter waiting.
	Saturated bool
	// OldestWait is then the age of the oldest queued job, or the time for which no
	// submitter was let in, whichever is longer. Without Config.Measure it may be a
	// tenth of StallTime too high, and needs the monitor.
	OldestWait time.Duration
	// Stalled says that OldestWait has reached Config.StallTime: the pool is too
	// small or, if Started has stopped too, deadlocked.
	Stalled bool
	// Stalls is how many times the monitor has seen that begin.
	Stalls uint64

	// QueueWait and RunTime cover the jobs that have ended, if Config.Measure is set.
	QueueWait, RunTime Timing
}

// Timing sums up a set of durations.
type Timing struct {
	Count      uint64
	Total, Max time.Duration
}

// Mean returns the average, or 0 if nothing was measured.
func (t Timing) Mean() time.Duration { return t.Total / time.Duration(max(t.Count, 1)) }

func (t *Timing) add(u Timing) {
	t.Count += u.Count
	t.Total += u.Total
	t.Max = max(t.Max, u.Max)
}

// Stats returns the pool's current figures.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats()
}

func (p *Pool) stats() Stats {
	st := Stats{
		Min:       p.cfg.Min,
		Max:       p.cfg.Max,
		Workers:   len(p.idle) + p.active + p.waiting + p.leaders,
		Idle:      len(p.idle),
		Running:   p.active,
		Waiting:   p.waiting,
		Leaders:   p.leaders,
		Scheduled: len(p.timers),
		Started:   p.ledJobs,
		Rejected:  p.gate.rejected.Load(),
		Dropped:   p.dropped,
		Panics:    p.panics,
		Stalls:    p.monitor.stalls,
	}
	now := p.now()
	oldest := now
	for i := range p.shards {
		s := &p.shards[i]
		s.lock()
		st.Idle += len(s.standing)
		st.Running -= len(s.standing)
		st.Queued += s.len()
		st.Started += s.started
		st.QueueWait.add(s.wait)
		st.RunTime.add(s.run)
		if s.len() > 0 {
			oldest = min(oldest, s.oldest().at)
		}
		s.unlock()
	}
	st.Saturated = p.calls.Len() > 0 && st.Queued > 0
	if p.gate.reserved.Load() {
		st.Saturated, oldest = true, min(oldest, p.monitor.submitter)
	}
	if st.Saturated && (p.monitor.armed || p.cfg.Measure) {
		st.OldestWait = now - max(oldest, p.monitor.since)
		st.Stalled = p.monitor.armed && st.OldestWait >= p.cfg.StallTime
	}
	return st
}

func (w *worker) runMeasured(s *shard, e entry) {
	p := w.pool
	start := p.now()
	defer func() {
		if w.wasLoop { // The life of an event loop is not a job's run time.
			w.wasLoop = false
			return
		}
		waited, ran := start-e.at, p.now()-start
		s.takeMu.Lock()
		defer s.takeMu.Unlock()
		s.wait.add(Timing{Count: 1, Total: waited, Max: waited})
		s.run.add(Timing{Count: 1, Total: ran, Max: ran})
	}()
	w.start(e.job)
}
