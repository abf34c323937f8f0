package client

import (
	"bytes"
	"context"
)

// A class is the calls that wait for the same things, and so can share a queue.
type class uint8

// The classes, in the order in which they leave the line. What a Peer's handler sends is nested: a call
// of the other end's may be waiting for it.
const (
	answer class = iota
	login
	nestedNotice
	nestedCall
	outerNotice
	outerCall
	classes
)

// A call is any message that has a body. It stands in its link's line until it is sent, which is all that
// a notice or an answer needs. A request then stands in a session's table until it has its outcome.
// A call from the other end stands in a session's queue while its handler runs, and then becomes the answer.
type call struct {
	// Fixed, but for a call that becomes an answer.
	ctx     context.Context     // once that has ended, it is not sent
	done    func([]byte, error) // nil if the caller waits for ready
	handler *handlerContext     // the one that answers it, or has made it
	class   class
	kind    Kind

	// Under the link's lock while it is in a queue.
	id         uint32
	size       int // what it counts for there
	since      int // the watchdog's tick at which it entered the line or the table
	in         *queue
	prev, next *call
	body       []byte // what is to be sent, and later the reply
	err        error

	// These last when it is used again.
	ready chan struct{}
	run   func() error // serve
}

// newCall makes an outer call or notice a nested one if ctx is a handler's.
func (set *settings) newCall(ctx context.Context, class class, kind Kind, body []byte) *call {
	c, _ := set.spareCalls.Get().(*call)
	if c == nil {
		c = &call{ready: make(chan struct{}, 1)}
		c.run = c.serve
	}
	c.ctx = ctx
	c.class = class
	c.kind = kind
	c.id = 0
	c.body = body
	c.size = len(body)
	if set.peer != nil && class >= outerNotice {
		c.handler, _ = ctx.Value(handlerKey{}).(*handlerContext)
	}
	if c.handler != nil {
		c.class -= outerCall - nestedCall
	}
	return c
}

// recycle takes back a call that has had its outcome, and returns that.
func (set *settings) recycle(c *call) ([]byte, error) {
	reply, err := c.body, c.err
	c.body, c.ctx, c.done, c.handler = nil, nil, nil, nil
	set.spareCalls.Put(c)
	return reply, err
}

// wake gives the outcome to a caller that waits.
func (c *call) wake(reply []byte, err error) {
	c.body, c.err = bytes.Clone(reply), err
	c.ready <- struct{}{}
}

// A load is a number of calls, and the bytes of their requests.
type load struct{ calls, bytes int }

func (l load) plus(more load) load { return load{l.calls + more.calls, l.bytes + more.bytes} }

// A queue is calls in their order of arrival. They are its links, so it allocates nothing.
type queue struct {
	load
	first, last *call
}

func (q *queue) push(c *call) {
	c.in = q
	c.prev = q.last
	if q.last == nil {
		q.first = c
	} else {
		q.last.next = c
	}
	q.last = c
	q.calls++
	q.bytes += c.size
}

// leave takes c out of its queue.
func (c *call) leave() {
	q := c.in
	if c.prev == nil {
		q.first = c.next
	} else {
		c.prev.next = c.next
	}
	if c.next == nil {
		q.last = c.prev
	} else {
		c.next.prev = c.prev
	}
	c.in, c.prev, c.next = nil, nil, nil
	q.calls--
	q.bytes -= c.size
}
