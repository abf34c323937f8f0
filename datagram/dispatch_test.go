//go:build !wine

package datagram_test

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

var oneWorker = pool.Fixed(1)

func TestEachSendersDatagramsStayInOrder(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := serve(t, cfg, handling(func(p *datagram.Packet) error {
			if p.Data[len(p.Data)-1] == '7' {
				time.Sleep(100 * time.Microsecond)
			}
			return echo(p)
		}))
		clients := []*client{s.client(), s.client(), s.client(), s.client(), s.client(), s.client()}
		// A round is small enough for the smallest usual receive buffer.
		for round := range slices.Chunk(numbered(600), 25) {
			for _, c := range clients {
				c.send(round...)
			}
			for _, c := range clients {
				c.expect(round...)
			}
		}
	})
}

func TestABlockedHandlerDelaysOnlyItsOwnSender(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		gate := testkit.NewGate(t)
		s := serve(t, cfg, blockingOn("block", gate))
		var blocked []*client
		for i := range 100 {
			blocked = append(blocked, s.client())
			blocked[i].send("block", "after")
			s.client().exchange("free")
		}
		gate.Open()
		for _, c := range blocked {
			c.expect("block", "after")
		}
	})
}

func TestNoReplyWaitsForAHandlerThatBlocks(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		first, second := testkit.NewGate(t), testkit.NewGate(t)
		cfg.SelectSets, cfg.Pool = 1, oneWorker
		s := serve(t, cfg, handling(func(p *datagram.Packet) error {
			if string(p.Data) == "first" {
				first.Wait()
				return nil
			}
			defer second.Wait()
			return echo(p)
		}))
		s.client().send("first")
		s.awaitReceived(1)
		// With a turn waiting behind it, the reply is gathered, and must not wait for either handler.
		early, late := s.client(), s.client()
		early.send("early")
		late.send("late")
		s.awaitReceived(3)
		first.Open()
		early.expect("early")
		second.Open()
		late.expect("late")
	})
}

func TestALongBacklogGoesToTheBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		const backlog = 150
		gate := testkit.NewGate(t)
		var handled, before atomic.Int64
		cfg.Pool = oneWorker
		s := serve(t, cfg, handling(func(p *datagram.Packet) error {
			gate.Wait()
			n := handled.Add(1)
			if string(p.Data) == "modest" {
				before.Store(n)
			}
			return nil
		}))
		s.client().send(numbered(backlog)...)
		s.client().send("modest")
		s.awaitReceived(backlog + 1)
		gate.Open()
		s.awaitIdle()
		assert.EqualValues(t, backlog+1, handled.Load())
		assert.Less(t, before.Load(), int64(backlog))
	})
}

func TestAFloodIsBoundedCountedAndLeavesRoomForOthers(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		const limit, flood = 32 << 10, 1000
		gate := testkit.NewGate(t)
		var handled atomic.Uint64
		s := serve(t, cfg, datagram.Protocol{Backlog: limit, Handler: datagram.HandlerFunc(func(p *datagram.Packet) error {
			if string(p.Data) == "modest" {
				return echo(p)
			}
			gate.Wait()
			handled.Add(1)
			return nil
		})})
		flooder := s.client()
		for sent := 0; sent < flood; s.awaitReceived(sent) {
			flooder.send(slices.Repeat([]string{strings.Repeat("x", 500)}, 50)...)
			sent += 50
		}
		assert.LessOrEqual(t, s.Stats().Backlog, limit/2+1024)
		s.client().exchange("modest")

		gate.Open()
		s.awaitIdle()
		assert.Positive(t, handled.Load())
		assert.Equal(t, flood-handled.Load(), s.Stats().Dropped)
		s.awaitLog("the backlog is full")
		assert.LessOrEqual(t, strings.Count(s.log.String(), "\n"), 10)
	})
}

func TestManySendersTogetherStayWithinTheBacklog(t *testing.T) {
	p := blockingOn("block", testkit.NewGate(t))
	p.Backlog = 8 << 10
	s := serve(t, reactor.Config{}, p)
	for range 100 {
		s.client().send("block")
	}
	s.awaitReceived(100)
	assert.LessOrEqual(t, s.Stats().Backlog, p.Backlog)
	assert.Positive(t, s.Stats().Dropped)
}

func TestATinyBacklogStillTakesALargeDatagram(t *testing.T) {
	s := serve(t, reactor.Config{}, datagram.Protocol{Handler: datagram.HandlerFunc(echo), Backlog: 1})
	s.client().exchange(strings.Repeat("x", 60000))
}

func TestABurstIsReadToItsEndWithNoFurtherTraffic(t *testing.T) {
	s, gate := stallReading(t, handling(echo), reactor.PacketConfig{})
	client := s.client()
	client.send(numbered(200)...)
	gate.Open()
	client.expect(numbered(200)...)
}

func TestAFailureCostsOneDatagram(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		cfg.Pool = oneWorker
		s := serve(t, cfg, handling(func(p *datagram.Packet) error {
			switch string(p.Data) {
			case "panic":
				panic("overboard")
			case "exit":
				runtime.Goexit()
			case "error":
				return errors.New("aground")
			}
			return echo(p)
		}))
		client := s.client()
		client.send("a", "panic", "b", "exit", "error", "c", "panic")
		client.expect("a", "b", "c")
		s.awaitReceived(7)
		s.awaitIdle()
		assert.EqualValues(t, 3, s.Stats().Panics)
		assert.EqualValues(t, 1, s.Stats().Errors)
		for _, want := range []string{"overboard", "runtime.Goexit", "aground", "dispatch_test.go", client.addr().String()} {
			assert.Contains(t, s.log.String(), want)
		}
	})
}

func TestDatagramsThatTheExecutorRefusesAreDropped(t *testing.T) {
	var willing atomic.Bool
	s := serve(t, reactor.Config{Executor: executor(func(job func()) error {
		if !willing.Load() {
			return errors.New("on strike")
		}
		go job()
		return nil
	})}, handling(echo))
	client := s.client()
	client.send("lost", "lost")
	testkit.Until(t, "the drops", func() bool { return s.Stats().Dropped == 2 })
	willing.Store(true)
	client.exchange("served")
	s.awaitLog("on strike")
}
