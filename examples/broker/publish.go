package main

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"

	"github.com/wharf/wharf/endpoint"
)

// frames is some PUBs as one subscriber gets them. Each is "MSG subject ID [reply] size", and the payload.
type frames struct {
	bytes []byte
	// What they were made of. Subscribers that run the same program tend to have the same ID.
	id    string
	first *op
	count int
}

func (f *frames) of(msg []byte, pubs []op, id string) []byte {
	if f.first == &pubs[0] && f.count == len(pubs) && f.id == id {
		return f.bytes
	}
	b := f.bytes[:0]
	for i := range pubs {
		pub := &pubs[i]
		b = append(append(append(append(b, "MSG "...), pub.words[1].of(msg)...), ' '), id...)
		for _, word := range pub.words[2:pub.count] {
			b = append(append(b, ' '), word.of(msg)...)
		}
		b = append(append(append(b, "\r\n"...), pub.payload.of(msg)...), "\r\n"...)
	}
	*f = frames{b, id, &pubs[0], len(pubs)}
	return b
}

// scratch is the memory that publishing needs. It is pooled, so that idle clients hold none.
type scratch struct {
	audience audience
	frames   frames
}

var spareScratch = sync.Pool{New: func() any { return new(scratch) }}

// publish delivers the run of PUBs that has just been decoded.
func (s *session) publish(subject, msg []byte) {
	work := spareScratch.Get().(*scratch)
	to, f, pubs := &work.audience, &work.frames, s.codec.ops
	s.subjects.find(subject, to)
	for _, sub := range to.all {
		s.deliver(sub, f, msg, pubs)
	}
	for _, members := range to.queues {
		for pub := range pubs {
			for i, first := 0, rand.IntN(len(members)); i < len(members); i++ {
				if s.deliver(members[(first+i)%len(members)], f, msg, pubs[pub:pub+1]) {
					break
				}
			}
		}
	}
	clear(to.all)
	*work = scratch{audience{all: to.all[:0]}, frames{bytes: f.bytes}}
	spareScratch.Put(work)
}

// deliver reports whether sub has taken anything. It never waits.
func (s *session) deliver(sub *subscription, f *frames, msg []byte, pubs []op) bool {
	to := sub.owner
	if to == s && !s.options.Echo || to.slow.Load() {
		return false
	}
	if pubs = pubs[:sub.take(len(pubs))]; len(pubs) == 0 {
		return false
	}
	err := to.conn.TryWrite(f.of(msg, pubs, sub.id))
	if errors.Is(err, endpoint.ErrFull) && !to.slow.Swap(true) {
		to.dropSlow()
	}
	return err == nil
}

// dropSlow closes without an -ERR, as nats-server does. nats.go reconnects after a close, but
// gives up for good after "Slow Consumer".
func (s *session) dropSlow() {
	slog.Warn("dropping a slow subscriber", "addr", s.conn.RemoteAddr().String(), "pending", s.conn.Pending())
	s.conn.CloseWithCause(endpoint.ReasonSlow, endpoint.ErrSlowMember)
}
