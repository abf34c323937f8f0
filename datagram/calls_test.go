//go:build !wine

package datagram_test

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// sideBySide echoes each datagram from a call of Go, which counts itself and waits at the gate.
func sideBySide(started *atomic.Int64, gate *testkit.Gate) datagram.Protocol {
	return handling(func(p *datagram.Packet) error {
		if string(p.Data) == "quick" {
			return echo(p)
		}
		return p.Go(func() error {
			started.Add(1)
			gate.Wait()
			return echo(p)
		})
	})
}

func awaitCount(t *testing.T, count *atomic.Int64, want int64) {
	t.Helper()
	testkit.Until(t, "the count", func() bool { return count.Load() == want })
}

func (c *client) expectInAnyOrder(datagrams ...string) {
	c.t.Helper()
	var got []string
	for range datagrams {
		n, err := c.Read(c.buf[:])
		require.NoError(c.t, err)
		got = append(got, string(c.buf[:n]))
	}
	assert.ElementsMatch(c.t, datagrams, got)
}

// expectWaiting checks that a shutdown has not returned.
func expectWaiting(t *testing.T, stopped <-chan error) {
	t.Helper()
	assert.Never(t, func() bool { return testkit.Ready(stopped) }, 20*time.Millisecond, time.Millisecond)
}

func (s *server) beginShutdown() <-chan error {
	return testkit.Async(func() error { return within(testkit.Patience, s.reactor.Shutdown) })
}

func TestCallsOfGoRunSideBySideAndShutdownWaitsForThem(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		var started atomic.Int64
		gate := testkit.NewGate(t)
		cfg.Pool.Max = 2 // They take no place under it.
		s := serve(t, cfg, sideBySide(&started, gate))
		client := s.client()
		client.send(numbered(100)...)
		awaitCount(t, &started, 100)
		client.exchange("quick")
		assert.Greater(t, s.reactor.Stats().Buffered, int64(100*8<<10))

		stopped := s.beginShutdown()
		expectWaiting(t, stopped)
		gate.Open()
		require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
		client.expectInAnyOrder(numbered(100)...)
		assert.Zero(t, s.reactor.Stats().Buffered)
	})
}

func TestGoLimitHoldsUpOneSenderAndLosesNothing(t *testing.T) {
	var started atomic.Int64
	gate := testkit.NewGate(t)
	p := sideBySide(&started, gate)
	p.GoLimit = 3
	s := serve(t, reactor.Config{}, p)
	client := s.client()
	client.send(numbered(50)...)
	awaitCount(t, &started, 3)
	s.client().exchange("quick")
	assert.EqualValues(t, 3, started.Load())
	gate.Open()
	client.expectInAnyOrder(numbered(50)...)
}

func TestCallsOfGoWaitForMemory(t *testing.T) {
	var started atomic.Int64
	gate := testkit.NewGate(t)
	s := serve(t, reactor.Config{MaxBuffered: 512 << 10}, sideBySide(&started, gate))
	client := s.client()
	client.send(numbered(100)...)
	client.exchange("quick")
	testkit.Until(t, "the calls that fit", func() bool { return started.Load() > 30 })
	assert.Never(t, func() bool { return s.reactor.Stats().Buffered > 512<<10 }, 30*time.Millisecond, time.Millisecond)
	gate.Open()
	client.expectInAnyOrder(numbered(100)...)
}

func TestAFailedCallOfGoCostsNoOther(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(func(p *datagram.Packet) error {
		return p.Go(func() error {
			switch string(p.Data) {
			case "error":
				return errors.New("no such name")
			case "panic":
				panic("boom")
			case "exit":
				runtime.Goexit()
			}
			return p.Go(func() error { return echo(p) })
		})
	}))
	client := s.client()
	client.send("error", "panic", "exit")
	client.exchange("fine")
	s.awaitIdle()
	assert.EqualValues(t, 1, s.Stats().Errors)
	assert.EqualValues(t, 2, s.Stats().Panics)
	assert.Contains(t, s.log.String(), "no such name")
}

func TestShutdownOutOfTimeReportsABlockedCallOfGo(t *testing.T) {
	var started atomic.Int64
	gate := testkit.NewGate(t)
	p := sideBySide(&started, gate)
	p.GoLimit = 1
	s := serve(t, reactor.Config{}, p)
	s.client().send("running", "waiting")
	s.awaitReceived(2)
	awaitCount(t, &started, 1)
	require.ErrorContains(t, within(time.Millisecond, s.reactor.Shutdown), "aborted 1")
	assert.EqualValues(t, 1, s.Stats().Dropped)
	gate.Open()
	s.awaitIdle()
	assert.Contains(t, s.log.String(), net.ErrClosed.Error())
}
