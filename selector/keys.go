package selector

import (
	"iter"
	"math"

	"github.com/wharf/wharf/internal/epoll"
)

// Events is a set of conditions on a descriptor.
type Events uint32

// The conditions. Data may still be readable beside any of the last three.
const (
	Readable   Events = epoll.In
	Writable   Events = epoll.Out
	Urgent     Events = epoll.Pri   // a read may stop short, at out-of-band data
	PeerClosed Events = epoll.RdHup // the other end has finished writing
	Hangup     Events = epoll.Hup   // both directions have ended
	Failed     Events = epoll.Err   // an error is pending
)

// A Handler hears of one descriptor's readiness, on the loop.
type Handler interface{ Ready(Events) }

// HandlerFunc makes a function a Handler.
type HandlerFunc func(Events)

// Ready calls f.
func (f HandlerFunc) Ready(e Events) { f(e) }

// Key names a registration until it is unregistered. It is never 0.
type Key uint32

// NoDescriptor registers a Handler that gets no events, so that [SelectSet.Handlers] lists it.
const NoDescriptor = math.MinInt32

// Register watches fd for every condition. Loop only.
func (s *SelectSet) Register(fd int, h Handler) (Key, error) {
	key := s.keys.take()
	slot := s.keys.slot(key)
	if fd != NoDescriptor {
		if err := s.poller.Add(fd, epoll.Token{Slot: uint32(key), Generation: slot.generation}); err != nil {
			s.keys.release(key)
			return 0, err
		}
	}
	slot.handler, slot.fd = h, int32(fd)
	return key, nil
}

// Unregister ends a registration, even if it returns an error. Call it before
// closing the descriptor. Loop only.
func (s *SelectSet) Unregister(key Key) error {
	fd := s.keys.slot(key).fd
	if s.keys.release(key); fd == NoDescriptor {
		return nil
	}
	return s.poller.Delete(int(fd))
}

// Handlers yields the Handler of each registration, which may be unregistered
// meanwhile. Loop only.
func (s *SelectSet) Handlers() iter.Seq[Handler] {
	return func(yield func(Handler) bool) {
		for key := s.keys.last; key > 0; key-- {
			if h := s.keys.slot(key).handler; h != nil && !yield(h) {
				return
			}
		}
	}
}

const pageSize = 256

// keyTable grows by pages, so that growing leaves no garbage.
type keyTable struct {
	pages []*[pageSize]slot
	last  Key // the highest ever taken
	free  []Key
}

type slot struct {
	handler Handler
	fd      int32
	// generation tells an event of this registration from one of the slot's last.
	generation uint32
}

func (t *keyTable) slot(key Key) *slot { return &t.pages[(key-1)/pageSize][(key-1)%pageSize] }

func (t *keyTable) take() Key {
	if n := len(t.free); n > 0 {
		key := t.free[n-1]
		t.free = t.free[:n-1]
		return key
	}
	if t.last%pageSize == 0 {
		t.pages = append(t.pages, new([pageSize]slot))
	}
	t.last++
	return t.last
}

func (t *keyTable) release(key Key) {
	s := t.slot(key)
	s.handler = nil
	s.generation++
	t.free = append(t.free, key)
}

func (t *keyTable) lookup(token epoll.Token) Handler {
	if token.Slot == 0 {
		return nil
	}
	if s := t.slot(Key(token.Slot)); s.generation == token.Generation {
		return s.handler
	}
	return nil
}
