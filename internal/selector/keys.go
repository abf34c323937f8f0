package selector

import (
	"iter"
	"math"

	"github.com/wharf/wharf/internal/epoll"
)

// Events is a set of conditions on a descriptor.
type Events uint32

// The conditions, with the values that epoll gives them.
const (
	Readable   Events = 0x1
	Urgent     Events = 0x2
	Writable   Events = 0x4
	Failed     Events = 0x8
	Hangup     Events = 0x10
	PeerClosed Events = 0x2000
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

// Register watches fd for every condition. h may be called before it returns.
func (s *SelectSet) Register(fd int, h Handler) (Key, error) {
	s.mu.Lock()
	key := s.keys.take()
	slot := s.keys.slot(key)
	slot.handler = h
	slot.fd = int32(fd)
	token := epoll.Token{Slot: uint32(key), Generation: slot.generation}
	s.mu.Unlock()
	if fd == NoDescriptor {
		return key, nil
	}
	if err := s.poller.Add(fd, token); err != nil {
		s.release(key)
		return 0, err
	}
	return key, nil
}

// Unwatch ends a registration's events, even if it returns an error, and leaves its Handler
// listed. The descriptor may be closed afterwards. One last event may be on its way to the Handler.
func (s *SelectSet) Unwatch(key Key) error {
	s.mu.Lock()
	slot := s.keys.slot(key)
	fd := slot.fd
	slot.fd = NoDescriptor
	slot.generation++
	s.mu.Unlock()
	if fd == NoDescriptor {
		return nil
	}
	return s.poller.Delete(int(fd))
}

// Unregister is [SelectSet.Unwatch], and ends the registration.
func (s *SelectSet) Unregister(key Key) error {
	defer s.release(key)
	return s.Unwatch(key)
}

func (s *SelectSet) release(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys.slot(key).handler = nil
	s.keys.free = append(s.keys.free, key)
}

// Handlers yields the Handler of each registration, which may be unregistered meanwhile.
func (s *SelectSet) Handlers() iter.Seq[Handler] {
	return func(yield func(Handler) bool) {
		s.mu.Lock()
		last := s.keys.last
		s.mu.Unlock()
		for key := last; key > 0; key-- {
			s.mu.Lock()
			h := s.keys.slot(key).handler
			s.mu.Unlock()
			if h != nil && !yield(h) {
				return
			}
		}
	}
}

// handlerOf returns whom an event is for, or nil.
func (s *SelectSet) handlerOf(token epoll.Token) (h Handler) {
	if token.Slot == 0 {
		return nil
	}
	s.mu.Lock()
	if slot := s.keys.slot(Key(token.Slot)); slot.generation == token.Generation {
		h = slot.handler
	}
	s.mu.Unlock()
	return h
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
