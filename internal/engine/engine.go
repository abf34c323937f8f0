// Package engine is what a Reactor lends to the packages that serve its sockets.
package engine

import (
	"sync/atomic"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ratelog"
	"github.com/wharf/wharf/selector"
)

// Job is work for a pool worker.
type Job = interface{ Run() }

// Dispatch hands the jobs that one cycle of a set found to the workers, on that
// set's loop. It returns how many it placed, and why it refused the next.
type Dispatch func(set int, jobs []Job) (int, error)

// Engine is shared by all of a Reactor's connections.
type Engine struct {
	Sets    []*Set
	Buffers buffer.Pool
	Log     *ratelog.Logger
	// Blocking runs wait. A pool worker does not count against Max meanwhile.
	Blocking func(wait func())

	// Admitted is the accepted connections that are being served.
	Admitted Quota
	// Descriptors is every connection, refused and dialed ones too.
	Descriptors Quota
}

// Handover is how an accepted connection reaches its loop.
type Handover uint8

const (
	// Queue wakes the loop, which takes a whole burst at once.
	Queue Handover = iota
	// Lend has the acceptor stand in for a sleeping loop, when nobody else is waiting.
	Lend
	// Claim is Queue, but leaves the first turn to the acceptor.
	Claim
)

// Limits is a Connector's limits on connections, and its reply to those over them.
type Limits struct {
	MaxConns, MaxConnsPerSource int
	BusyReply                   []byte
}

// Set is a SelectSet and its load.
type Set struct {
	*selector.SelectSet
	Conns atomic.Int64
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
