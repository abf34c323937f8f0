package selector

import (
	"time"

	"github.com/wharf/wharf/internal/epoll"
)

const (
	// rallyGap is about twice what it costs to sleep and be woken.
	rallyGap = 50 * time.Microsecond
	// rallyLength is more events in a row than chance brings.
	rallyLength = 16
)

// A rally is a run of quick events from one descriptor and no other, as from a client that sends
// its next request as soon as it has the reply. The loop polls for the next instead of sleeping.
// That takes about as much CPU, and nearly halves the round trip.
type rally struct {
	token  epoll.Token
	last   time.Duration
	length int
}

// note takes the events of one cycle, which has found some.
func (r *rally) note(events []epoll.Event, now time.Duration) {
	token := events[0].Token()
	if len(events) == 1 && token == r.token && now-r.last < rallyGap {
		r.length = min(r.length+1, rallyLength)
	} else {
		r.length = 0
	}
	r.token = token
	r.last = now
}

// until returns how long the loop is to keep polling, or 0.
func (r *rally) until() time.Duration {
	if r.length < rallyLength {
		return 0
	}
	return r.last + rallyGap
}
