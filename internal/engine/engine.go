// Package engine is what a Reactor lends to the packages that serve its sockets, so that
// they import neither reactor nor pool.
package engine

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ratelog"
	"github.com/wharf/wharf/internal/transport"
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
	Memory  *budget.Budget
	Log     *ratelog.Logger

	// Unlimited has workers that need no place under any pool's Max.
	Unlimited Executor
	// Blocking runs wait. A pool worker does not count against Max meanwhile.
	Blocking func(wait func())

	// TimesTurns says that a handler has asked how long its message waited. It never goes back.
	TimesTurns atomic.Bool
	_          CacheLine

	// Admitted is the accepted connections that are being served.
	Admitted Quota
	// Descriptors is every connection, refused and dialed ones too.
	Descriptors Quota
	Awaited     Awaited
	// Disowned counts the callbacks that keep a worker, and that a shutdown does not wait for.
	Disowned atomic.Int64
}

// Go runs job on a worker that needs no place under any pool's Max. It never waits.
func (e *Engine) Go(set int, job Job) { e.Sets[set].Chores.Submit(job) }

// ReportPanic logs a recovered value, which is nil after runtime.Goexit, with the caller's
// stack. It returns the value as text.
func (e *Engine) ReportPanic(msg string, peer fmt.Stringer, value any) string {
	if value == nil {
		value = "runtime.Goexit"
	}
	e.Log.Log(slog.LevelError, msg, slog.String("peer", peer.String()), slog.Any("panic", value), slog.String("stack", string(debug.Stack())))
	return fmt.Sprint(value)
}

// CacheLine keeps apart fields that different cores write.
type CacheLine [64]byte
