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

func TestShutdownWaitsForWorkThatMovesBehindItsLook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := New(Config{Portable: true})
		require.NoError(t, err)
		defer func() { require.NoError(t, r.Shutdown(t.Context())) }()
		connect := func(to *connSet) *endpoint.Conn {
			ours, theirs := net.Pipe()
			go func() {
				defer theirs.Close()
				_, _ = io.Copy(io.Discard, theirs)
			}()
			silent := endpoint.HandlerFunc(func(*endpoint.Conn, []byte) error { return nil })
			c, err := r.attach(t.Context(), to, ours, addressesOf(ours), endpoint.Protocol{Handler: silent}, "")
			require.NoError(t, err)
			return c
		}
		accepted, dialed := connect(r.adopted), connect(r.dialed)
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
