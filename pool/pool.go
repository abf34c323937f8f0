package pool

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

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
	shards []shard
	epoch  time.Time
	crowd  int             // more active workers than this are a crowd
	ctx    context.Context // the parent of every job's context
	cancel context.CancelCauseFunc
	done   chan struct{} // closed once no goroutine is left

	// Written under mu, and read for every job without it.
	cfg      Config // only Min and Max change, and they are read under mu
	pressure atomic.Int32
	calm     atomic.Bool  // workers may stand by at their shards
	clock    atomic.Int64 // the time of the monitor's last look

	_    cacheLine
	gate gate
	_    cacheLine

	// Under mu. Each worker is in exactly one of idle, active, waiting and leaders.
	mu       sync.Mutex
	idle     []*worker         // a stack: the most recently idle is last
	active   int               // hold one of the Max places: running a job, on the way to one, or standing by
	waiting  int               // inside Blocking
	leaders  int               // calling a step
	calls    ring.Ring[*shard] // shards that want a worker, while Max allows none
	ordered  *worker           // a list of those to wake once mu is released
	byID     map[goroutine.ID]*worker
	live     int // goroutines, including those still starting or ending
	state    state
	finished bool
	timers   map[*Timer]struct{} // those not yet due
	shrinker shrinker
	monitor  monitor
	ledJobs  uint64 // run by a former leader, without being queued
	panics   uint64
	dropped  uint64

	source      *source // nil while the pool is at rest
	sourceCheck alarm
	releasing   sync.WaitGroup // earlier sources, until their goroutines have ended
}

// New starts a pool with its Min workers. End it with Shutdown or Close.
func New(cfg Config) (*Pool, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	p := &Pool{
		shards: make([]shard, cfg.Shards),
		epoch:  time.Now(),
		crowd:  max(2*runtime.GOMAXPROCS(0), standbys*cfg.Shards),
		done:   make(chan struct{}),
		cfg:    cfg,
		byID:   make(map[goroutine.ID]*worker),
		timers: make(map[*Timer]struct{}),
	}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	for i := range p.shards {
		s := &p.shards[i]
		s.next, s.standing = p.shard(i+1), s.posts[:0]
	}
	p.gate.init(cfg)
	p.mu.Lock()
	p.settle()
	return p, nil
}

// Dispatch queues a batch of jobs on queue shard % Config.Shards, under one lock,
// and does not keep the slice. It ignores QueueLimit and never waits, so the caller
// must bound its own jobs. It takes all of them, or none and returns ErrClosed.
func (p *Pool) Dispatch(shard int, jobs []Job) error {
	return p.enqueue(p.shard(shard), jobs, false)
}

func (p *Pool) enqueue(s *shard, jobs []Job, admitted bool) error {
	call, err := s.push(jobs, entry{at: p.stamp(), admitted: admitted}, open)
	if call {
		p.call(s)
	}
	return err
}

// Resize sets Min and Max. Both are taken literally: 0 is not a default here.
// Waiting jobs start at once if Max allows it; running jobs are never interrupted.
func (p *Pool) Resize(minWorkers, maxWorkers int) error {
	p.mu.Lock()
	defer p.settle()
	if p.state != open {
		return ErrClosed
	}
	cfg := p.cfg
	cfg.Min, cfg.Max = countOr(minWorkers, 0), maxWorkers
	if err := cfg.check(); err != nil {
		return err
	}
	p.cfg.Min, p.cfg.Max = cfg.Min, cfg.Max
	p.gate.resize(cfg)
	return nil
}

func (p *Pool) shard(i int) *shard { return &p.shards[uint(i)%uint(len(p.shards))] }

func (p *Pool) now() time.Duration { return time.Since(p.epoch) }

// stamp is the time to note on a job. Unless measurements were asked for, only
// the monitor wants it, and its own last reading is near enough.
func (p *Pool) stamp() time.Duration {
	if p.cfg.Measure {
		return p.now()
	}
	return time.Duration(p.clock.Load())
}
