package pool

import "time"

const (
	checksPerStallTime = 10
	minCheckInterval   = time.Millisecond
	logInterval        = time.Minute
)

// monitor detects starvation and deadlock. It runs only while jobs or submitters wait for a
// saturated pool. Its fields are under Pool.mu.
type monitor struct {
	alarm
	since          time.Duration // when it began to run; no job had to wait before that
	submitterSince time.Duration // when the first waiting submitter became the first
	started        uint64        // Stats.Started at the last check
	progress       time.Duration // the last check at which that had changed
	stalled        bool
	stalls         uint64
	nextLog        time.Duration
}

// startMonitor needs mu. It does nothing if the monitor is running already.
func (p *Pool) startMonitor() {
	if m := &p.monitor; !m.armed && p.cfg.StallTime > 0 && !p.finished {
		m.since = p.now()
		m.progress = m.since
		p.scheduleCheck(m.since)
	}
}

func (p *Pool) scheduleCheck(now time.Duration) {
	p.lastCheck.Store(int64(now))
	p.monitor.arm(max(p.cfg.StallTime/checksPerStallTime, minCheckInterval), p.checkForStall)
}

func (p *Pool) checkForStall() {
	p.mu.Lock()
	// A request that is no longer needed would keep the monitor running.
	for range p.requests.Len() {
		if s := p.requests.Pop(); !s.cancelRequestIfEmpty() {
			p.requests.Push(s)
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
	m.armed = false
	if stats.Saturated && !p.finished {
		p.scheduleCheck(now)
	} else {
		p.trimQueues()
	}
	p.rebalanceAndUnlock()

	if report {
		p.cfg.Logger.Warn("pool: stalled: every worker is busy and jobs are waiting",
			"oldest", stats.OldestWait, "since_last_start", stuck, "queued", stats.Queued, "max", limit)
	}
}
