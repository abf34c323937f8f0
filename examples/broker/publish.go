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

// spareFrames keeps idle clients from holding a buffer each.
var spareFrames = sync.Pool{New: func() any { return new(frames) }}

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

// publish sends the run of PUBs that has just been decoded to the session's audience.
func (s *session) publish(msg []byte) {
	f, pubs := spareFrames.Get().(*frames), s.codec.ops
	for _, sub := range s.audience.all {
		s.deliver(sub, f, msg, pubs)
	}
	for _, members := range s.audience.queues {
		for pub := range pubs {
			for i, first := 0, rand.IntN(len(members)); i < len(members); i++ {
				if s.deliver(members[(first+i)%len(members)], f, msg, pubs[pub:pub+1]) {
					break
				}
			}
		}
	}
	f.first = nil
	spareFrames.Put(f)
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
		_ = to.conn.Do(to.dropSlow) // It fails only if the connection is closing already.
	}
	return err == nil
}

// dropSlow runs as one of the subscriber's own callbacks, whose small write may pass a full output.
func (s *session) dropSlow() error {
	slog.Warn("dropping a slow subscriber", "addr", s.conn.RemoteAddr().String(), "pending", s.conn.Pending())
	err := s.conn.Send([]byte("-ERR 'Slow Consumer'"))
	s.conn.CloseWithCause(endpoint.ReasonSlow, endpoint.ErrSlowMember)
	return err
}
