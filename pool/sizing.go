package pool

import (
	"slices"
	"time"
)

// The values of Pool.load, which a worker reads before each job.
const (
	loadNormal    int32 = iota // every shard with jobs has a worker on its way
	loadContended              // the same, and there are many more active workers than CPUs
	loadSaturated              // Max leaves some shards without one, so the workers take the shards in turn
	loadOverMax                // more than Max are active, so no job may start
)

// requestWorker sends one worker to s, now or as soon as Max allows.
func (p *Pool) requestWorker(s *shard) {
	if w := s.takeParked(); w != nil {
		w.wake <- struct{}{}
		return
	}
	p.mu.Lock()
	p.requests.Push(s)
	p.rebalanceAndUnlock()
}

// rebalanceAndUnlock ends every critical section that changes a count of workers. It assigns
// workers to the waiting requests, and starts or retires idle ones. Then it releases p.mu, and
// wakes the workers that got an assignment.
func (p *Pool) rebalanceAndUnlock() {
	if p.parkingAllowed.Load() && !p.canAffordParking(0) {
		p.parkingAllowed.Store(false) // First, so that no worker parks after reclaimParked has passed.
		p.reclaimParked()
	}
	for p.requests.Len() > 0 && p.active < p.cfg.Max {
		p.active++
		p.wakeLater(p.takeIdle(), assignment{shard: p.requests.Pop()})
	}
	// Reclaiming visits every shard, so parking resumes only with a margin of as many places.
	if !p.parkingAllowed.Load() && p.canAffordParking(len(p.shards)) {
		p.parkingAllowed.Store(true)
	}
	if p.state == open {
		p.adjustIdle()
	} else {
		p.retire(len(p.idle))
		p.finishIfEmpty()
	}
	p.updateLoad()

	w := p.toWake
	p.toWake = nil
	p.mu.Unlock()
	for w != nil { // Outside the lock, because waking may be a system call.
		next := w.next
		w.wake <- struct{}{}
		w = next
	}
}

func (p *Pool) updateLoad() {
	load := loadNormal
	if p.active > p.contendedAbove {
		load = loadContended
	}
	if p.requests.Len() > 0 {
		load = loadSaturated
		p.startMonitor()
	}
	if p.active > p.cfg.Max {
		load = loadOverMax
	}
	if p.load.Load() != load { // A needless store would invalidate every core's cached copy.
		p.load.Store(load)
	}
}

// takeIdle returns the most recently idle worker, or one that a shard can spare, or a new one.
func (p *Pool) takeIdle() *worker {
	p.borrowParked()
	if len(p.idle) == 0 {
		p.startWorker()
	}
	top := len(p.idle) - 1
	w := p.idle[top]
	p.idle[top] = nil
	p.idle = p.idle[:top]
	p.shrinker.unused = min(p.shrinker.unused, top)
	return w
}

// wakeLater has rebalanceAndUnlock wake w.
func (p *Pool) wakeLater(w *worker, a assignment) {
	w.assignment = a
	w.next, p.toWake = p.toWake, w
}

// retire ends the n workers that have been idle longest.
func (p *Pool) retire(n int) {
	if n <= 0 {
		return
	}
	for _, w := range p.idle[:n] {
		p.wakeLater(w, assignment{})
	}
	p.idle = slices.Delete(p.idle, 0, n)
	p.shrinker.unused = max(p.shrinker.unused-n, 0)
}

// aboveMin is how many workers there are beyond Min. Leaders do not count, since they take no queued jobs.
func (p *Pool) aboveMin() int { return len(p.idle) + p.active + p.waiting - p.cfg.Min }

// adjustIdle brings the number of idle workers within what Min, Max, MinSpare and MaxSpare allow.
func (p *Pool) adjustIdle() {
	idle := len(p.idle)
	want := idle
	if idle < p.cfg.MinSpare {
		want += min(p.cfg.MinSpare, p.cfg.Max-idle)
	}
	want = min(want, p.cfg.MaxSpare)
	want = max(want, idle-p.aboveMin())
	want = min(want, max(p.cfg.Max-p.active, 0))
	p.retire(idle - want)
	for range want - idle {
		p.startWorker()
	}
	// A worker that parks does not tell the pool, so with parking any worker above Min may be idle.
	if !p.shrinker.armed && p.cfg.IdleTimeout > 0 && (p.excess() > 0 || p.parkingAllowed.Load() && p.aboveMin() > 0) {
		p.shrinker.unused = len(p.idle)
		p.shrinker.arm(p.cfg.IdleTimeout, p.shrink)
	}
}

// excess is how many idle workers the pool could do without.
func (p *Pool) excess() int { return min(p.aboveMin(), len(p.idle)-p.cfg.MinSpare) }

// shrinker retires the workers that were idle for a whole period. No worker has to read the clock
// for that. The idle list is a stack, so its lowest height during the period is the number of
// workers that were never needed.
type shrinker struct {
	alarm
	unused int // the lowest height so far
}

func (p *Pool) shrink() {
	p.mu.Lock()
	defer p.rebalanceAndUnlock()
	p.shrinker.armed = false
	p.reclaimParked()
	n := min(p.shrinker.unused, p.excess())
	if p.cfg.ShrinkStep == 0 {
		p.retire((n + 1) / 2)
	} else {
		p.retire(min(n, p.cfg.ShrinkStep))
	}
	p.trimQueues()
}

func (p *Pool) trimQueues() {
	for i := range p.shards {
		p.shards[i].trim()
	}
}

// alarm is a one-shot timer under Pool.mu. The function that it calls must clear armed, or arm it again.
type alarm struct {
	timer *time.Timer
	armed bool
}

func (a *alarm) arm(d time.Duration, f func()) {
	a.timer, a.armed = time.AfterFunc(d, f), true
}

func (a *alarm) stop() {
	if a.armed {
		a.timer.Stop()
		a.armed = false
	}
}
