package websocket

import (
	"cmp"
	"math"
	"sync"
	"time"
)

const (
	defaultMaxMessage   = 1 << 20
	defaultCloseTimeout = 5 * time.Second
)

// settings is what the connections of one Upgrader or Dialer share.
type settings struct {
	client       bool
	maxMessage   int
	pingInterval time.Duration // 0 for no pings
	closeTimeout time.Duration // 0 for no limit
	pools        pools
}

// pools has what a connection needs only while it works on a message, apart from buffers.
type pools struct {
	broadcasts sync.Pool
	inflaters  sync.Pool
	deflaters  [maxWindow - minWindow + 1]sync.Pool // by window
}

// newSettings takes an Upgrader's or a Dialer's fields, and fills in the defaults.
func newSettings(client bool, maxMessage int, pingInterval, closeTimeout time.Duration) *settings {
	return &settings{
		client: client,
		// Users say "no limit" with the largest int, and sums must not overflow.
		maxMessage:   min(cmp.Or(max(maxMessage, 0), defaultMaxMessage), math.MaxInt/2),
		pingInterval: max(pingInterval, 0),
		closeTimeout: max(cmp.Or(closeTimeout, defaultCloseTimeout), 0),
	}
}
