package reactor_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestShutdownWaitsForAnExpectedDial(t *testing.T) {
	backend := start(t, reactor.Config{}).listen(echo).Addr().String()
	s := start(t, reactor.Config{})
	done := s.ExpectDial()
	stopped := draining(s)
	assert.Never(t, func() bool { return len(stopped) > 0 }, 50*time.Millisecond, 5*time.Millisecond)
	_, err := s.Dial(t.Context(), "tcp", backend, echo)
	require.NoError(t, err)
	done()
	assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
}

func TestShutdownReportsAnExpectedDialThatNeverComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := reactor.New(reactor.Config{Portable: true})
		require.NoError(t, err)
		r.ExpectDial()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err = r.Shutdown(ctx)
		assert.ErrorIs(t, err, endpoint.ErrUndelivered)
		assert.ErrorContains(t, err, "1 dial(s)")
	})
}

func TestDrainEndsWithCloseThoughADialIsExpected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := reactor.New(reactor.Config{Portable: true})
		require.NoError(t, err)
		r.ExpectDial()
		drained := testkit.Async(func() error { return r.Drain(t.Context()) })
		synctest.Wait()
		require.NoError(t, r.Close())
		assert.ErrorIs(t, testkit.Receive(t, drained, "Drain"), endpoint.ErrUndelivered)
	})
}
