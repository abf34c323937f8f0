package http1

import (
	"context"
	"errors"
	"slices"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/reactor"
)

// ownReactor is the reactor that a [Server] has started for itself.
type ownReactor struct {
	*reactor.Reactor
	empty *reactor.Connector // stopped before it had any connection: see checkCaller
}

func newOwnReactor(cfg reactor.Config) (*ownReactor, error) {
	r, err := reactor.New(cfg)
	if err != nil {
		return nil, err
	}
	empty, err := r.Adopt(memnet.Listen(), Protocol(Std(nil)))
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	empty.StopAccepting()
	return &ownReactor{r, empty}, nil
}

// checkCaller returns an error if the caller is one of the callbacks that a shutdown waits for. The Reactor's Shutdown
// would say so too, but any other caller could leave that only by aborting the requests. A Connector that has no
// connections gives the same answer, with nothing to wait for or to abort.
func (r *ownReactor) checkCaller() error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := r.empty.Shutdown(ended); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// holdsOutput reports whether a response would be cut if the program ended now.
func (r *ownReactor) holdsOutput() bool {
	return slices.ContainsFunc(r.Conns(), func(c endpoint.ConnInfo) bool { return c.Pending > 0 })
}
