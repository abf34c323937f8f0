package kit_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

const limit = 8 << 20

// serve returns a Reactor with a small limit, and a function that gives the server's end of a new connection.
func serve(t *testing.T) (*reactor.Reactor, func() *endpoint.Conn) {
	r, err := reactor.New(reactor.Config{MaxBuffered: limit, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	opened := make(chan *endpoint.Conn, 1)
	connector, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		opened <- c
		return endpoint.HandlerFunc(testkit.Echo), nil
	}})
	require.NoError(t, err)
	return r, func() *endpoint.Conn {
		client, err := net.Dial("tcp", connector.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = client.Close() })
		return testkit.Receive(t, opened, "a connection")
	}
}

func TestBufferKeepsItsBytesAndCountsItsCapacity(t *testing.T) {
	r, connect := serve(t)
	c, want := connect(), testkit.Pattern(1, 900_000)
	var b kit.Buffer
	for i := 0; i < len(want); i += 1000 {
		switch {
		case i < 100_000:
			require.NoError(t, b.Grow(c, 1000))
		case i < 300_000:
			require.True(t, b.TryGrow(c, 1000))
		default:
			b.ForceGrow(c, 1000)
		}
		b.B = append(b.B, want[i:i+1000]...)
	}
	assert.Equal(t, want, b.B)
	testkit.Until(t, "it is counted", func() bool { return r.Stats().Buffered == int64(cap(b.B)) })
	b.Reset(c)
	testkit.Until(t, "it is given back", func() bool { return r.Stats().Buffered == 0 })
}

func TestGrowWaitsUntilMemoryComesBack(t *testing.T) {
	_, connect := serve(t)
	holder, c := connect(), connect()
	var held, other kit.Memory
	require.NoError(t, held.Reserve(t.Context(), holder, limit))

	var b kit.Buffer
	assert.False(t, b.TryGrow(c, limit))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, other.Reserve(ctx, c, limit), context.DeadlineExceeded)
	grown := testkit.Async(func() error { return b.Grow(c, limit) })
	held.Set(holder, 0)
	require.NoError(t, testkit.Receive(t, grown, "the room"))
}

func TestPeerThatStallsWithReservedMemoryIsDroppedForOthers(t *testing.T) {
	_, connect := serve(t)
	staller, c := connect(), connect()
	ended := make(chan error, 1)
	var held, window kit.Memory
	require.NoError(t, held.Reserve(t.Context(), staller, limit))
	window.Set(staller, 1000) // Other memory that comes and goes does not excuse it.
	window.Set(staller, 0)
	require.NoError(t, kit.Go(staller, func() error {
		var mu sync.Mutex
		mu.Lock()
		ended <- new(kit.Cond).WaitForPeer(staller, &mu, time.Time{})
		return nil
	}))
	require.NoError(t, new(kit.Memory).Reserve(t.Context(), c, limit))
	assert.ErrorIs(t, testkit.Receive(t, ended, "the end of the wait"), endpoint.ErrMemoryLimit)
}

func TestWaitEndsWithWakeOrDeadlineOrConnection(t *testing.T) {
	_, connect := serve(t)
	c := connect()
	var mu sync.Mutex
	var cond kit.Cond
	mu.Lock()
	require.ErrorIs(t, cond.Wait(c, &mu, time.Now().Add(time.Millisecond)), os.ErrDeadlineExceeded)
	assert.False(t, cond.Waiting())

	go func() {
		mu.Lock()
		defer mu.Unlock()
		cond.Wake()
	}()
	require.NoError(t, cond.Wait(c, &mu, time.Time{}))

	cause := errors.New("enough")
	go c.Abort(cause)
	assert.ErrorIs(t, cond.Wait(c, &mu, time.Now().Add(time.Hour)), cause)
}

func TestWriteDeadlineFailsWritesUntilItIsMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d kit.WriteDeadline
		expired := make(chan bool, 1)
		d.Set(time.Now().Add(time.Second), func(writing bool) { expired <- writing })
		require.ErrorIs(t, d.Do(func() error { return io.ErrShortWrite }), io.ErrShortWrite)
		require.ErrorIs(t, d.Do(func() error {
			assert.True(t, <-expired)
			return net.ErrClosed
		}), os.ErrDeadlineExceeded)
		require.ErrorIs(t, d.Do(func() error { return nil }), os.ErrDeadlineExceeded)
		d.Set(time.Time{}, nil)
		assert.NoError(t, d.Do(func() error { return nil }))
	})
}

func TestReportedPanicIsCountedAndLeavesTheConnectionOpen(t *testing.T) {
	r, connect := serve(t)
	c := connect()
	require.ErrorIs(t, c.ReportPanic("oops"), endpoint.ErrPanic)
	assert.EqualValues(t, 1, r.Stats().Panics)
	assert.NoError(t, c.Context().Err())
}

func TestClosingConnectionFreesAnUnfinishedMessage(t *testing.T) {
	const size = 2 << 20 // The pool hands out arrays this large in a fixed order.
	r, connect := serve(t)
	c, next := connect(), connect()
	var unfinished, reused kit.Buffer
	require.NoError(t, c.Do(func() error {
		unfinished.ForceGrow(c, size)
		unfinished.UseAsMessage(c)
		return nil
	}))
	testkit.Until(t, "it is counted", func() bool { return r.Stats().Buffered == size })
	c.Abort(nil)
	testkit.Until(t, "it is given back", func() bool { return r.Stats().Buffered == 0 })
	reused.ForceGrow(next, size)
	assert.Same(t, &unfinished.B[:1][0], &reused.B[:1][0], "the array is back in the pool")
}
