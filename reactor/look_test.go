package reactor

import (
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
)

var silent = endpoint.HandlerFunc(func(*endpoint.Conn, []byte) error { return nil })

// attachPipe returns a connection whose peer discards all that it gets.
func attachPipe(t *testing.T, r *Reactor, to *connSet, h endpoint.Handler) *endpoint.Conn {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		_, _ = io.Copy(io.Discard, theirs)
	}()
	c, err := r.attach(t.Context(), to, ours, addressesOf(ours), endpoint.Protocol{Handler: h}, "")
	require.NoError(t, err)
	return c
}

func TestShutdownWaitsForWorkThatMovesBehindItsLook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := New(Config{Portable: true})
		require.NoError(t, err)
		defer func() { require.NoError(t, r.Shutdown(t.Context())) }()
		accepted := attachPipe(t, r, r.adopted, silent)
		dialed := attachPipe(t, r, r.dialed, silent)
		looked, sent := make(chan struct{}), make(chan error, 1)
		require.NoError(t, accepted.Go(func() error {
			<-looked
			return dialed.Do(func() error {
				time.Sleep(time.Minute)
				sent <- accepted.Send([]byte("news"))
				return nil
			})
		}))
		move := sync.OnceFunc(func() {
			close(looked)
			time.Sleep(time.Second)
		})

		require.True(t, r.drain(t.Context(), r.stopIntake(), func() bool {
			defer move()
			return r.dialedAreBusy()
		}))
		require.NoError(t, <-sent)
	})
}

// lateVisit is a drainer that a shutdown reaches only after before has returned.
type lateVisit struct {
	drainer
	before func()
}

func (v lateVisit) Drain() {
	v.before()
	v.drainer.Drain()
}

type closesOnShutdown struct{ endpoint.Handler }

func (closesOnShutdown) OnShutdown(c *endpoint.Conn) error { return c.Close() }

func TestShutdownWaitsForATaskThatIsHandedToADialedConnectionWithOnShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := New(Config{Portable: true})
		require.NoError(t, err)
		defer func() { require.NoError(t, r.Shutdown(t.Context())) }()
		accepted := attachPipe(t, r, r.adopted, silent)
		dialed := attachPipe(t, r, r.dialed, closesOnShutdown{silent})
		watched, sent := make(chan struct{}), make(chan error, 1)
		require.NoError(t, accepted.Go(func() error {
			<-watched
			return dialed.Do(func() error {
				time.Sleep(time.Minute)
				sent <- accepted.Send([]byte("news"))
				return nil
			})
		}))
		all := r.stopIntake()
		all[0] = lateVisit{all[0], func() {
			close(watched)
			time.Sleep(time.Second)
		}}

		require.True(t, r.drain(t.Context(), all, r.dialedAreBusy))
		require.NoError(t, <-sent)
	})
}
