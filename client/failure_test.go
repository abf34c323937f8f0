package client_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestLostConnectionFailsItsCallsWithTheCauseAndResendsNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*testkit.Peer)
		want string
	}{
		"reset":      {(*testkit.Peer).Reset, "connection reset"},
		"half-close": {(*testkit.Peer).HalfClose, "the server closed the connection"},
		"bad frame":  {func(p *testkit.Peer) { p.Send(strings.Repeat("x", 20)) }, "frame too large"},
		"cut frame":  {func(p *testkit.Peer) { p.Send("x"); p.HalfClose() }, "ended inside a frame"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, client.Config{Protocol: endpoint.Protocol{Codec: codec.Delimited(";", 9)}})
			a, b, c := s.start("a"), s.start("b"), s.start("c")
			server := s.accept()
			server.Expect("a;b;c;")
			server.Send("A;")
			tc.end(server)
			a.gets("A")
			cause := s.down()
			if name != "reset" || testkit.ShowsResets {
				assert.ErrorContains(t, cause, tc.want)
			}
			b.isLost(cause)
			c.isLost(cause)

			d := s.start("d")
			server = s.accept()
			server.Expect("d;")
			server.Send("D;")
			d.gets("D")
		})
	}
}

func TestMessageThatAnswersNoCallClosesTheConnection(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg   client.Config
		reply string
		stray string
	}{
		"in order":       {client.Config{}, "A\n", "stray\n"},
		"answered twice": {withIDs(client.Config{}), "1 A\n", "1 A\n"},
		"without an ID":  {withIDs(client.Config{}), "1 A\n", "stray\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, tc.cfg)
			call, server := s.start("a"), s.accept()
			server.Take(len(tc.reply))
			server.Send(tc.reply + tc.stray)
			call.gets("A")
			assert.ErrorContains(t, s.down(), `answers no call: "`+strings.TrimSpace(tc.stray))
		})
	}
}

func TestMuteServerIsNoticedEvenIfItPushes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStageInMemory(t, client.Config{Timeout: brief, OnPush: func([]byte) bool { return true }})
		server := s.accept()
		server.ExpectSilence(3 * brief) // An idle connection is left alone.
		began, call := time.Now(), s.start("a")
		testkit.Until(t, "the call to fail", func() bool { _, _ = io.WriteString(server, "news\n"); return len(call.outcome) > 0 })
		call.isLost(client.ErrTimeout, os.ErrDeadlineExceeded)
		assert.GreaterOrEqual(t, time.Since(began), brief)
		assert.ErrorIs(t, s.down(), client.ErrTimeout)
		s.accept()
	})
}

func TestServerThatReadsNothingIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStageInMemory(t, client.Config{Timeout: brief})
		s.accept()
		s.start(strings.Repeat("x", 15<<20)).isLost(client.ErrTimeout)
	})
}

func TestLongQueueThatMovesIsNotTakenForAMuteServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStageInMemory(t, client.Config{Timeout: roomy})
		var calls []pending
		for range 30 {
			calls = append(calls, s.start("a"))
		}
		server := s.accept()
		for _, call := range calls {
			server.Expect("a\n")
			time.Sleep(roomy / 20)
			server.Send("A\n")
			call.gets("A")
		}
	})
}

func TestOverdueCallWithAnIDFailsAloneAndKeepsItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStageInMemory(t, withIDs(client.Config{Timeout: roomy, MaxCalls: 2}))
		slow, server := s.start("slow"), s.accept()
		server.Expect("1 slow\n")
		quick := func() {
			call := s.start("quick")
			server.Expect("2 quick\n")
			server.Send("2 QUICK\n")
			call.gets("QUICK")
		}
		testkit.Until(t, "the slow call to fail", func() bool { quick(); return len(slow.outcome) > 0 })
		slow.isLost(client.ErrTimeout)
		quick()
		server.Send("1 LATE\n")
		quick()
		assert.Empty(t, s.downs)
	})
}

func TestConnectionThatIsFullOfOverdueCallsIsDialedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStageInMemory(t, withIDs(client.Config{Timeout: roomy, Protocol: endpoint.Protocol{OutputLimit: 9}}))
		quick, slow, server := s.start("a"), s.start("too large"), s.accept()
		server.Expect("1 a\n2 too large\n")
		time.Sleep(roomy / 2) // The reply then comes too late for the server to seem mute.
		server.Send("1 A\n")
		quick.gets("A")
		slow.isLost(client.ErrTimeout)
		next := s.start("b")
		server = s.accept()
		server.Expect("1 b\n")
		server.Send("1 B\n")
		next.gets("B")
	})
}

func TestServerThatOnlyAcceptsIsDialedLessAndLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStageInMemory(t, client.Config{})
		began := time.Now()
		for range 6 {
			s.accept().Close()
		}
		assert.GreaterOrEqual(t, time.Since(began), (10+20+40+80+160)*time.Millisecond)
	})
}

func TestCallsAvoidAConnectionThatIsDown(t *testing.T) {
	s := newStage(t, client.Config{Conns: 2})
	up, down := s.accept(), s.accept()
	require.NoError(t, s.listener.Close())
	down.Finish()
	require.Error(t, s.down())
	go io.Copy(up, up) //nolint:errcheck // it ends with the test
	testkit.Until(t, "the other to be in use", func() bool { _, err := s.Call(t.Context(), nil); return err == nil })
	for range 10 {
		s.start("a").gets("a")
	}
}

func TestLoginGoesFirstOnEveryConnectionAndMayFailIt(t *testing.T) {
	denied := errors.New("denied")
	s := newStage(t, client.Config{Login: func(call func([]byte) ([]byte, error)) error {
		reply, err := call([]byte("token"))
		if err == nil && string(reply) != "welcome" {
			return denied
		}
		return err
	}})
	for _, tc := range []struct {
		answer string
		want   error
	}{{"no\n", denied}, {"", io.ErrUnexpectedEOF}} {
		call, server := s.start("a"), s.accept()
		server.Expect("token\n")
		server.Send(tc.answer)
		server.HalfClose()
		_ = call.fails(tc.want, client.ErrNotSent)
		assert.ErrorIs(t, s.down(), tc.want)
	}
	call, server := s.start("b"), s.accept()
	server.Expect("token\n")
	server.ExpectSilence(moment)
	server.Send("welcome\n")
	server.Expect("b\n")
	server.Send("B\n")
	call.gets("B")
}

func TestMiddlewareThatRefusesTheConnectionFailsTheAttempt(t *testing.T) {
	refuse := func(c *endpoint.Conn, _ endpoint.Event) error { return c.Close() }
	s := newStage(t, client.Config{Protocol: endpoint.Protocol{Middleware: []endpoint.Middleware{refuse}}})
	assert.ErrorContains(t, s.start("a").fails(client.ErrNotSent), "closed")
}

func TestCallWithNobodyToTellStillTakesItsReply(t *testing.T) {
	s := newStage(t, client.Config{})
	require.NoError(t, s.Start([]byte("a"), nil))
	call := s.start("b")
	require.NoError(t, s.Start([]byte("c"), nil))
	server := s.accept()
	server.Expect("a\nb\nc\n")
	server.Send("A\nB\n")
	server.Reset()
	call.gets("B")
	assert.Error(t, s.down())
}

func TestPanicInDoneCostsItsConnectionAlone(t *testing.T) {
	s := newStage(t, client.Config{})
	require.NoError(t, s.Start([]byte("a"), func([]byte, error) { panic("kaboom") }))
	next, server := s.start("b"), s.accept()
	server.Expect("a\nb\n")
	server.Send("A\nB\n")
	next.isLost(endpoint.ErrPanic)
	s.accept()
}

func TestCloseFailsEveryCallEvenFromDone(t *testing.T) {
	s := newStage(t, client.Config{MaxCalls: 2})
	require.NoError(t, s.Start([]byte("a"), func([]byte, error) { s.Close() }))
	inFlight, server := s.start("b"), s.accept()
	server.Expect("a\nb\n")
	next, waiting := s.start("c"), s.start("d")
	server.Send("A\n")
	inFlight.isLost(net.ErrClosed)
	next.isLost(net.ErrClosed)
	_ = waiting.fails(net.ErrClosed, client.ErrNotSent)
	_, err := s.Call(t.Context(), []byte("e"))
	assert.ErrorIs(t, err, net.ErrClosed)
	rest, _ := server.Rest()
	assert.NotContains(t, string(rest), "d")
	assert.Empty(t, s.downs)
}

func TestCloseEndsALoginThatIsWaiting(t *testing.T) {
	s := newStage(t, client.Config{Timeout: -1, Login: func(call func([]byte) ([]byte, error)) error {
		_, err := call([]byte("token"))
		return err
	}})
	call := s.start("a")
	s.accept().Expect("token\n")
	require.NoError(t, s.Close())
	_ = call.fails(net.ErrClosed, client.ErrNotSent)
}

func TestShutdownWaitsForTheCallsInFlight(t *testing.T) {
	s := newStage(t, client.Config{})
	call, server := s.start("a"), s.accept()
	server.Expect("a\n")
	stopped := testkit.Async(func() error { return s.reactor.Shutdown(context.Background()) })
	server.ExpectSilence(brief)
	server.Send("A\n")
	call.gets("A")
	server.ExpectEOF()
	require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	_, err := s.Call(t.Context(), []byte("b"))
	assert.ErrorIs(t, err, net.ErrClosed)
	assert.Empty(t, s.downs)
}

func TestShutdownSendsTheCallsThatWereWaitingForAPlace(t *testing.T) {
	for name, cfg := range map[string]client.Config{"coalescing": {Coalesce: true}, "over MaxCalls": {MaxCalls: 1}} {
		t.Run(name, func(t *testing.T) {
			told := make(chan struct{})
			cfg.Protocol.Middleware = []endpoint.Middleware{func(_ *endpoint.Conn, e endpoint.Event) error {
				if e.Kind == endpoint.EventShutdown {
					defer close(told)
				}
				return e.Next()
			}}
			s := newStage(t, cfg)
			a, server := s.start("a"), s.accept()
			server.Expect("a\n")
			b := s.start("b")
			stopped := testkit.Async(func() error { return s.reactor.Shutdown(context.Background()) })
			testkit.Receive(t, told, "OnShutdown")
			assert.ErrorIs(t, s.Start([]byte("too late"), nil), net.ErrClosed)
			server.Send("A\n")
			server.Expect("b\n")
			server.Send("B\n")
			a.gets("A")
			b.gets("B")
			server.Finish()
			require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
		})
	}
}

func TestReactorCloseFailsTheCallsInFlightAndEndsTheDialing(t *testing.T) {
	s := newStage(t, client.Config{})
	call := s.start("a")
	s.accept().Expect("a\n")
	require.NoError(t, s.reactor.Close())
	call.isLost(endpoint.ErrAborted)
	testkit.Until(t, "calls to be refused", func() bool { return errors.Is(s.Start(nil, nil), net.ErrClosed) })
}

func TestCallMadeJustAfterAResetGoesOnTheNextConnection(t *testing.T) {
	conns, gate := make(chan *endpoint.Conn, 2), testkit.NewGate(t)
	s := newStage(t, client.Config{
		Protocol: endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) { conns <- c; return nil, nil }},
		OnPush:   func(msg []byte) bool { gate.Wait(); return string(msg) == "news" }, // It keeps OnClose from coming.
	})
	a, server := s.start("a"), s.accept()
	server.Expect("a\n")
	server.Send("news\n")
	testkit.Until(t, "OnPush", func() bool { return s.reactor.Stats().Dialed.Received > 0 })
	(<-conns).Abort(nil)
	b := s.start("b")
	gate.Open()
	a.isLost(endpoint.ErrAborted)
	server = s.accept()
	server.Expect("b\n")
	server.Send("B\n")
	b.gets("B")
}

func TestPanicInDoneOfAFailedCallCostsNoOtherCallItsOutcome(t *testing.T) {
	s := newStage(t, client.Config{})
	require.NoError(t, s.Start([]byte("a"), func([]byte, error) { panic("kaboom") }))
	next, server := s.start("b"), s.accept()
	server.Expect("a\nb\n")
	server.Reset()
	next.isLost()
	s.accept()
}
