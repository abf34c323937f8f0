package h2

import (
	"strings"
	"time"
)

// Some frames cost the client nothing to send, and carry no request. Of each such kind it may send a burst, and from
// then on so many a second. Each request that reaches a handler, and each piece of a body that moves, pays for one
// more of each kind, because clients rightly cancel and ping in step with their traffic.
const (
	rateBurst     = 2000
	ratePerSecond = 500

	maxSettings = 32 // entries in one frame
)

type frameKind int

const (
	resets      frameKind = iota // by the client, or by us for its faults
	pings                        // and their answers
	settings                     // and their acknowledgements
	emptyFrames                  // DATA with no data, PRIORITY, GOAWAY and unknown types
)

var kindNames = [...]string{"resets", "pings", "SETTINGS frames", "empty frames"}

// rates is a leaky bucket for each frameKind.
type rates struct {
	levels   [len(kindNames)]int32
	progress uint32    // Conn.progress, when the levels last fell
	since    time.Time // likewise
}

// count notes a frame of that kind, and fails if there have been too many.
func (c *Conn) count(kind frameKind) error {
	r, now := &c.rates, time.Now()
	const interval = time.Second / ratePerSecond
	leaked := now.Sub(r.since) / interval
	if r.since = r.since.Add(leaked * interval); leaked >= rateBurst {
		leaked, r.since = rateBurst, now
	}
	fall := int32(leaked) + int32(min(c.progress-r.progress, rateBurst))
	r.progress = c.progress
	for i := range r.levels {
		r.levels[i] = max(r.levels[i]-fall, 0)
	}
	if r.levels[kind]++; r.levels[kind] > rateBurst {
		return &Error{EnhanceYourCalm, "too many " + kindNames[kind] + " in a short time"}
	}
	return nil
}

func (c *Conn) countError(code Code) {
	if c.srv.CountError != nil {
		c.srv.CountError(strings.ToLower(code.String()))
	}
}
