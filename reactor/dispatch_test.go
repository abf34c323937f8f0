package reactor_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestACustomExecutorRunsTheTurnsAndOneThatItRefusesCostsOneConnection(t *testing.T) {
	var refusing atomic.Bool
	errFull := errors.New("no room")
	s := start(t, reactor.Config{Executor: executorFunc(func(job func()) error {
		if refusing.Load() {
			return errFull
		}
		return spawn(job)
	})})
	p, causes := witnessing(echo.Handler)
	addr := s.listen(p).Addr()
	unlucky := served(dial(t, addr))
	assert.Zero(t, s.Stats().Pool)
	testkit.Until(t, "the turn to end", func() bool { return s.Conns()[0].State == "idle" })

	refusing.Store(true)
	unlucky.Send("ping")
	assert.ErrorIs(t, testkit.Receive(t, causes, "OnClose"), errFull)
	_, err := unlucky.Rest()
	testkit.RequireReset(t, err)

	refusing.Store(false)
	served(dial(t, addr)).Finish()
	assert.NoError(t, testkit.Receive(t, causes, "OnClose"))
}

func TestShutdownFinishesThoughTheExecutorRefusesEverything(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		workers := newPool(t, pool.Config{})
		s := start(t, cfg)
		p, causes := witnessing(echo.Handler)
		served(dial(t, s.listenWith(p, reactor.ConnectorConfig{Executor: workers}).Addr()))
		require.NoError(t, drain(workers))
		require.NoError(t, drain(s))
		assert.Len(t, causes, 1)
	})
}

func TestClosingThePoolThatLeadsTheLoopsAbortsTheNextTurnAndRefusesANewReactor(t *testing.T) {
	testkit.NoLeaks(t)
	workers := newPool(t, pool.Config{})
	cfg := reactor.Config{Dispatch: reactor.LeaderFollower, Executor: workers}
	s := start(t, cfg)
	p, causes := witnessing(echo.Handler)
	peer := served(dial(t, s.listen(p).Addr()))
	testkit.Until(t, "the turns to end", func() bool {
		st := workers.Stats()
		return st.Running+st.Queued == 0
	})

	workers.Close()
	peer.Send("ping")
	assert.ErrorIs(t, testkit.Receive(t, causes, "OnClose"), pool.ErrClosed)
	_, err := reactor.New(cfg)
	assert.ErrorIs(t, err, pool.ErrClosed)
}

func TestTheUsersPoolOutlivesTheReactor(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		workers := newPool(t, pool.Config{Max: 3})
		cfg.Executor = workers
		s := start(t, cfg)
		served(dial(t, s.listen(echo).Addr())).Finish()
		assert.Equal(t, 3, s.Stats().Pool.Max)
		require.NoError(t, drain(s))
		ran := make(chan struct{})
		require.NoError(t, workers.Submit(func() { close(ran) }))
		testkit.Receive(t, ran, "a job")
	})
}

func TestASaturatedPoolLeavesAnotherConnectorsResponsive(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		for _, saturated := range []int{0, 1} {
			own := newPool(t, pool.Fixed(2))
			cfg.Pool = pool.Fixed(2)
			s, b := start(t, cfg), newBlocker(t)
			connectors := []*reactor.Connector{s.listen(b.protocol()), s.listenWith(b.protocol(), reactor.ConnectorConfig{Executor: own})}
			peers := block(t, connectors[saturated].Addr(), 6)
			b.await(t, 2)
			for range 10 {
				served(dial(t, connectors[1-saturated].Addr())).Finish()
			}
			assert.EqualValues(t, 2, b.blocked.Load())
			b.release(peers)
		}
	})
}

func TestRaisingMaxStartsTheTurnsThatWait(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		workers := newPool(t, pool.Fixed(1))
		cfg.Executor = workers
		b := newBlocker(t)
		peers := block(t, start(t, cfg).listen(b.protocol()).Addr(), 5)
		testkit.Until(t, "four turns to wait", func() bool { return workers.Stats().Queued == 4 })
		b.await(t, 1)
		require.NoError(t, workers.Resize(1, 5))
		b.await(t, 5)
		b.release(peers)
	})
}

func TestThousandsOfBlockedHandlersDoNotStopTheRest(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		const crowd = 2000
		b := newBlocker(t)
		addr := start(t, cfg).listen(b.protocol()).Addr()
		peers := block(t, addr, crowd)
		b.await(t, crowd)
		served(dial(t, addr))
		b.release(peers)
	})
}

func TestLeadersKeepAcceptingAndPollingWhileTheOnlyWorkerBlocks(t *testing.T) {
	s := start(t, reactor.Config{SelectSets: 2, Dispatch: reactor.LeaderFollower, Pool: pool.Fixed(1)})
	b := newBlocker(t)
	addr := s.listen(b.protocol()).Addr()
	peers := block(t, addr, 20)
	testkit.Until(t, "the other turns to wait", func() bool { return s.Stats().Pool.Queued == 19 })
	b.await(t, 1)
	assert.Equal(t, 2, s.Stats().Pool.Leaders, "the two loops")
	assert.Len(t, s.Conns(), 20)
	b.release(peers)
}

func TestAHandlerOnTheOnlyWorkerMayDriveAnotherConnection(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		cfg.Pool = pool.Fixed(1)
		s := start(t, cfg)
		backend, answers := s.listen(echo), make(chan string, 1)
		front := s.listen(handling(func(c *endpoint.Conn, msg []byte) error {
			other, err := s.Dial(c.Context(), "tcp", backend.Addr().String(), endpoint.Protocol{
				Open: func(*endpoint.Conn) (endpoint.Handler, error) {
					return endpoint.HandlerFunc(func(other *endpoint.Conn, answer []byte) error {
						answers <- string(answer)
						return other.Do(other.Close)
					}), nil
				},
			})
			if err != nil {
				return err
			}
			return other.Send(msg)
		}))
		dial(t, front.Addr()).Send("relayed")
		assert.Equal(t, "relayed", testkit.Receive(t, answers, "the backend's answer"))
		s.awaitOpen(1)
	})
}

func TestALoopsLifeIsNotMeasuredAsAJobsRunTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, reactor.Config{Portable: true, Pool: pool.Config{Measure: true}})
		time.Sleep(time.Minute)
		require.NoError(t, drain(s))
		assert.Zero(t, s.Stats().Pool.RunTime)
	})
}

func TestLoopsRunOnThePoolAndKeepToItsMaxUnderEveryPolicy(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		for limit, running := range map[int]int{0: 6, 1: 1, 3: 3} {
			cfg.Pool.Max = limit
			s, b := start(t, cfg), newBlocker(t)
			peers := block(t, s.listen(b.protocol()).Addr(), 6)
			b.await(t, running)
			testkit.Until(t, "the pool to settle", func() bool {
				st := s.Stats().Pool
				return st.Leaders == cfg.SelectSets && st.Running == running && st.Queued == 6-running
			})
			b.release(peers)
		}
	})
}

func TestACallbackOnAForeignExecutorIsKnownOnlyToItsOwnReactor(t *testing.T) {
	cfg := reactor.Config{Executor: spawn}
	own, other := start(t, cfg), start(t, cfg)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	dial(t, own.listen(handling(func(c *endpoint.Conn, msg []byte) error {
		assert.NoError(t, drain(other))
		assert.ErrorContains(t, own.Drain(t.Context()), "cannot wait")
		assert.ErrorIs(t, <-testkit.Async(func() error { return own.Drain(ended) }), context.Canceled, "a goroutine that it starts")
		return c.Send(msg)
	})).Addr()).Exchange("ping")
}
