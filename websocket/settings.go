package websocket

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint/kit"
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
	signatures   func(handler any) error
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
		signatures: kit.SignatureCheck(reflect.TypeFor[StreamHandler](), reflect.TypeFor[PongHandler](),
			reflect.TypeFor[WritableHandler](), reflect.TypeFor[ShutdownHandler](), reflect.TypeFor[CloseHandler]()),
	}
}

// checkHandler refuses a handler that has a callback which would never be called.
func (s *settings) checkHandler(h Handler) error {
	if h == nil {
		return errors.New("websocket: the Handler is nil")
	}
	if err := s.signatures(h); err != nil {
		return fmt.Errorf("websocket: %w", err)
	}
	return nil
}
