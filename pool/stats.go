package pool

import (
	"time"

	"github.com/wharf/wharf/internal/goroutine"
)

// Stats is a snapshot of a Pool.
type Stats struct {
	Min, Max int // as last set by New or Resize

	Workers int // Idle + Running + Waiting + Leaders
	Idle    int
	Running int // count against Max: running a job, or on the way to one
	Waiting int // inside Blocking
	Leaders int // running an event loop: a step of Lead, or one of a Reactor's loops

	Queued    int // jobs that wait for a worker
	Scheduled int // delayed and periodic jobs that wait for their time

	Started  uint64 // jobs so far
	Rejected uint64 // submissions refused with ErrFull
	Dropped  uint64 // accepted jobs that will never run, because the pool stopped
	Panics   uint64 // jobs and steps that panicked or called runtime.Goexit

	// Saturated says that Max keeps a job or a submitter waiting.
	Saturated bool
	// OldestWait is how long the oldest queued job or the first waiting submitter has waited,
	// whichever is longer. It is 0 unless the pool is Saturated. Without Config.Measure it may be
	// too high by a tenth of StallTime, and it is 0 if StallTime is negative.
	OldestWait time.Duration
	// Stalled says that OldestWait has reached Config.StallTime: the pool is too
	// small or, if Started has stopped too, deadlocked.
	Stalled bool
	// Stalls is how many times the pool has become Stalled.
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
		Rejected:  p.permits.rejected.Load(),
		Dropped:   p.dropped,
		Panics:    p.panics,
		Stalls:    p.monitor.stalls,
	}
	now := p.now()
	oldest := now
	for i := range p.shards {
		s := &p.shards[i]
		s.lock()
		st.Idle += len(s.parked)
		st.Running -= len(s.parked)
		st.Queued += s.len()
		st.Started += s.started + s.served.Load()
		st.QueueWait.add(s.queueWait)
		st.RunTime.add(s.runTime)
		if s.len() > 0 {
			oldest = min(oldest, s.oldest().queuedAt)
		}
		s.unlock()
	}
	st.Saturated = p.requests.Len() > 0 && st.Queued > 0
	if p.permits.reserved.Load() {
		st.Saturated, oldest = true, min(oldest, p.monitor.submitterSince)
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
		waited, ran := start-e.queuedAt, p.now()-start
		s.takeMu.Lock()
		defer s.takeMu.Unlock()
		s.queueWait.add(Timing{Count: 1, Total: waited, Max: waited})
		s.runTime.add(Timing{Count: 1, Total: ran, Max: ran})
	}()
	goroutine.Run(e.job, w)
}
