package engine

import (
	"net/netip"
	"sync/atomic"

	"github.com/wharf/wharf/internal/fault"
)

// Admission is a Connector's limits on connections, and what it says to those over them.
type Admission struct {
	// Fixed.
	MaxPerSource int
	BusyReply    []byte
	AllowDirect  bool // serves the peers that the Preamble does not expect a header from

	// Served is the connections under its MaxConns, and Refused those that linger over BusyReply.
	Served, Refused Quota

	mu      fault.SharedMutex // taken after any connection's
	sources map[netip.Addr]int
}

// TakeSource counts a connection from source, if that is within MaxPerSource.
func (a *Admission) TakeSource(source netip.Addr) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sources[source] >= a.MaxPerSource {
		return false
	}
	if a.sources == nil {
		a.sources = map[netip.Addr]int{}
	}
	a.sources[source]++
	return true
}

// ReturnSource undoes TakeSource.
func (a *Admission) ReturnSource(source netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sources[source]--
	if a.sources[source] == 0 {
		delete(a.sources, source)
	}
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
