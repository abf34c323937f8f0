package client

import "github.com/wharf/wharf/internal/ring"

// A call is a request that has been sent.
type call struct {
	done func([]byte, error) // nil once the call has been given up
	size int
	own  bool // done is the Client's, and runs none of the user's code
	sent int  // by the watchdog's count
}

// inFlight is the calls on one connection that have had no reply.
type inFlight struct {
	places  int // how many there are
	awaited int // those that have not been given up
	bytes   int

	inOrder ring.Ring[call]

	byID   map[uint32]call // nil if replies come in order
	lastID uint32          // the highest so far
	maxID  uint32
	free   ring.Ring[uint32]
}

func newInFlight(cfg *Config) inFlight {
	if cfg.AddID == nil {
		return inFlight{}
	}
	return inFlight{byID: map[uint32]call{}, maxID: uint32(min(cfg.MaxCalls, 1<<31-1))}
}

// nextID returns the ID that add will use. Each is used again as late as possible, so that a
// server which answers twice is likely to be noticed.
func (f *inFlight) nextID() uint32 {
	if f.lastID < f.maxID && f.free.Len() < maxFreeIDs {
		return f.lastID + 1
	}
	return *f.free.At(0)
}

// maxFreeIDs keeps a huge MaxCalls from costing memory.
const maxFreeIDs = 1 << 16

func (f *inFlight) add(c call) {
	f.places, f.awaited, f.bytes = f.places+1, f.awaited+1, f.bytes+c.size
	if f.byID == nil {
		f.inOrder.Push(c)
		return
	}
	id := f.nextID()
	if f.byID[id] = c; id > f.lastID {
		f.lastID = id
	} else {
		f.free.Pop()
	}
}

// take removes the call with this ID, or else the oldest.
func (f *inFlight) take(id uint32) (c call, found bool) {
	if f.byID == nil {
		if found = f.places > 0; found {
			c = f.inOrder.Pop()
		}
	} else if c, found = f.byID[id]; found {
		delete(f.byID, id)
		f.free.Push(id)
	}
	if found {
		f.places, f.bytes = f.places-1, f.bytes-c.size
	}
	if c.done != nil {
		f.awaited--
	}
	return c, found
}

// giveUp fails the calls with an ID that were sent before a tick. They keep their IDs, since their
// replies may still come. Calls in order are left alone: a later one is only waiting for its turn.
func (f *inFlight) giveUp(before int) (failed []failure) {
	for id, c := range f.byID {
		if c.done != nil && c.sent < before {
			failed = append(failed, failure{c.done, ErrTimeout})
			f.byID[id] = call{size: c.size}
			f.awaited--
		}
	}
	return failed
}

// failAll leaves f empty. It takes no calls after that.
func (f *inFlight) failAll(err error) (failed []failure) {
	for f.inOrder.Len() > 0 {
		failed = append(failed, failure{f.inOrder.Pop().done, err})
	}
	for _, c := range f.byID {
		if c.done != nil {
			failed = append(failed, failure{c.done, err})
		}
	}
	*f = inFlight{maxID: f.maxID}
	return failed
}
