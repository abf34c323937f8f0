package pool

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/ring"
)

var (
	// ErrClosed is returned for work offered after Shutdown or Close. It is also
	// the cause with which Close cancels the contexts of running jobs.
	ErrClosed = errors.New("pool: closed")
	// ErrFull is returned by a full pool whose Config.Overload is Reject.
	ErrFull = errors.New("pool: full")

	errNilJob = errors.New("pool: the job is nil")
)

// Job is a unit of work for Dispatch and Lead. It is an alias, so that other
// packages can spell the same type without importing this one.
type Job = interface{ Run() }

// Pool runs jobs on a set of workers. Any goroutine may call any method.
type Pool struct {
	// Set by New.
	shards         []shard
	epoch          time.Time
	contendedAbove int             // with more active workers than this, the load is loadContended
	ctx            context.Context // the parent of every job's context
	cancel         context.CancelCauseFunc
	done           chan struct{} // closed once no goroutine is left

	// Written under mu, and read for every job without it.
	cfg            Config // only Min and Max change, and they are read under mu
	load           atomic.Int32
	parkingAllowed atomic.Bool  // see parking.go
	lastCheck      atomic.Int64 // the time of the monitor's last check

	_       cacheLine
	permits semaphore
	_       cacheLine

	// Under mu. Each worker is in exactly one of idle, active, waiting and leaders.
	mu         fault.SharedMutex
	idle       []*worker         // a stack: the most recently idle is last
	active     int               // hold one of the Max places: running a job, on the way to one, or parked
	waiting    int               // inside Blocking
	leaders    int               // running an event loop
	requests   ring.Ring[*shard] // shards that have requested a worker while Max allowed none
	toWake     *worker           // a linked list of the workers to wake once mu is released
	byID       map[goroutine.ID]*worker
	goroutines int // the workers' goroutines, including those still starting or ending
	state      state
	finished   bool
	timers     map[*Timer]struct{} // those not yet due
	shrinker   shrinker
	monitor    monitor
	panics     uint64
	dropped    uint64

	antsPool  *antsPool // nil while the pool is neither growing nor shrinking
	antsCheck alarm
}

// New starts a pool with its Min workers. End it with Shutdown or Close.
func New(cfg Config) (*Pool, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	p := &Pool{
		shards:         make([]shard, cfg.Shards),
		epoch:          time.Now(),
		contendedAbove: 2 * max(runtime.GOMAXPROCS(0), cfg.Shards),
		done:           make(chan struct{}),
		cfg:            cfg,
		byID:           make(map[goroutine.ID]*worker),
		timers:         make(map[*Timer]struct{}),
	}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	for i := range p.shards {
		s := &p.shards[i]
		s.next = p.shard(i + 1)
		s.parked = make([]*worker, 0, ownWorkers) // a whole cache line, which no other shard shares
	}
	p.permits.init(cfg)
	p.mu.Lock()
	p.rebalanceAndUnlock()
	return p, nil
}

// Dispatch queues a batch of jobs on queue shard % Config.Shards, under one lock,
// and does not keep the slice. It ignores QueueLimit and never waits, so the caller
// must bound its own jobs. It takes all of them, or none and returns ErrClosed.
func (p *Pool) Dispatch(shard int, jobs []Job) error {
	return p.enqueue(p.shard(shard), jobs, false)
}

func (p *Pool) enqueue(s *shard, jobs []Job, hasPermit bool) error {
	needWorker, err := s.push(jobs, entry{queuedAt: p.timestamp(), hasPermit: hasPermit}, open)
	if needWorker {
		p.requestWorker(s)
	}
	return err
}

// Resize sets Min and Max. Both are taken literally: 0 is not a default here.
// Waiting jobs start at once if Max allows it; running jobs are never interrupted.
func (p *Pool) Resize(minWorkers, maxWorkers int) error {
	p.mu.Lock()
	defer p.rebalanceAndUnlock()
	if p.state != open {
		return ErrClosed
	}
	cfg := p.cfg
	cfg.Min, cfg.Max = countOr(minWorkers, 0), maxWorkers
	if err := cfg.check(); err != nil {
		return err
	}
	p.cfg.Min, p.cfg.Max = cfg.Min, cfg.Max
	p.permits.resize(cfg)
	return nil
}

func (p *Pool) shard(i int) *shard { return &p.shards[uint(i)%uint(len(p.shards))] }

func (p *Pool) now() time.Duration { return time.Since(p.epoch) }

// timestamp returns the time to record for a job that is being queued. Without Config.Measure only
// the monitor needs it. The time of the monitor's last check is then close enough, and saves
// reading the clock.
func (p *Pool) timestamp() time.Duration {
	if p.cfg.Measure {
		return p.now()
	}
	return time.Duration(p.lastCheck.Load())
}
