// Package engine is what a Reactor lends to the packages that serve its sockets, so that
// they import neither reactor nor pool.
package engine

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ceiling"
	"github.com/wharf/wharf/internal/ratelog"
	"github.com/wharf/wharf/internal/transport"
	"github.com/wharf/wharf/selector"
)

// DefaultHandshakeTimeout is what a Protocol.HandshakeTimeout of 0 stands for.
const DefaultHandshakeTimeout = 10 * time.Second

// Job is work for a pool worker.
type Job = interface{ Run() }

// JobFunc makes a function a Job.
type JobFunc func()

// Run calls f.
func (f JobFunc) Run() { f() }

// Engine is shared by all of a Reactor's connections.
type Engine struct {
	Sets    []*Set
	Buffers buffer.Pool
	Streams transport.Streams
	Memory  *ceiling.Meter
	Log     *ratelog.Logger

	// Unlimited has workers that need no place under any pool's Max.
	Unlimited Executor
	// Blocking runs wait. A pool worker does not count against Max meanwhile.
	Blocking func(wait func())

	// Admitted is the accepted connections that are being served.
	Admitted Quota
	// Descriptors is every connection, refused and dialed ones too.
	Descriptors Quota
	// Disowned counts the callbacks that keep a worker, and that a shutdown does not wait for.
	Disowned atomic.Int64
}

// Go runs job on a worker that needs no place under any pool's Max. It never waits.
func (e *Engine) Go(set int, job Job) {
	if e.Unlimited.Submit(set, job) != nil {
		go job.Run() // The pool stops after the last connection, so this job has little to do.
	}
}

// ReportPanic logs a recovered value, which is nil after runtime.Goexit, with the caller's
// stack. It returns the value as text.
func (e *Engine) ReportPanic(msg string, peer fmt.Stringer, value any) string {
	if value == nil {
		value = "runtime.Goexit"
	}
	e.Log.Log(slog.LevelError, msg, slog.String("peer", peer.String()), slog.Any("panic", value), slog.String("stack", string(debug.Stack())))
	return fmt.Sprint(value)
}

// Set is a SelectSet and its load.
type Set struct {
	*selector.SelectSet
	Conns atomic.Int64
	Lone  Lone
	// Keep offers the loop's own goroutine the first of the jobs that it has found for an
	// Executor, and reports whether that will run it. Loop only.
	Keep func(Executor, []Job) bool
	// SpareProcs says that there are more Ps than loops.
	SpareProcs bool

	// Loop only.
	cycle   uint64
	flushes int
}

// loopFlushes is how many connections a loop flushes in one cycle, while other Ps could help.
const loopFlushes = 16

// HasTimeToFlush reports whether the loop should make one more flush itself. Sending is most
// of what a broker or a proxy does, so one loop must not have to do it all. Loop only.
func (s *Set) HasTimeToFlush() bool {
	if cycle := s.Stats().Cycles; cycle != s.cycle {
		s.cycle, s.flushes = cycle, 0
	}
	s.flushes++
	return s.flushes <= loopFlushes || !s.SpareProcs
}

// Quota counts things in use, up to Limit if that is not 0.
type Quota struct {
	Limit int
	used  atomic.Int64
}

// Take counts one more, and reports whether it is within the limit. Return must
// follow either way.
func (q *Quota) Take() bool { return q.used.Add(1) <= int64(q.Limit) || q.Limit == 0 }

// TryTake counts one more if that is within the limit.
func (q *Quota) TryTake() bool {
	if q.Take() {
		return true
	}
	q.Return()
	return false
}

// Return counts one less.
func (q *Quota) Return() { q.used.Add(-1) }
