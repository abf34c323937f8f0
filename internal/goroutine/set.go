package goroutine

import (
	"sync"
	"sync/atomic"
)

// Identity is how a Worker is recognized: by its ID, or on a foreign executor by its Tag.
type Identity struct {
	ID  ID
	Tag Tag
}

// Set is a set of Workers. Its zero value is empty, and any goroutine may use it.
type Set struct {
	size atomic.Int64

	mu      sync.Mutex
	members map[Identity]struct{}
}

// Add puts w in the set, unless it is nil.
func (s *Set) Add(w Worker) {
	if w == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = map[Identity]struct{}{}
	}
	s.members[w.Identity()] = struct{}{}
	s.size.Store(int64(len(s.members)))
}

// Remove undoes Add.
func (s *Set) Remove(w Worker) {
	if w == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, w.Identity())
	s.size.Store(int64(len(s.members)))
}

// HasCaller reports whether the caller is in the set. That takes microseconds, unless the set is empty.
func (s *Set) HasCaller() bool {
	return s.size.Load() > 0 && (s.has(Identity{ID: Current()}) || s.has(Identity{Tag: CurrentTag()}))
}

func (s *Set) has(who Identity) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.members[who]
	return found
}

// Plain returns the Worker of a calling goroutine that belongs to no pool.
func Plain() Worker { return plain(Current()) }

type plain ID

func (p plain) Identity() Identity { return Identity{ID: ID(p)} }
func (p plain) IsCaller() bool     { return ID(p) == Current() }
func (plain) StandAside()          {}
func (plain) ComeBack()            {}
