package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// echoLater echoes each line from work of its own, and so in any order.
func echoLater(c *endpoint.Conn, msg []byte) error {
	msg = bytes.Clone(msg)
	return c.Go(func() error {
		time.Sleep(rand.N(100 * time.Microsecond))
		return c.Send(msg)
	})
}

func serve(t testing.TB, k testkit.Case, echo endpoint.HandlerFunc) *testkit.Rig {
	return k.Start(t, reactor.Config{}, endpoint.Protocol{Codec: codec.Lines(1 << 20), Handler: echo})
}

// everyWay runs a test with replies matched by order, also with Coalesce, and by ID.
func everyWay(t *testing.T, cfg client.Config, test func(*testing.T, client.Config, endpoint.HandlerFunc)) {
	t.Run("in order", func(t *testing.T) { test(t, cfg, testkit.Echo) })
	coalescing := cfg
	coalescing.Coalesce = true
	t.Run("coalescing", func(t *testing.T) { test(t, coalescing, testkit.Echo) })
	t.Run("by ID", func(t *testing.T) { test(t, withIDs(cfg), echoLater) })
}

func TestManyCallersShareAFewConnectionsAndEachGetsItsOwnReply(t *testing.T) {
	everyWay(t, client.Config{Conns: 2, MaxCalls: 8}, func(t *testing.T, cfg client.Config, echo endpoint.HandlerFunc) {
		testkit.Each(t, func(t *testing.T, k testkit.Case) {
			rig, cfg := serve(t, k, echo), cfg
			cfg.Protocol.TLS = rig.PeerTLS
			c := connectOn(t, rig.Reactor, rig.Addr, cfg) // It has the case's transport too.
			var callers sync.WaitGroup
			for caller := range 32 {
				callers.Go(func() {
					var requests, replies [][]byte
					for i := range 30 {
						request := fmt.Appendf(nil, "%d %d %s", caller, i, strings.Repeat("x", i*i*2))
						reply, err := c.Call(t.Context(), request)
						assert.NoError(t, err)
						requests, replies = append(requests, request), append(replies, reply)
					}
					assert.Equal(t, requests, replies)
				})
			}
			callers.Wait()
			testkit.Until(t, "two connections", func() bool { return rig.Connector.Stats().Accepted == 2 })
		}, testkit.Accepted)
	})
}

func TestLostConnectionsAndCancelledCallsNeverMisdeliverOrRepeat(t *testing.T) {
	everyWay(t, client.Config{Conns: 2, MaxCalls: 4}, func(t *testing.T, cfg client.Config, echo endpoint.HandlerFunc) {
		var (
			seen            sync.Map
			count, answered atomic.Int32
			callers         sync.WaitGroup
		)
		rig := serve(t, testkit.Case{Transport: testkit.TCP}, func(c *endpoint.Conn, msg []byte) error {
			_, request, _ := strings.Cut(string(msg), "#")
			_, repeated := seen.LoadOrStore(request, true)
			assert.False(t, repeated, "%s came twice", request)
			switch count.Add(1) % 200 {
			case 0:
				c.Abort(nil)
			case 100:
				return c.Close()
			}
			return echo(c, msg)
		})
		c, _ := connect(t, rig.Addr, cfg)
		var notSent sync.Map
		check := func(request string, reply []byte, err error) {
			if err == nil {
				answered.Add(1)
				assert.Equal(t, request, string(reply))
			} else if errors.Is(err, client.ErrNotSent) {
				notSent.Store(request[1:], true)
			}
		}
		for caller := range 16 {
			callers.Go(func() {
				for i := range 300 {
					request := fmt.Sprintf("#%d.%d", caller, i)
					if i%3 == 0 {
						callers.Add(1) // A second outcome would make the count negative.
						done := func(reply []byte, err error) { check(request, reply, err); callers.Done() }
						if err := c.Start([]byte(request), done); err != nil {
							done(nil, err)
						}
						continue
					}
					ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{1: 200 * time.Microsecond, 2: time.Minute}[i%3])
					reply, err := c.Call(ctx, []byte(request))
					check(request, reply, err)
					cancel()
				}
			})
		}
		callers.Wait()
		require.NoError(t, rig.Shutdown())
		assert.Greater(t, answered.Load(), int32(1000))
		for request := range notSent.Range {
			_, came := seen.Load(request)
			assert.False(t, came, "%s was sent after all", request)
		}
	})
}

func TestRepliesWithIDsMayComeInAnyOrder(t *testing.T) {
	s := newStage(t, withIDs(client.Config{MaxCalls: 3}))
	a, b := s.start("a"), s.start("b")
	server := s.accept()
	server.Expect("1 a\n2 b\n")
	server.Send("2 B\n")
	b.gets("B")
	c, d := s.start("c"), s.start("d")
	server.Expect("3 c\n2 d\n")
	server.Send("2 D\n1 A\n3 C\n")
	a.gets("A")
	c.gets("C")
	d.gets("D")
}

func TestCancelledCallKeepsItsPlaceAndItsReplyReachesNobody(t *testing.T) {
	s := newStage(t, client.Config{MaxCalls: 1})
	server := s.accept()
	ctx, cancel := context.WithCancel(t.Context())
	call := func(request string) <-chan error {
		return testkit.Async(func() error { _, err := s.Call(ctx, []byte(request)); return err })
	}
	sent := call("sent")
	server.Expect("sent\n")
	waiting := call("waiting")
	server.ExpectSilence(moment)
	cancel()
	assert.Equal(t, context.Canceled, testkit.Receive(t, sent, "Call"))
	for _, result := range []<-chan error{waiting, call("too late")} {
		err := testkit.Receive(t, result, "Call")
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, client.ErrNotSent)
	}
	next := s.start("next")
	server.ExpectSilence(moment)
	server.Send("SENT\n")
	server.Expect("next\n")
	server.Send("NEXT\n")
	next.gets("NEXT")
}

func TestCallsInFlightAndCallsWaitingAreBounded(t *testing.T) {
	for name, cfg := range map[string]client.Config{"in number": {MaxCalls: 2}, "in bytes": {Protocol: endpoint.Protocol{OutputLimit: 2}}} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, cfg)
			calls := []pending{s.start("1"), s.start("2")}
			server := s.accept()
			server.Expect("1\n2\n")
			calls = append(calls, s.start("3"), s.start("4"))
			err := s.Start([]byte("refused"), func([]byte, error) { t.Error("done was called") })
			assert.ErrorIs(t, err, endpoint.ErrFull)
			assert.ErrorIs(t, err, client.ErrNotSent)
			patient := testkit.Async(func() []byte { reply, _ := s.Call(t.Context(), []byte("5")); return reply })
			for i, next := range []string{"3\n", "4\n", "5\n", ""} {
				server.ExpectSilence(moment)
				server.Send("ok\n")
				calls[i].gets("ok")
				server.Expect(next)
			}
			server.Send("last\n")
			assert.Equal(t, "last", string(testkit.Receive(t, patient, "Call")))
		})
	}
}

func TestCoalescedCallsLeaveAfterTheLastReplyOrOnTheNextConnection(t *testing.T) {
	s := newStage(t, client.Config{Coalesce: true})
	a, server := s.start("a"), s.accept()
	server.Expect("a\n")
	b, c := s.start("b"), s.start("c")
	server.ExpectSilence(moment)
	server.Send("A\n")
	server.Expect("b\nc\n")
	d := s.start("d")
	server.Send("B\n")
	server.ExpectSilence(moment)
	server.Reset()
	a.gets("A")
	b.gets("B")
	c.isLost()
	s.accept().Expect("d\n")
	require.NoError(t, s.Close())
	d.isLost()
}

func TestRequestThatTheCodecRefusesCostsOnlyItsCall(t *testing.T) {
	s := newStage(t, client.Config{MaxCalls: 2})
	a, b := s.start("a"), s.start("b")
	server := s.accept()
	server.Expect("a\nb\n")
	bad, c := s.start("two\nlines"), s.start("c")
	server.Send("A\nB\n")
	_ = bad.fails(codec.ErrCannotEncode, client.ErrNotSent)
	server.Expect("c\n")
	server.Send("C\n")
	a.gets("A")
	b.gets("B")
	c.gets("C")
	_, err := s.Call(t.Context(), []byte("two\nlines"))
	assert.ErrorIs(t, err, codec.ErrCannotEncode)
	assert.Empty(t, s.downs)
}

func TestLargeCallsStartedFromDoneDoNotDeadlock(t *testing.T) {
	c, _ := connect(t, serve(t, testkit.Case{Transport: testkit.TCP}, testkit.Echo).Addr, client.Config{MaxCalls: 8})
	request, finished := bytes.Repeat([]byte("x"), 1<<20), make(chan error, 8)
	var chain func(left int)
	chain = func(left int) {
		assert.NoError(t, c.Start(request, func(reply []byte, err error) {
			assert.Len(t, reply, len(request))
			if left == 0 || err != nil {
				finished <- err
			} else {
				chain(left - 1)
			}
		}))
	}
	for range cap(finished) {
		chain(4)
	}
	for range cap(finished) {
		assert.NoError(t, testkit.Receive(t, finished, "a chain of calls"))
	}
}

func TestPushesAreNotTakenForReplies(t *testing.T) {
	pushes := make(chan string, 3)
	s := newStage(t, client.Config{OnPush: func(msg []byte) bool {
		news, ok := strings.CutPrefix(string(msg), "!")
		if ok {
			pushes <- news
		}
		return ok
	}})
	server := s.accept()
	server.Send("!banner\n")
	call := s.start("a")
	server.Expect("a\n")
	server.Send("!news\nA\n")
	call.gets("A")
	assert.Equal(t, []string{"banner", "news"}, []string{<-pushes, <-pushes})
}

func TestEachConnectionGetsItsOwnCodecFromOpen(t *testing.T) {
	s := newStage(t, client.Config{Protocol: endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		end, err := c.ReadByte()
		c.SetCodec(codec.Delimited(string(end), 9))
		return nil, err
	}}})
	for _, end := range []string{";", "."} {
		call, server := s.start("a"), s.accept()
		server.Send(end)
		server.Expect("a" + end)
		server.Send("A" + end)
		call.gets("A")
		server.Finish()
		require.Error(t, s.down())
	}
}

func TestProtocolMayBeChosenByALPN(t *testing.T) {
	cert := testkit.NewCertificate(t)
	server := endpoint.ByALPN(cert.Server(), map[string]endpoint.Protocol{"v2": {Codec: codec.Varint(9), Handler: endpoint.HandlerFunc(testkit.Echo)}})
	rig := testkit.Case{Transport: testkit.TCP}.Start(t, reactor.Config{}, server)
	c, _ := connect(t, rig.Addr, client.Config{Protocol: endpoint.ByALPN(cert.Client(), map[string]endpoint.Protocol{"v2": {Codec: codec.Varint(9)}})})
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	reply, err := c.Call(ctx, []byte("hello"))
	require.NoError(t, err)
	assert.Equal(t, "hello", string(reply))
}

func TestNewRefusesAConfigThatCannotWork(t *testing.T) {
	lines := endpoint.Protocol{Codec: codec.Lines(9)}
	for want, cfg := range map[string]client.Config{
		"no Codec":      {},
		"has a Handler": {Protocol: endpoint.Protocol{Codec: lines.Codec, Handler: endpoint.HandlerFunc(testkit.Echo)}},
		"go together":   {Protocol: lines, AddID: withIDs(client.Config{}).AddID},
		"with IDs":      withIDs(client.Config{Protocol: lines, Coalesce: true}),
		"Conns is -1":   {Protocol: lines, Conns: -1},
	} {
		_, err := client.New(nil, "tcp", "127.0.0.1:1", cfg)
		assert.ErrorContains(t, err, want)
	}
}
