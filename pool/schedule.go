package pool

import (
	"context"
	"fmt"
	"time"
)

// Timer is a delayed or periodic job. When it is due it joins the queue, whatever
// QueueLimit says. Its runs never overlap, and a panic ends only that run.
// Its context is cancelled by Close.
type Timer struct {
	pool      *Pool
	job       func(context.Context)
	period    time.Duration // 0 for a job that runs once
	fixedRate bool

	// Under Pool.mu.
	timer *time.Timer
	due   time.Time
	over  bool // no further run will start
}

// After runs job once, when delay has passed.
func (p *Pool) After(delay time.Duration, job func(context.Context)) (*Timer, error) {
	return p.schedule(delay, &Timer{job: job})
}

// AtFixedRate runs job at every multiple of period from now. Times that pass while
// a run is queued or under way are skipped, not made up for.
func (p *Pool) AtFixedRate(period time.Duration, job func(context.Context)) (*Timer, error) {
	return p.repeat(&Timer{job: job, period: period, fixedRate: true})
}

// WithFixedDelay runs job when period has passed, and again period after each run ends.
func (p *Pool) WithFixedDelay(period time.Duration, job func(context.Context)) (*Timer, error) {
	return p.repeat(&Timer{job: job, period: period})
}

// Stop cancels every run that has not started, and reports whether there was one.
// It does not wait for a run under way.
func (t *Timer) Stop() bool {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	return t.stop()
}

func (t *Timer) stop() bool {
	pending := !t.over && t.pool.state != closed
	t.over = true
	t.timer.Stop()
	delete(t.pool.timers, t)
	return pending
}

func (p *Pool) repeat(t *Timer) (*Timer, error) {
	if t.period <= 0 {
		return nil, fmt.Errorf("pool: the period is %v, must be positive", t.period)
	}
	return p.schedule(t.period, t)
}

func (p *Pool) schedule(delay time.Duration, t *Timer) (*Timer, error) {
	if t.job == nil {
		return nil, errNilJob
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != open {
		return nil, ErrClosed
	}
	t.pool, t.due = p, time.Now().Add(delay)
	t.timer = time.AfterFunc(delay, t.fire)
	p.timers[t] = struct{}{}
	return t, nil
}

// fire moves t to the queue in one critical section, so that Close finds it in one place or the other.
func (t *Timer) fire() {
	p := t.pool
	p.mu.Lock()
	defer p.rebalanceAndUnlock()
	if t.over {
		return
	}
	delete(p.timers, t)
	s := &p.shards[0]
	// The pool is open, or t would be over.
	if needWorker, _ := s.push([]Job{funcJob(t.run)}, entry{queuedAt: p.timestamp()}, open); needWorker {
		p.requests.Push(s)
	}
}

func (t *Timer) run() {
	p := t.pool
	p.mu.Lock()
	stopped := t.over
	t.over = stopped || t.period == 0
	p.mu.Unlock()
	if !stopped {
		defer t.rearm()
		t.job(p.ctx)
	}
}

func (t *Timer) rearm() {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.over = t.over || p.state != open; t.over {
		return
	}
	delay := t.period
	if t.fixedRate {
		delay -= time.Since(t.due) % t.period
	}
	t.timer.Reset(delay)
	p.timers[t] = struct{}{}
}

func (p *Pool) dropTimers() int {
	n := len(p.timers)
	for t := range p.timers {
		t.stop()
	}
	return n
}
