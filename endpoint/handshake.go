package endpoint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// maxHandshakes bounds the goroutines, and so the memory, of a host's handshakes.
	maxHandshakes = 1024
	// While others queue for a place, a handshake waits this long for its peer.
	crowdedPatience = time.Second
)

var errCrowdedOut = fmt.Errorf("the peer stalled for %v while other handshakes waited", crowdedPatience)

// handshakes runs TLS handshakes. One cannot resume after an error, so it waits for
// its peer on a goroutine, outside the pool. It keeps the Conn's turn meanwhile.
type handshakes struct {
	mu      sync.Mutex
	running int
	queue   []*Conn
}

func (h *handshakes) start(c *Conn) {
	c.x.tls.handedOff = true
	if c.alarmIsLate() {
		c.post()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running == maxHandshakes {
		// The oldest may have closed meanwhile. Theirs fail at once, and need no place.
		for len(h.queue) > 0 && h.queue[0].signals.Load()&stopped != 0 {
			go h.queue[0].handshake()
			h.queue[0], h.queue = nil, h.queue[1:]
		}
		h.queue = append(h.queue, c)
		return
	}
	h.running++
	go h.run(c)
}

func (h *handshakes) run(c *Conn) {
	// The successor gets a new goroutine, since a callback may end this one.
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if len(h.queue) == 0 {
			h.running--
			h.queue = nil
			return
		}
		// The newest first, so that a crowd of stalled peers is not ahead of an honest one.
		last := len(h.queue) - 1
		go h.run(h.queue[last])
		h.queue[last], h.queue = nil, h.queue[:last]
	}()
	c.handshake()
}

func (h *handshakes) crowded() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.queue) > 0
}

func (c *Conn) handshake() {
	c.mu.Lock()
	l := c.x.tls
	if c.site.dialed {
		l.conn = tls.Client(l, l.config)
	} else {
		l.conn = tls.Server(l, l.config)
	}
	c.mu.Unlock()

	err := ErrPanic
	defer func() {
		if err == ErrPanic { //nolint:errorlint // set above, and not replaced
			err = c.reportPanic(recover())
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		l.handshaking = false
		c.handshakeEnded(err)
		c.notify()
		c.x.changed = nil // Most connections never wait again.
		c.unschedule()
	}()
	l.handshaking = true
	err = l.conn.Handshake()
}

func (c *Conn) handshakeEnded(err error) {
	switch {
	case c.flags&(needHandshake|dead) != needHandshake:
	case errors.Is(err, errNoHandshake) && c.out.Len() == 0:
		c.close(ReasonOrderly, nil)
	case err != nil:
		c.handshakeFailed(err)
	default:
		c.flags &^= needHandshake
		c.x.tls.established = true
		c.active = c.now()
		c.decrypt()
		c.flush()
	}
	if !c.flags.has(closing) {
		c.signals.And(^wantRead)
	}
}

// handshakeFailed closes after any alert. What was written to be protected cannot leave.
func (c *Conn) handshakeFailed(err error) {
	err = fmt.Errorf("%w: handshake: %w", ErrTLS, err)
	if c.flags.has(broken) {
		c.x.cause = fmt.Errorf("%w: %w", err, c.x.cause)
	}
	c.blame(ReasonTLS, err)
	if c.out.Len() > 0 {
		c.undelivered(ReasonTLS, c.out.Len())
	}
	c.out.Release()
	c.out = nil
	c.flags &^= needHandshake
	c.close(ReasonTLS, nil)
	c.flush()
	c.notify()
}

// errNoHandshake ends a handshake that nothing went wrong with: Shutdown came
// first, or the peer left without a word, as a health check does.
var errNoHandshake = errors.New("it was called off")

// awaitRecord blocks the handshake until a whole record has arrived.
func (c *Conn) awaitRecord() error {
	l := c.x.tls
	for since := time.Now(); ; {
		switch {
		case c.flags&(needHandshake|dead) != needHandshake:
			return net.ErrClosed
		case l.recordSize() > 0:
			l.begun = true
			return nil
		case c.flags.has(sawEOF) && !l.begun && l.raw == nil && !c.site.dialed:
			return errNoHandshake
		case c.flags.has(sawEOF):
			return io.ErrUnexpectedEOF
		case c.signals.Or(wantRead)&readable != 0:
			c.fill()
			continue
		case c.calledOff():
			return errNoHandshake
		case time.Since(since) >= crowdedPatience && c.site.host.handshakes.crowded():
			return errCrowdedOut
		}
		patience := time.AfterFunc(crowdedPatience, c.nudge)
		c.sleep(context.Background())
		patience.Stop()
	}
}
