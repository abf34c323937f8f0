package pool

import (
	"slices"
	"time"
)

// The values of Pool.pressure, which a worker reads before each job.
const (
	relaxed   int32 = iota // every shard with jobs has a worker on its way
	crowded                // the same, and there are many more active workers than CPUs
	saturated              // some shards have none, so the workers take the shards in turn
	overMax                // too many are active, so start nothing
)

// call asks for one worker to come to s.
func (p *Pool) call(s *shard) {
	if w := s.takeStandby(); w != nil {
		w.wake <- struct{}{}
		return
	}
	p.mu.Lock()
	p.calls.Push(s)
	p.settle()
}

// settle ends every critical section that changes a count: it applies the whole
// policy to the new state, releases p.mu, and wakes those who were given orders.
func (p *Pool) settle() {
	if p.calm.Load() && !p.hasSlack(0) {
		p.calm.Store(false) // first, so that no worker stands by behind the recall
		p.recall()
	}
	for p.calls.Len() > 0 && p.active < p.cfg.Max {
		p.active++
		p.assign(order{shard: p.calls.Pop()})
	}
	if !p.calm.Load() && p.hasSlack(len(p.shards)) { // which pays for the next recall
		p.calm.Store(true)
	}
	if p.state == open {
		p.keepSpares()
	} else {
		p.retire(len(p.idle))
		p.finishIfEmpty()
	}
	p.notePressure()

	w := p.ordered
	p.ordered = nil
	p.mu.Unlock()
	for w != nil { // waking may be a system call
		next := w.next
		w.wake <- struct{}{}
		w = next
	}
}

func (p *Pool) notePressure() {
	pressure := relaxed
	if p.active > p.crowd {
		pressure = crowded
	}
	if p.calls.Len() > 0 {
		pressure = saturated
		p.watch()
	}
	if p.active > p.cfg.Max {
		pressure = overMax
	}
	if p.pressure.Load() != pressure { // a needless store would cost every core its copy
		p.pressure.Store(pressure)
	}
}

// assign gives an order to the most recently idle worker, or to a new one.
func (p *Pool) assign(o order) {
	if len(p.idle) == 0 {
		p.startWorker()
	}
	top := len(p.idle) - 1
	w := p.idle[top]
	p.idle[top] = nil
	p.idle = p.idle[:top]
	p.shrinker.unused = min(p.shrinker.unused, top)
	p.give(w, o)
}

func (p *Pool) give(w *worker, o order) {
	w.order = o
	w.next, p.ordered = p.ordered, w
}

// retire ends the n workers that have been idle longest.
func (p *Pool) retire(n int) {
	if n <= 0 {
		return
	}
	for _, w := range p.idle[:n] {
		p.give(w, order{})
	}
	p.idle = slices.Delete(p.idle, 0, n)
	p.shrinker.unused = max(p.shrinker.unused-n, 0)
}

// aboveMin is how many workers there are beyond Min. Leaders are on loan and do not count.
func (p *Pool) aboveMin() int { return len(p.idle) + p.active + p.waiting - p.cfg.Min }

// keepSpares brings the number of idle workers within what Min, Max, MinSpare and MaxSpare allow.
func (p *Pool) keepSpares() {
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
	// While it is calm, workers become idle unseen.
	if !p.shrinker.armed && p.cfg.IdleTimeout > 0 && (p.excess() > 0 || p.calm.Load() && p.aboveMin() > 0) {
		p.shrinker.unused = len(p.idle)
		p.shrinker.arm(p.cfg.IdleTimeout, p.shrink)
	}
}

// excess is how many idle workers the pool could do without.
func (p *Pool) excess() int { return min(p.aboveMin(), len(p.idle)-p.cfg.MinSpare) }

// shrinker retires idle workers without anyone reading a clock: as the idle list
// is a stack, its lowest height during a period is how many were never needed.
type shrinker struct {
	alarm
	unused int
}

func (p *Pool) shrink() {
	p.mu.Lock()
	defer p.settle()
	p.shrinker.armed = false
	p.recall()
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

// alarm is a one-shot timer under Pool.mu. Its function clears armed.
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
