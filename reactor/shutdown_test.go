package reactor_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func draining(s stopper) <-chan error { return testkit.Async(func() error { return drain(s) }) }

// hungUp expects the server's FIN, and answers it.
func hungUp(p *testkit.Peer) {
	p.ExpectEOF()
	_ = p.Close()
}

// awaitFree waits until nobody listens on addr, and then holds it until the test ends.
func awaitFree(t *testing.T, addr net.Addr) {
	t.Helper()
	testkit.Until(t, "the port to be free", func() bool {
		l, err := net.Listen("tcp", addr.String())
		if err == nil {
			t.Cleanup(func() { l.Close() })
		}
		return err == nil
	})
}

func TestOneConnectorShutsDownAlone(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s, b := start(t, cfg), newBlocker(t)
		leaving, staying := s.listen(b.protocol()), s.listen(echo)
		peers, bystander := block(t, leaving.Addr(), 1), served(dial(t, staying.Addr()))
		b.await(t, 1)
		stopped := draining(leaving)
		awaitFree(t, leaving.Addr())
		assert.Empty(t, stopped)
		b.release(peers)
		hungUp(peers[0])
		require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
		require.NoError(t, drain(leaving))

		served(bystander)
		served(dial(t, staying.Addr()))
		stats := s.Stats()
		require.Len(t, stats.Connectors, 1)
		assert.Equal(t, staying.Addr(), stats.Connectors[0].Addr)
		assert.EqualValues(t, 3, stats.Accepted, "the totals keep what it counted, once")
	})
}

func TestDrainOutOfTimeFreesThePortAndCutsNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		s, b := start(t, cfg), newBlocker(t)
		addr := s.listen(b.protocol()).Addr()
		peers := block(t, addr, 1)
		b.await(t, 1)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, s.Drain(ended), context.Canceled)
		l, err := net.Listen("tcp", addr.String())
		require.NoError(t, err)
		defer l.Close()
		b.release(peers)
		hungUp(peers[0])
		require.NoError(t, s.Drain(t.Context()))
	})
}

func TestShutdownAnswersClientsThatWereStillInTheBacklog(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		l, err := net.Listen("tcp", anyPort)
		require.NoError(t, err)
		peers := block(t, l.Addr(), 100)
		s := start(t, cfg)
		_, err = s.Adopt(l, echo)
		require.NoError(t, err)
		stopped := draining(s)
		for _, p := range peers {
			p.Expect("block")
			hungUp(p)
		}
		assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	})
}

func TestAHandlerMayStillDialWhileItsConnectionDrains(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		backend := start(t, reactor.Config{}).listen(echo).Addr().String()
		s, b := start(t, cfg), newBlocker(t)
		front := s.listen(handling(func(c *endpoint.Conn, msg []byte) error {
			b.blocked.Add(1)
			b.Wait()
			answer := make(chan string, 1)
			other, err := s.Dial(t.Context(), "tcp", backend, handling(func(_ *endpoint.Conn, msg []byte) error { answer <- string(msg); return nil }))
			if err == nil {
				err = other.Send(msg)
			}
			if err == nil {
				_, err = c.WriteString(<-answer)
			}
			return err
		}))
		peers := block(t, front.Addr(), 1)
		b.await(t, 1)
		stopped := draining(s)
		awaitFree(t, front.Addr())
		b.release(peers)
		hungUp(peers[0])
		assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	})
}

func TestAStopOutOfTimeAbortsAndDoesNotWaitForBlockedCallbacks(t *testing.T) {
	outOfTime := func(t *testing.T, s stopper) {
		err := drainWithin(10*time.Millisecond, s)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "aborted 3 connection")
	}
	for name, stop := range map[string]func(*testing.T, server, *reactor.Connector){
		"reactor":   func(t *testing.T, s server, _ *reactor.Connector) { outOfTime(t, s) },
		"connector": func(t *testing.T, _ server, c *reactor.Connector) { outOfTime(t, c) },
		"close":     func(t *testing.T, s server, _ *reactor.Connector) { assert.NoError(t, s.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, cfg reactor.Config) {
				testkit.NoLeaks(t)
				s, b := start(t, cfg), newBlocker(t)
				p, causes := witnessing(b)
				c := s.listen(p)
				peers := block(t, c.Addr(), 3)
				b.await(t, 3)
				stop(t, s, c)
				for _, p := range peers {
					_, err := p.Rest()
					testkit.RequireReset(t, err)
				}
				assert.Empty(t, causes, "OnClose must follow the blocked callback")
				b.Open()
				require.NoError(t, drain(s))
				require.Len(t, causes, 3)
				assert.ErrorIs(t, <-causes, endpoint.ErrAborted)
			})
		})
	}
}

func TestShutdownReturnsWithNoDescriptorLeft(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		before, s := testkit.Descriptors(), start(t, cfg)
		_, err := s.Dial(t.Context(), "tcp", s.listen(echo).Addr().String(), echo)
		require.NoError(t, err)
		require.NoError(t, drain(s))
		assert.Equal(t, before, testkit.Descriptors())
	})
}

func TestAnIdleReactorStopsCleanlyEvenWithAnEndedContext(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		s.listen(echo)
		assert.NoError(t, drainWithin(0, s))
	})
}

func TestEveryWayToStopMayRace(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		cfg.Pool = pool.Fixed(2)
		remote := start(t, reactor.Config{}).listen(echo).Addr().String()
		unlessStopped := func(err error) {
			if !errors.Is(err, endpoint.ErrAborted) && !errors.Is(err, net.ErrClosed) {
				assert.NoError(t, err)
			}
		}
		for round := range 100 {
			s := start(t, cfg)
			p, causes := witnessing(echo.Handler)
			c := s.listen(p)
			peers := block(t, c.Addr(), 3)
			racers := []func(){
				func() { assert.NoError(t, drain(s)) },
				func() { assert.NoError(t, drain(c)) },
				func() { assert.NoError(t, s.Serve(t.Context())) },
				func() { assert.NoError(t, s.Close()) },
				func() { _ = drainWithin(0, s) }, // It fails only if it is the one that aborts.
				func() { _, err := s.Listen("tcp", anyPort, echo); unlessStopped(err) },
				func() { _, err := s.Dial(t.Context(), "tcp", remote, echo); unlessStopped(err) },
				func() { assert.LessOrEqual(t, len(s.Conns()), len(peers)+1) },
			}
			var all sync.WaitGroup
			for i := range racers {
				all.Go(racers[(i+round)%len(racers)])
			}
			all.Wait()
			require.Zero(t, s.Stats().Open)
			require.Len(t, causes, int(c.Stats().Accepted))
			for _, p := range peers {
				_ = p.Close()
			}
		}
	})
}

func TestAHandlerMayCloseItsOwnReactor(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		dial(t, s.listen(handling(func(*endpoint.Conn, []byte) error { return s.Close() })).Addr()).Send("stop")
		assert.NoError(t, testkit.Receive(t, testkit.Async(func() error { return s.Serve(t.Context()) }), "Serve"))
	})
}
