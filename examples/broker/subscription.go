package main

import (
	"strings"
	"sync/atomic"
)

type subscription struct {
	// Fixed.
	owner              *session
	pattern, queue, id string

	place int // in its node, under the tree's lock

	delivered atomic.Int64
	limit     atomic.Int64 // of that; 0 for none
}

// memory is about what a subscription takes if it shares no node of the tree.
func (sub *subscription) memory() int {
	return 2*len(sub.pattern) + len(sub.queue) + len(sub.id) + 320*(1+strings.Count(sub.pattern, "."))
}

// subscribe keeps the first subscription if an ID comes twice, as nats-server does.
func (s *session) subscribe(sub *subscription) {
	if s.subs == nil {
		s.subs = map[string]*subscription{}
	}
	if old := s.subs[sub.id]; old != nil && !old.isSpent() {
		return
	}
	s.unsubscribe(s.subs[sub.id])
	s.subs[sub.id] = sub
	s.subjects.add(sub)
	s.conn.Charge(sub.memory()) // so that MaxBuffered stops a client that subscribes without end
}

func (sub *subscription) isSpent() bool {
	limit := sub.limit.Load()
	return limit > 0 && sub.delivered.Load() >= limit
}

// unsubscribe ignores a subscription that is nil or has ended.
func (s *session) unsubscribe(sub *subscription) {
	if sub != nil && s.subs[sub.id] == sub {
		delete(s.subs, sub.id)
		s.subjects.remove(sub)
		s.conn.Charge(-sub.memory())
	}
}

// unsubscribeAfter counts the messages that have been delivered already too.
func (s *session) unsubscribeAfter(sub *subscription, limit int64) {
	if sub == nil {
		return
	}
	sub.limit.Store(limit)
	if sub.delivered.Load() >= limit {
		s.unsubscribe(sub)
	}
}

// take counts n messages as delivered, and returns how many of them are within the limit. Any
// publisher may call it.
func (sub *subscription) take(n int) int {
	after, limit := sub.delivered.Add(int64(n)), sub.limit.Load()
	if limit == 0 || after < limit {
		return n
	}
	left := max(limit-(after-int64(n)), 0)
	if left > 0 {
		_ = sub.owner.conn.Do(func() error { sub.owner.unsubscribe(sub); return nil }) // If this fails, OnClose does it.
	}
	return int(left)
}
