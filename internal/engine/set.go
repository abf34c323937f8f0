package engine

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/transport"
)

// Set is one shard: a SelectSet, and what its connections share. A request writes to no other.
type Set struct {
	// Fixed.
	*selector.SelectSet
	home      Executor // the pool whose workers run the loop
	handsOver bool     // the policy is leader/follower

	_ CacheLine
	// Chores is for the jobs that need no place under any pool's Max.
	Chores Batch
	Posts  Posts
	Lone   Lone
	Conns  atomic.Int64

	// Loop only.
	Room    transport.PacketRoom
	batches []*Batch // those that have jobs
	kept    []Job    // what Step is to return
	covered goroutine.Covered
	_       CacheLine
}

// AddSet adds a shard, whose Step the workers of home must then call. It follows the setting of Unlimited.
func (e *Engine) AddSet(cfg selector.Config, home Executor, handsOver bool) (s *Set, err error) {
	s = &Set{home: home, handsOver: handsOver}
	cfg.EndCycle = s.endCycle
	if s.SelectSet, err = selector.Open(cfg); err != nil {
		return nil, err
	}
	s.Posts.init(s)
	// The pool stops after the last connection, so a job that it refuses has little to do.
	s.Chores = Batch{Set: s, Executor: e.Unlimited, Refused: func(job Job, _ error) { go job.Run() }}
	e.Sets = append(e.Sets, s)
	return s, nil
}

// Step is the loop, in the form that pool.Lead takes. It dispatches the jobs that it finds, and
// returns only those of which its worker is to run the first.
func (s *Set) Step() (jobs []Job, more bool) {
	defer crashOnPanic()
	clear(s.kept)
	s.kept = s.kept[:0]
	s.covered = goroutine.Covered{}
	more = s.Select()
	return s.kept, more
}

// endCycle reports whether it has kept a batch for Step to return.
func (s *Set) endCycle() bool {
	for _, b := range s.batches {
		s.Lone.Set(len(b.jobs) == 1)
		b.Stamp()
		if !s.keep(b) {
			b.dispatch(b.jobs)
		}
		clear(b.jobs)
		b.jobs = b.jobs[:0]
	}
	clear(s.batches)
	s.batches = s.batches[:0]
	return len(s.kept) > 0
}

// keep is where the two policies differ. Under leader/follower the leader always runs a job, and the
// next takes over at once. Otherwise it runs only a lone one, and leaves the next to the standby.
func (s *Set) keep(b *Batch) bool {
	switch {
	case len(s.kept) > 0 || b.Executor != s.home:
	case s.handsOver:
		// A user's pool that has been closed would drop the jobs, where dispatching reports them.
		if _, err := s.home.Dispatch(s.Index(), nil); err == nil {
			s.kept = append(s.kept, b.jobs...)
			return true
		}
	case len(b.jobs) == 1 && s.MayLeave():
		s.covered = goroutine.Covered{Job: b.jobs[0], Standby: s.SelectSet}
		s.kept = append(s.kept, &s.covered)
		return true
	}
	return false
}

// crashOnPanic ends the process, as a panic on any other goroutine does. The pool would recover it,
// and leave a server that answers nobody and cannot be closed.
func crashOnPanic() {
	if value := recover(); value != nil {
		report := fmt.Sprintf("wharf: panic on an event loop: %v\n\n%s", value, debug.Stack())
		go func() { panic(report) }()
		select {}
	}
}
