package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// closePatience is how long Close waits while none of the calls that it waits for ends.
const closePatience = 2 * time.Second

var errCloseInCallback = errors.New("client: Close has begun, but its own callback cannot wait for the calls that have no done function")

// Close refuses new calls, and waits for those that were started with no done function, for as long as
// one gets its reply every 2 s. It then closes the connections. Other calls that have no reply by then fail
// with an error that matches [net.ErrClosed], and Close waits until they have been told.
//
// Its error says how many calls with no done function have failed, at any time, and wraps the first one's.
// Called from one of the Client's callbacks it does not wait, and returns an error if such calls are left.
// Closing again does nothing.
func (c *Client) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	if slices.ContainsFunc(c.links, (*link).isHeldUpByCaller) {
		go c.drain()
		if c.unattended.open.Load() > 0 {
			return errCloseInCallback
		}
	} else {
		c.drain()
	}
	return c.unattended.report()
}

func (c *Client) drain() {
	c.unattended.await()
	var busy []*link
	for _, l := range c.links {
		if hasCalls := l.close(); hasCalls {
			busy = append(busy, l)
		}
	}
	c.stop()
	limit := time.After(closePatience) // A done function may be waiting for a lock that the caller of Close holds.
	for _, l := range busy {
		select {
		case <-l.ended:
		case <-limit:
			return
		}
	}
}

// unattended is the calls that were started with no done function. Only Close can tell of their failure.
type unattended struct {
	open     atomic.Int64
	progress chan struct{} // holds a value if one has ended

	mu     sync.Mutex
	failed int64
	first  error
}

// note stands in for their done function.
func (u *unattended) note(_ []byte, err error) {
	if err != nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.first = cmp.Or(u.first, err)
		u.failed++
	}
	u.open.Add(-1)
	select {
	case u.progress <- struct{}{}:
	default:
	}
}

// await returns when all are over, or when none has ended for closePatience.
func (u *unattended) await() {
	for u.open.Load() > 0 {
		select {
		case <-u.progress:
		case <-time.After(closePatience):
			return
		}
	}
}

func (u *unattended) report() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	// The error of one that is still open is about to be errClosed.
	if n := u.failed + u.open.Load(); n > 0 {
		return fmt.Errorf("client: %d call(s) with no done function got no reply: %w", n, cmp.Or(u.first, errClosed))
	}
	return nil
}
