package client

import (
	"bytes"
	"container/list"
	"context"
	"log/slog"
	"math"
	"runtime/debug"

	"github.com/wharf/wharf/internal/ring"
)

type class uint8

// The classes of call, in the order in which they leave the line.
const (
	nested class = iota // a Peer's handler has made it, so a call in flight may be waiting for it
	notice              // it only waits for a connection, on which its caller then writes
	outer
	classes
)

// A call stands in its link's line, then in one session's table, and then has its outcome. Whoever
// takes it out of the line or the table finishes it, after releasing the lock.
type call struct {
	// Fixed.
	done  func([]byte, error) // nil if the caller waits for ready
	class class

	// Under the link's lock.
	request []byte        // until it is sent
	place   *list.Element // in the line
	sentOn  *session      // while it is in that table
	id      uint32
	since   int // the watchdog's tick at which it entered the line or the table

	ready chan struct{}
	reply []byte
	err   error
}

func (set *settings) newCall(class class, request []byte, done func([]byte, error)) *call {
	c := set.spareCalls.Get().(*call)
	c.class = class
	c.request = request
	c.done = done
	return c
}

// recycle takes back a call that has had its outcome, and returns that.
func (set *settings) recycle(c *call) ([]byte, error) {
	reply, err := c.reply, c.err
	*c = call{ready: c.ready}
	set.spareCalls.Put(c)
	return reply, err
}

func (c *call) finish(reply []byte) {
	if c.done != nil {
		c.done(reply, c.err)
		return
	}
	c.reply = bytes.Clone(reply)
	c.ready <- struct{}{}
}

// wait reports whether the outcome came before ctx ended.
func (c *call) wait(ctx context.Context) bool {
	if ctx.Done() == nil {
		<-c.ready
		return true
	}
	select {
	case <-c.ready:
		return true
	case <-ctx.Done():
	}
	select {
	case <-c.ready:
		return true
	default:
		return false
	}
}

// finish is for calls that have no reply.
func finish(over []*call) {
	logged := false
	for _, c := range over {
		func() {
			// There may be no connection to blame, and the other calls still need their outcome.
			defer func() {
				if value := recover(); value != nil && !logged {
					logged = true
					slog.Error("wharf: panic in the done function of a failed call", "panic", value, "stack", string(debug.Stack()))
				}
			}()
			c.finish(nil)
		}()
	}
}

// A line is the calls that wait for a connection, or for a place on it. Each class has a list of its own,
// since one may be able to leave while another cannot.
type line struct {
	load
	lists [classes]list.List
}

func (l *line) push(c *call) {
	c.place = l.lists[c.class].PushBack(c)
	l.add(len(c.request))
}

func (l *line) pull(c *call) {
	l.lists[c.class].Remove(c.place)
	c.place = nil
	l.remove(len(c.request))
}

// first returns the oldest call of a class, or nil.
func (l *line) first(of class) *call {
	if front := l.lists[of].Front(); front != nil {
		return front.Value.(*call)
	}
	return nil
}

// fail takes out the calls that came before a tick.
func (l *line) fail(before int, err error) (over []*call) {
	for class := range classes {
		for c := l.first(class); c != nil && c.since < before; c = l.first(class) {
			l.pull(c)
			c.err = err
			over = append(over, c)
		}
	}
	return over
}

// restingIDs is how many IDs are free before one is used again, if MaxCalls allows. A server that
// answers twice is then likely to be noticed.
const restingIDs = 256

// A table is the calls on one connection that have had no reply. Each has an ID, even if that is not sent.
type table struct {
	load
	awaited int // the calls that have not been given up
	nested  int // those of them that handlers have made

	slots   []slot // the first is for ID 1
	free    ring.Ring[uint32]
	inOrder ring.Ring[uint32] // empty if replies carry IDs
}

type slot struct {
	call  *call // nil once it has been given up. Its reply may still come, so it keeps its ID.
	size  int
	taken bool
}

// nextID returns the ID for put.
func (t *table) nextID(maxCalls int) uint32 {
	if len(t.slots) < maxCalls && t.free.Len() < restingIDs {
		return uint32(len(t.slots) + 1)
	}
	return *t.free.At(0)
}

func (t *table) put(c *call, size int) {
	if int(c.id) > len(t.slots) {
		t.slots = append(t.slots, slot{})
	} else {
		t.free.Pop()
	}
	t.slots[c.id-1] = slot{c, size, true}
	t.add(size)
	t.awaited++
	if c.class == nested {
		t.nested++
	}
}

// take frees the oldest call's place if replies come in order, or else this ID's.
func (t *table) take(id uint32) (c *call, found bool) {
	if t.inOrder.Len() > 0 {
		id = t.inOrder.Pop()
	}
	if id == 0 || int64(id) > int64(len(t.slots)) || !t.slots[id-1].taken {
		return nil, false
	}
	s := &t.slots[id-1]
	s.taken = false
	t.remove(s.size)
	t.free.Push(id)
	return t.release(s), true
}

func (t *table) release(s *slot) *call {
	c := s.call
	if c != nil {
		s.call = nil
		c.sentOn = nil
		t.awaited--
		if c.class == nested {
			t.nested--
		}
	}
	return c
}

// giveUp fails the calls that were sent before a tick.
func (t *table) giveUp(before int, err error) (over []*call) {
	for i, s := range t.slots {
		if s.call != nil && s.call.since < before {
			s.call.err = err
			over = append(over, t.release(&t.slots[i]))
		}
	}
	return over
}

// failAll leaves the table empty. Calls that were in order fail in that order.
func (t *table) failAll(err error) (over []*call) {
	for t.inOrder.Len() > 0 {
		c, _ := t.take(0)
		c.err = err
		over = append(over, c)
	}
	over = append(over, t.giveUp(math.MaxInt, err)...)
	*t = table{}
	return over
}
