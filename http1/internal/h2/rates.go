package h2

import (
	"strings"
	"time"
)

// Some frames cost the client nothing to send, and carry no request. Of each such kind it may send a burst, and from
// then on so many a second. Each request, and each piece of a body that moves, pays for one more of each kind, because
// clients rightly ping in step with their traffic.
const (
	rateBurst     = 2000
	ratePerSecond = 500

	// resetsPerRequest is how many futile resets one request pays for. A busy server reads late, and then finds many of
	// an honest client's calls cancelled already.
	resetsPerRequest = 16

	maxSettings = 100 // entries in one frame, as in net/http
)

type frameKind int

const (
	refusals    frameKind = iota // our resets, for the client's faults
	pings                        // and their answers
	settings                     // and their acknowledgements
	emptyFrames                  // DATA with no data, PRIORITY, GOAWAY and unknown types
)

var kindNames = [...]string{"refused streams", "pings", "SETTINGS frames", "empty frames"}

// rates is a leaky bucket for each frameKind.
type rates struct {
	levels   [len(kindNames)]int32
	progress uint32    // Conn.progress, when the levels last fell
	since    time.Time // likewise

	futileResets int32 // those that no request has paid for
}

// count notes a frame of that kind, and fails if there have been too many.
func (c *Conn) count(kind frameKind) error {
	r, now := &c.rates, time.Now()
	const interval = time.Second / ratePerSecond
	leaked := now.Sub(r.since) / interval
	r.since = r.since.Add(leaked * interval)
	if leaked >= rateBurst {
		leaked, r.since = rateBurst, now
	}
	fall := int32(leaked) + int32(min(c.progress-r.progress, rateBurst))
	r.progress = c.progress
	for i := range r.levels {
		r.levels[i] = max(r.levels[i]-fall, 0)
	}
	r.levels[kind]++
	if r.levels[kind] > rateBurst {
		return &Error{EnhanceYourCalm, "too many " + kindNames[kind] + " in a short time"}
	}
	return nil
}

// weighResets follows the frames of one read, which have brought that many requests. Cancelling a request is free at any
// rate, since it costs no more than serving it. A reset is futile if its stream came in the same read, or was closed.
// Only a client that sends little else is flooding.
func (c *Conn) weighResets(requests int) error {
	unpaid := max(int(c.rates.futileResets)-resetsPerRequest*requests, 0)
	c.rates.futileResets = int32(unpaid)
	if unpaid > rateBurst+c.srv.MaxStreams { // Every stream may end just as the client cancels it.
		return &Error{EnhanceYourCalm, "too many resets that cancel no work"}
	}
	return nil
}

func (c *Conn) countError(code Code) {
	if c.srv.CountError != nil {
		c.srv.CountError(strings.ToLower(code.String()))
	}
}
