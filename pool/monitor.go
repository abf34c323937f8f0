package pool

import "time"

const (
	looksPerStallTime = 10
	shortestLook      = time.Millisecond
	logInterval       = time.Minute
)

// monitor looks for starvation and deadlock. It runs only while jobs or
// submitters wait for a saturated pool. Its fields are under Pool.mu.
type monitor struct {
	alarm
	since     time.Duration // when it began to run; no job had to wait before that
	submitter time.Duration // when the first waiting submitter reached the front
	started   uint64        // Stats.Started at the last look
	progress  time.Duration // the last look at which that had changed
	stalled   bool
	stalls    uint64
	nextLog   time.Duration
}

// watch starts the monitor, unless it is running.
func (p *Pool) watch() {
	if m := &p.monitor; !m.armed && p.cfg.StallTime > 0 && !p.finished {
		m.since = p.now()
		m.progress = m.since
		p.lookLater(m.since)
	}
}

func (p *Pool) lookLater(now time.Duration) {
	p.clock.Store(int64(now))
	p.monitor.arm(max(p.cfg.StallTime/looksPerStallTime, shortestLook), p.look)
}

func (p *Pool) look() {
	p.mu.Lock()
	// A call that is no longer needed would keep the monitor running.
	for range p.calls.Len() {
		if s := p.calls.Pop(); !s.withdraw() {
			p.calls.Push(s)
		}
	}
	m, now, stats, limit := &p.monitor, p.now(), p.stats(), p.cfg.Max
	if stats.Started != m.started {
		m.started, m.progress = stats.Started, now
	}
	if stats.Stalled && !m.stalled {
		m.stalls++
	}
	m.stalled = stats.Stalled
	report, stuck := m.stalled && now >= m.nextLog, now-m.progress
	if report {
		m.nextLog = now + logInterval
	}
	if m.armed = false; stats.Saturated && !p.finished {
		p.lookLater(now)
	} else {
		p.trimQueues()
	}
	p.settle()

	if report {
		p.cfg.Logger.Warn("pool: stalled: every worker is busy and jobs are waiting",
			"oldest", stats.OldestWait, "since_last_start", stuck, "queued", stats.Queued, "max", limit)
	}
}
