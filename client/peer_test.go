package client_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

type handler = func(context.Context, *client.Peer, []byte) ([]byte, error)

func echoCall(_ context.Context, _ *client.Peer, request []byte) ([]byte, error) { return request, nil }

func newReactor(t testing.TB) *reactor.Reactor {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

// end is one end of a connection between peers.
type end struct {
	*client.Peer
	reactor *reactor.Reactor
}

// announce has OnUp pass on each Peer.
func announce(cfg client.PeerConfig) (client.PeerConfig, <-chan *client.Peer) {
	up, onUp := make(chan *client.Peer, 64), cfg.OnUp
	cfg.OnUp = func(ctx context.Context, p *client.Peer) error {
		up <- p
		if onUp == nil {
			return nil
		}
		return onUp(ctx, p)
	}
	return cfg, up
}

func listenForPeers(t *testing.T, cfg client.PeerConfig) (*reactor.Reactor, string, <-chan *client.Peer) {
	cfg, up := announce(cfg)
	p, err := client.AcceptPeers(cfg)
	require.NoError(t, err)
	r := newReactor(t)
	connector, err := r.Listen("tcp", "127.0.0.1:0", p)
	require.NoError(t, err)
	return r, connector.Addr().String(), up
}

func dialPeer(t *testing.T, r *reactor.Reactor, addr net.Addr, cfg client.PeerConfig) *client.Peer {
	p, err := client.DialPeer(r, addr.Network(), addr.String(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

// pair connects two ends, each on a Reactor of its own.
func pair(t *testing.T, dialer, listener client.PeerConfig) (dialed, accepted end) {
	r, addr, up := listenForPeers(t, listener)
	tcp, err := net.ResolveTCPAddr("tcp", addr)
	require.NoError(t, err)
	dialer, dialerUp := announce(dialer)
	dialed.reactor = newReactor(t)
	dialed.Peer = dialPeer(t, dialed.reactor, tcp, dialer)
	testkit.Receive(t, dialerUp, "the dialer's OnUp")
	return dialed, end{testkit.Receive(t, up, "the listener's OnUp"), r}
}

// bothWays runs a test with a as the end that dials, and then as the one that accepts.
func bothWays(t *testing.T, test func(t *testing.T, connect func(a, b client.PeerConfig) (end, end))) {
	t.Parallel()
	t.Run("dialed", func(t *testing.T) {
		test(t, func(a, b client.PeerConfig) (end, end) { return pair(t, a, b) })
	})
	t.Run("accepted", func(t *testing.T) {
		test(t, func(a, b client.PeerConfig) (end, end) {
			dialed, accepted := pair(t, b, a)
			return accepted, dialed
		})
	})
}

// played returns an accepted Peer of lines, and the other end for the test to play.
func played(t *testing.T, cfg client.PeerConfig) (end, *testkit.Peer) {
	t.Parallel()
	cfg.Protocol.Codec = codec.Lines(1 << 20)
	r, addr, up := listenForPeers(t, cfg)
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	return end{testkit.Receive(t, up, "OnUp"), r}, testkit.NewPeer(t, conn)
}

// playedInMemory is played for a test in fake time.
func playedInMemory(t *testing.T, cfg client.PeerConfig) (end, *testkit.Peer) {
	cfg.Protocol.Codec = codec.Lines(1 << 20)
	cfg, up := announce(cfg)
	p, err := client.AcceptPeers(cfg)
	require.NoError(t, err)
	r, listener := newReactorInMemory(t), memnet.Listen()
	_, err = r.Adopt(listener, p)
	require.NoError(t, err)
	conn, err := listener.Dial(t.Context())
	require.NoError(t, err)
	return end{testkit.Receive(t, up, "OnUp"), r}, testkit.NewPeer(t, conn)
}

func (e end) ask(ctx context.Context, request string) <-chan outcome {
	return testkit.Async(func() outcome {
		reply, err := e.Call(ctx, []byte(request))
		return outcome{string(reply), err}
	})
}

func (e end) shutDown(t *testing.T) <-chan error {
	return testkit.Async(func() error { return e.reactor.Shutdown(t.Context()) })
}

func TestPeersCallAndNotifyEachOtherOnEveryTransport(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		notices := make(chan string, 2)
		cfg := client.PeerConfig{OnCall: echoCall, OnNotice: func(_ *client.Peer, msg []byte) error { notices <- string(msg); return nil }}
		listening, up := announce(cfg)
		p, err := client.AcceptPeers(listening)
		require.NoError(t, err)
		rig := k.Start(t, reactor.Config{}, p)
		cfg.Protocol.TLS = rig.PeerTLS
		dialed := dialPeer(t, rig.Reactor, rig.Addr, cfg)
		require.NoError(t, dialed.Notify(t.Context(), []byte("early")))
		assert.Equal(t, "early", testkit.Receive(t, notices, "a notice"))
		for _, p := range []*client.Peer{dialed, testkit.Receive(t, up, "OnUp")} {
			require.NoError(t, p.Notify(t.Context(), []byte("first")))
			require.NoError(t, p.NotifyBulk(t.Context(), []byte("second")))
			reply, err := p.Call(t.Context(), []byte("hello"))
			require.NoError(t, err)
			assert.Equal(t, "hello", string(reply))
			require.Len(t, notices, 2, "a reply follows the notices before its call")
			assert.Equal(t, []string{"first", "second"}, []string{<-notices, <-notices})
		}
		require.NoError(t, rig.Shutdown())
	}, testkit.Accepted)
}

// callBack passes a request back and forth as often as its first byte says.
func callBack(ctx context.Context, from *client.Peer, request []byte) ([]byte, error) {
	if request[0] == 0 {
		return request, nil
	}
	return from.Call(ctx, append([]byte{request[0] - 1}, request[1:]...))
}

func TestPeersThatFillTheLimitsBothWaysStillAnswerNestedCalls(t *testing.T) {
	for name, tc := range map[string]struct{ maxCalls, callers, size int }{
		"few places":  {8, 200, 16},
		"many bytes":  {0, 500, 32 << 10},
		"large calls": {0, 2, 5 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := client.PeerConfig{OnCall: callBack, MaxCalls: tc.maxCalls}
			a, b := pair(t, cfg, cfg)
			var callers sync.WaitGroup
			for i := range 2 * tc.callers {
				callers.Go(func() {
					request := append([]byte{3}, testkit.Pattern(uint64(i), tc.size)...)
					reply, err := []end{a, b}[i%2].Call(t.Context(), request)
					if assert.NoError(t, err) {
						assert.True(t, bytes.Equal(request[1:], reply[1:]))
					}
				})
			}
			callers.Wait()
		})
	}
}

func TestHandlersErrorCostsOnlyItsCall(t *testing.T) {
	_, other := played(t, client.PeerConfig{OnCall: func(_ context.Context, _ *client.Peer, request []byte) ([]byte, error) {
		text, fails := strings.CutPrefix(strings.ReplaceAll(string(request), "|", "\n"), "fail ")
		if fails {
			return nil, errors.New(text)
		}
		return []byte(text), nil
	}})
	for _, exchange := range [][2]string{
		{"C1 fail no\n", "F1 no\n"}, {"C2 fail a|b\n", `F2 "a\nb"` + "\n"}, {"P0\n", "O0 \n"}, {"C3 ok\n", "R3 ok\n"}, {"C4 a|b\n", "F4 codec"},
	} {
		other.Send(exchange[0])
		other.Expect(exchange[1])
	}
}

func TestCallerLearnsWhetherAHandlerRan(t *testing.T) {
	a, b := pair(t, client.PeerConfig{}, client.PeerConfig{OnCall: func(context.Context, *client.Peer, []byte) ([]byte, error) {
		return nil, errors.New("no such key")
	}})
	_, err := a.Call(t.Context(), nil)
	assert.Equal(t, client.PeerError("no such key"), err)
	_, err = b.Call(t.Context(), nil)
	assert.ErrorIs(t, err, client.ErrNotSent)
	assert.ErrorContains(t, err, "OnCall")
}

// untilCancelled returns a handler that says when it begins, and when its context has ended.
func untilCancelled() (h handler, began, ended chan struct{}) {
	began, ended = make(chan struct{}, 9), make(chan struct{}, 9)
	return func(ctx context.Context, _ *client.Peer, request []byte) ([]byte, error) {
		if string(request) == "wait" {
			began <- struct{}{}
			<-ctx.Done()
			ended <- struct{}{}
		}
		return request, ctx.Err()
	}, began, ended
}

func TestHandlerHearsThatItsCallerHasGivenUp(t *testing.T) {
	bothWays(t, func(t *testing.T, connect func(a, b client.PeerConfig) (end, end)) {
		h, began, ended := untilCancelled()
		a, _ := connect(client.PeerConfig{MaxCalls: 1}, client.PeerConfig{OnCall: h})
		conn := a.Conn()
		for _, want := range []error{context.Canceled, net.ErrClosed} {
			require.Equal(t, outcome{reply: "quick"}, testkit.Receive(t, a.ask(t.Context(), "quick"), "a reply"))
			require.Same(t, conn, a.Conn())
			ctx, cancel := context.WithCancel(t.Context())
			result := a.ask(ctx, "wait")
			testkit.Receive(t, began, "the handler")
			switch {
			case errors.Is(want, context.Canceled):
				cancel()
			case errors.Is(want, net.ErrClosed):
				require.NoError(t, a.Close())
			}
			assert.ErrorIs(t, testkit.Receive(t, result, "Call").err, want)
			testkit.Receive(t, ended, "the handler's context to end")
			cancel()
		}
	})
}

func TestCancellationPassesThroughNestedCalls(t *testing.T) {
	h, began, ended := untilCancelled()
	a, _ := pair(t, client.PeerConfig{OnCall: h}, client.PeerConfig{OnCall: func(ctx context.Context, from *client.Peer, request []byte) ([]byte, error) {
		return from.Call(ctx, request)
	}})
	ctx, cancel := context.WithCancel(t.Context())
	a.ask(ctx, "wait")
	testkit.Receive(t, began, "the inner handler")
	cancel()
	testkit.Receive(t, ended, "its context to end")
}

func TestPeerThatHasFinishedSendingStillGetsItsAnswers(t *testing.T) {
	_, other := played(t, client.PeerConfig{OnCall: func(_ context.Context, from *client.Peer, _ []byte) ([]byte, error) {
		_, err := from.Call(context.Background(), []byte("back"))
		return fmt.Append(nil, err != nil), nil
	}})
	other.Send("C1 a\n")
	other.Expect("C1 back\n")
	other.HalfClose()
	rest, err := other.Rest()
	require.NoError(t, err)
	assert.Contains(t, string(rest), "R1 true\n")
}

func TestDialedPeerComesBackAndAnAcceptedOneEnds(t *testing.T) {
	lives, downs := make(chan context.Context, 9), make(chan error, 9)
	a, b := pair(t, client.PeerConfig{
		OnUp:   func(ctx context.Context, _ *client.Peer) error { lives <- ctx; return nil },
		OnDown: func(cause error) { downs <- cause },
	}, client.PeerConfig{OnCall: echoCall})
	first := testkit.Receive(t, lives, "OnUp")
	require.NoError(t, b.Close())
	assert.ErrorContains(t, testkit.Receive(t, downs, "OnDown"), "the peer closed")
	assert.Equal(t, outcome{reply: "again"}, testkit.Receive(t, a.ask(t.Context(), "again"), "a reply"))
	assert.NoError(t, testkit.Receive(t, lives, "OnUp").Err())
	assert.ErrorIs(t, a.Notify(first, nil), client.ErrNotSent)
	assert.ErrorIs(t, b.Notify(t.Context(), nil), net.ErrClosed)
}

func TestFailureOfACallbackEndsItsConnection(t *testing.T) {
	oops := errors.New("oops")
	for name, cfg := range map[string]client.PeerConfig{
		"OnUp":           {OnUp: func(context.Context, *client.Peer) error { return oops }},
		"OnUp's panic":   {OnUp: func(context.Context, *client.Peer) error { panic(oops) }},
		"OnNotice":       {OnNotice: func(*client.Peer, []byte) error { return oops }},
		"OnCall's panic": {OnCall: func(context.Context, *client.Peer, []byte) ([]byte, error) { panic(oops) }},
	} {
		t.Run(name, func(t *testing.T) {
			downs := make(chan error, 64)
			cfg.OnDown = func(cause error) { downs <- cause }
			_, b := pair(t, cfg, client.PeerConfig{})
			if cfg.OnNotice != nil {
				require.NoError(t, b.Notify(t.Context(), nil))
			} else if cfg.OnCall != nil {
				b.ask(t.Context(), "a")
			}
			assert.ErrorContains(t, testkit.Receive(t, downs, "OnDown"), "oops")
		})
	}
}

func TestBadMessageFromAPeerClosesItsConnection(t *testing.T) {
	for msg, want := range map[string]string{
		"hello": "a letter and an ID", "C99999999999 a": "a letter and an ID", "Z1 a": "unknown", "R0 a": "no call", "R7 a": "no call", "N0 a": "OnNotice",
	} {
		t.Run(msg, func(t *testing.T) {
			p, other := played(t, client.PeerConfig{})
			result := p.ask(t.Context(), "a")
			other.Expect("C1 a\n")
			other.Send(msg + "\n")
			err := testkit.Receive(t, result, "Call").err
			assert.ErrorIs(t, err, endpoint.ErrBadMessage)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestSilentPeerIsPingedAndThenTakenForDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := playedInMemory(t, client.PeerConfig{Protocol: endpoint.Protocol{SilenceTimeout: roomy}})
		other.Expect("P0 \n")
		assert.ErrorIs(t, testkit.Receive(t, p.ask(t.Context(), "a"), "Call").err, endpoint.ErrSilenceTimeout)
	})
}

func TestHeartbeatsKeepALinkWhoseReaderIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := playedInMemory(t, client.PeerConfig{
			Protocol: endpoint.Protocol{SilenceTimeout: roomy},
			OnNotice: func(*client.Peer, []byte) error { time.Sleep(2 * roomy); return nil },
		})
		other.Send("N0 a\n")
		for range 12 {
			other.Expect("P0 \n")
			other.Send("O0 \n")
		}
		assert.NoError(t, p.Conn().Context().Err())
	})
}

func TestPeersOverdueCallIsCancelledAndCostsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := playedInMemory(t, client.PeerConfig{Timeout: roomy, MaxCalls: 1})
		slow := p.ask(t.Context(), "slow")
		other.Expect("C1 slow\nX1 \n")
		assert.ErrorIs(t, testkit.Receive(t, slow, "Call").err, client.ErrTimeout)
		other.Send("F1 cancelled\n")
		next := p.ask(t.Context(), "next")
		other.Expect("C1 next\n")
		other.Send("R1 NEXT\n")
		assert.Equal(t, outcome{reply: "NEXT"}, testkit.Receive(t, next, "a reply"))
	})
}

func TestPeerOverTheLimitWaitsUnlessItOwesAReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, release := make(chan string, 9), make(chan struct{}, 9)
		p, other := playedInMemory(t, client.PeerConfig{MaxCalls: 1, OnCall: func(_ context.Context, _ *client.Peer, request []byte) ([]byte, error) {
			began <- string(request)
			<-release
			return request, nil
		}})
		other.Send("C1 a\nC2 b\nC3 c\n")
		assert.Equal(t, "a", testkit.Receive(t, began, "a handler"))
		other.ExpectSilence(moment)
		assert.Empty(t, began)
		release <- struct{}{}
		other.Expect("R1 a\n")
		assert.Equal(t, "b", testkit.Receive(t, began, "a handler"))

		result := p.ask(t.Context(), "mine")
		other.Expect("C1 mine\nU3 it has too many calls")
		other.Send("R1 yours\n")
		assert.Equal(t, outcome{reply: "yours"}, testkit.Receive(t, result, "a reply"))
		close(release)
	})
}

func TestPeerThatNeverReadsStaysBounded(t *testing.T) {
	cases := map[string]bool{"it is not read": false}
	if testkit.ShowsResets { // Under Wine, a write that a reset interrupts may never return.
		cases["it is dropped if it owes a reply"] = true
	}
	for name, owesReply := range cases {
		t.Run(name, func(t *testing.T) {
			var handled atomic.Int32
			reply := bytes.Repeat([]byte("x"), 64<<10)
			p, other := played(t, client.PeerConfig{MaxCalls: 64, OnCall: func(context.Context, *client.Peer, []byte) ([]byte, error) {
				handled.Add(1)
				return reply, nil
			}})
			flood := bytes.Repeat([]byte("C1 a\nP0\n"), 1<<20)
			if owesReply {
				result := p.ask(t.Context(), "mine")
				other.Expect("C1 mine\n")
				other.Pour(flood)
				assert.ErrorContains(t, testkit.Receive(t, result, "Call").err, "does not read")
			} else {
				other.Pour(flood)
				testkit.Until(t, "the handlers to stop", func() bool {
					before := handled.Load()
					time.Sleep(brief)
					return before > 0 && handled.Load() == before
				})
				assert.NoError(t, p.Conn().Context().Err())
			}
			assert.Less(t, handled.Load(), int32(1000))
			assert.Less(t, p.Conn().Pending(), int64(16<<20))
		})
	}
}

func TestNotifyWaitsForAPeerThatDoesNotReadButNeverInACallback(t *testing.T) {
	inside := make(chan error, 2)
	p, other := played(t, client.PeerConfig{OnNotice: func(from *client.Peer, _ []byte) error {
		var err error
		for i := 0; err == nil && i < 128; i++ { // The system may have made more room meanwhile.
			err = from.Notify(context.Background(), bytes.Repeat([]byte("x"), 512<<10))
		}
		inside <- err
		_, err = from.Call(context.Background(), nil)
		inside <- err
		return nil
	}})
	var err error
	for piece, sent := bytes.Repeat([]byte("x"), 512<<10), 0; err == nil; sent += len(piece) {
		require.Less(t, sent, 64<<20)
		ctx, cancel := context.WithTimeout(t.Context(), roomy/2)
		err = p.Notify(ctx, piece)
		cancel()
	}
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	other.Send("N0 a\n")
	assert.ErrorIs(t, testkit.Receive(t, inside, "Notify"), endpoint.ErrFull)
	assert.ErrorIs(t, testkit.Receive(t, inside, "Call"), client.ErrNotSent)
}

func TestShutdownOfEitherEndFinishesTheCallsInFlightBothWays(t *testing.T) {
	bothWays(t, func(t *testing.T, connect func(a, b client.PeerConfig) (end, end)) {
		gate, began := testkit.NewGate(t), make(chan struct{}, 2)
		cfg := client.PeerConfig{OnCall: func(ctx context.Context, from *client.Peer, request []byte) ([]byte, error) {
			if string(request) == "slow" {
				began <- struct{}{}
				gate.Wait()
				request = []byte("\x02done")
			}
			return callBack(ctx, from, request)
		}}
		a, b := connect(cfg, cfg)
		fromA, fromB := a.ask(t.Context(), "slow"), b.ask(t.Context(), "slow")
		testkit.Receive(t, began, "a handler")
		testkit.Receive(t, began, "the other")
		stopped := a.shutDown(t)
		time.Sleep(brief)
		require.Empty(t, stopped)
		gate.Open()
		assert.Equal(t, outcome{reply: "\x00done"}, testkit.Receive(t, fromA, "a reply"))
		assert.Equal(t, outcome{reply: "\x00done"}, testkit.Receive(t, fromB, "a reply"))
		assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	})
}

func TestShutdownUnderLoadAnswersEveryCallThatWasSent(t *testing.T) {
	for name, stops := range map[string][]int{"the dialer": {0}, "the listener": {1}, "both": {0, 1}} {
		t.Run(name, func(t *testing.T) {
			var answered, notified, noticed atomic.Int32
			cfg := client.PeerConfig{OnCall: callBack, MaxCalls: 32, OnNotice: func(*client.Peer, []byte) error { noticed.Add(1); return nil }}
			a, b := pair(t, cfg, cfg)
			var callers sync.WaitGroup
			for i := range 32 {
				callers.Go(func() {
					for p := []end{a, b}[i%2]; ; answered.Add(1) {
						_, err := p.Call(t.Context(), []byte{2})
						if err == nil {
							err = p.Notify(t.Context(), nil)
						}
						if err != nil {
							assert.ErrorIs(t, err, client.ErrNotSent)
							return
						}
						notified.Add(1)
					}
				})
			}
			testkit.Until(t, "some calls", func() bool { return answered.Load() > 500 })
			for _, i := range stops {
				callers.Go(func() { assert.NoError(t, []end{a, b}[i].reactor.Shutdown(t.Context())) })
			}
			callers.Wait()
			testkit.Until(t, "every notice", func() bool { return noticed.Load() == notified.Load() })
		})
	}
}

func TestShutdownDoesNotWaitLongForAGoodbye(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := playedInMemory(t, client.PeerConfig{OnCall: echoCall})
		stopped := p.shutDown(t)
		other.Expect("S0 \n")
		other.Send("C1 on its way\n")
		other.Expect("R1 on its way\n")
		other.ExpectEOF()
		other.Close()
		assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	})
}

// callsOnly is a Format that has nothing but calls and replies.
type callsOnly struct{}

func (callsOnly) Append(dst []byte, kind client.Kind, id uint32, body []byte) []byte {
	if kind != client.KindCall && kind != client.KindReply {
		return nil
	}
	return append(binary.BigEndian.AppendUint16(append(dst, byte(kind)), uint16(id)), body...)
}

func (callsOnly) Cut(msg []byte) (client.Kind, uint32, []byte, error) {
	return client.Kind(msg[0]), uint32(binary.BigEndian.Uint16(msg[1:])), msg[3:], nil
}

func TestFormatNeedsOnlyCallsAndReplies(t *testing.T) {
	cfg := client.PeerConfig{Format: callsOnly{}, OnCall: callBack}
	a, _ := pair(t, cfg, cfg)
	assert.Equal(t, outcome{reply: "\x00a"}, testkit.Receive(t, a.ask(t.Context(), "\x03a"), "a reply"))
	assert.ErrorContains(t, a.Notify(t.Context(), nil), "no Kind 'N'")
	assert.NoError(t, testkit.Receive(t, a.shutDown(t), "Shutdown"))
}

func TestPeersLogInAndUseMiddleware(t *testing.T) {
	var sends atomic.Int32
	var user endpoint.Local[string]
	count := endpoint.Protocol{Middleware: []endpoint.Middleware{func(_ *endpoint.Conn, e endpoint.Event) error {
		if e.Kind == endpoint.EventSend {
			sends.Add(1)
		}
		return e.Next()
	}}}
	a, _ := pair(t, client.PeerConfig{Protocol: count, Login: func(call func([]byte) ([]byte, error)) error {
		_, err := call([]byte("ann"))
		return err
	}}, client.PeerConfig{Protocol: count, OnCall: func(_ context.Context, from *client.Peer, request []byte) ([]byte, error) {
		if user.Get(from.Conn()) == "" {
			user.Set(from.Conn(), string(request))
		}
		return []byte(user.Get(from.Conn())), nil
	}})
	assert.Equal(t, outcome{reply: "ann"}, testkit.Receive(t, a.ask(t.Context(), "who"), "a reply"))
	assert.EqualValues(t, 4, sends.Load())
}

func TestShutdownLetsOtherConnectionsFinishCallingAPeer(t *testing.T) {
	bothWays(t, func(t *testing.T, connect func(a, b client.PeerConfig) (end, end)) {
		hub, _ := connect(client.PeerConfig{}, client.PeerConfig{OnCall: echoCall})
		began := make(chan struct{})
		front, err := hub.reactor.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) (err error) {
			close(began)
			<-c.ShutdownStarted()
			for i := 0; i < 3 && err == nil; i++ {
				time.Sleep(moment)
				msg, err = hub.Call(c.Context(), msg)
			}
			return errors.Join(err, c.Send(msg))
		})})
		require.NoError(t, err)
		conn, err := net.Dial("tcp", front.Addr().String())
		require.NoError(t, err)
		user := testkit.NewPeer(t, conn)
		user.Send("a")
		testkit.Receive(t, began, "the handler")
		stopped := hub.shutDown(t)
		user.Expect("a")
		user.Finish()
		assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	})
}

func TestPeerThatHasFilledTheLimitIsStillHeard(t *testing.T) {
	const calls = 16 // of 1 MiB, which is all of the default limit
	began, ended := make(chan struct{}, calls), make(chan struct{}, calls)
	_, b := pair(t, client.PeerConfig{OnCall: func(ctx context.Context, from *client.Peer, _ []byte) ([]byte, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for range calls {
			end{Peer: from}.ask(ctx, string(make([]byte, 1<<20)))
		}
		for range calls {
			<-began
		}
		return nil, nil
	}}, client.PeerConfig{OnCall: func(ctx context.Context, _ *client.Peer, _ []byte) ([]byte, error) {
		began <- struct{}{}
		<-ctx.Done()
		ended <- struct{}{}
		return nil, nil
	}})
	require.NoError(t, testkit.Receive(t, b.ask(t.Context(), "fan out"), "a reply").err)
	for range calls {
		testkit.Receive(t, ended, "a handler to hear that its caller has given up")
	}
}

func TestDialerCanAnswerTheFirstNoticeOfAConnection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	r, results := newReactor(t), make(chan error, 1)
	for range 200 {
		p := dialPeer(t, r, listener.Addr(), client.PeerConfig{OnNotice: func(from *client.Peer, msg []byte) error {
			results <- from.Notify(context.Background(), msg)
			return nil
		}})
		conn, err := listener.Accept()
		require.NoError(t, err)
		other := testkit.NewPeer(t, conn)
		other.Send("\x00\x00\x00\x04N0 a")
		require.NoError(t, testkit.Receive(t, results, "OnNotice"))
		require.NoError(t, p.Close())
		other.Close()
	}
}

func TestNotifyBulkEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := playedInMemory(t, client.PeerConfig{})
		ctx, cancel := context.WithTimeout(t.Context(), roomy/2)
		defer cancel()
		result := testkit.Async(func() (err error) {
			for piece := make([]byte, 64<<10); err == nil; {
				err = p.NotifyBulk(ctx, piece)
			}
			return err
		})
		err := testkit.Receive(t, result, "NotifyBulk")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, client.ErrNotSent)
	})
}

func TestNestedCallsAreAnsweredWhileMemoryIsShort(t *testing.T) {
	for name, tc := range map[string]struct{ callers, size int }{"many handlers": {500, 16}, "many bytes": {200, 16 << 10}, "large calls": {100, 64 << 10}} {
		t.Run(name, func(t *testing.T) {
			cfg := client.PeerConfig{OnCall: callBack, Timeout: testkit.Patience / 3}
			r, err := reactor.New(reactor.Config{MaxBuffered: 4 << 20})
			require.NoError(t, err)
			defer r.Close()
			p, err := client.AcceptPeers(cfg)
			require.NoError(t, err)
			connector, err := r.Listen("tcp", "127.0.0.1:0", p)
			require.NoError(t, err)
			dialed := end{Peer: dialPeer(t, newReactor(t), connector.Addr(), cfg)}
			var results []<-chan outcome
			for range tc.callers {
				results = append(results, dialed.ask(t.Context(), strings.Repeat("\x02", tc.size)))
			}
			for _, result := range results {
				require.NoError(t, (<-result).err)
			}
		})
	}
}

// slowToWake is a context whose user does not get to run from when it begins to wait until a gate opens.
type slowToWake struct {
	context.Context
	waits func()
}

func (ctx slowToWake) Done() <-chan struct{} {
	ctx.waits()
	return ctx.Context.Done()
}

func TestCallWithTheContextOfALostConnectionNeverGoesOnTheNext(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	accept := func() *testkit.Peer {
		conn, err := listener.Accept()
		require.NoError(t, err)
		return testkit.NewPeer(t, conn)
	}
	lives, waiting, gate := make(chan context.Context, 9), make(chan struct{}, 9), testkit.NewGate(t)
	p := end{Peer: dialPeer(t, newReactor(t), listener.Addr(), client.PeerConfig{
		Protocol: endpoint.Protocol{Codec: codec.Lines(99)},
		MaxCalls: 1,
		OnUp:     func(ctx context.Context, _ *client.Peer) error { lives <- ctx; return nil },
	})}
	first := accept()
	p.ask(t.Context(), "takes the place")
	first.Expect("C1 takes the place\n")
	old := p.ask(slowToWake{testkit.Receive(t, lives, "OnUp"), func() { waiting <- struct{}{}; gate.Wait() }}, "old")
	testkit.Receive(t, waiting, "the call to stand in line")
	first.Reset()
	second := accept()
	p.ask(t.Context(), "new")
	second.Expect("C1 new\n")
	gate.Open()
	assert.ErrorIs(t, testkit.Receive(t, old, "Call").err, client.ErrNotSent)
}

func TestShutdownIsNotHeldUpByAHandlerThatCallsBackOnAnotherConnection(t *testing.T) {
	t.Parallel()
	var back atomic.Pointer[client.Peer]
	began, gate := make(chan struct{}), testkit.NewGate(t)
	a, b := pair(t, client.PeerConfig{OnCall: echoCall}, client.PeerConfig{OnCall: func(ctx context.Context, _ *client.Peer, request []byte) ([]byte, error) {
		close(began)
		gate.Wait()
		return back.Load().Call(ctx, request)
	}})
	protocol, err := client.AcceptPeers(client.PeerConfig{OnCall: echoCall})
	require.NoError(t, err)
	connector, err := a.reactor.Listen("tcp", "127.0.0.1:0", protocol)
	require.NoError(t, err)
	back.Store(dialPeer(t, b.reactor, connector.Addr(), client.PeerConfig{Protocol: endpoint.Protocol{SilenceTimeout: -1}}))
	_, err = back.Load().Call(t.Context(), nil)
	require.NoError(t, err)

	result := make(chan outcome, 1)
	front, err := a.reactor.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
		result <- <-a.ask(t.Context(), string(msg))
		return c.Close()
	})})
	require.NoError(t, err)
	conn, err := net.Dial("tcp", front.Addr().String())
	require.NoError(t, err)
	testkit.NewPeer(t, conn).Send("a")
	testkit.Receive(t, began, "the handler")
	second := back.Load().Conn()
	sent := second.Sent()
	stopped := a.shutDown(t)
	testkit.Until(t, "the goodbye", func() bool { return second.Sent() > sent })
	gate.Open()
	assert.ErrorContains(t, testkit.Receive(t, result, "a reply").err, "the peer is shutting down")
	assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
}

func TestNotifyGoesOnWhileOnNoticeWaitsForItsCaller(t *testing.T) {
	inside, gate := make(chan struct{}), testkit.NewGate(t)
	p, other := played(t, client.PeerConfig{Protocol: endpoint.Protocol{OutputLimit: 1 << 20}, OnNotice: func(*client.Peer, []byte) error {
		close(inside)
		gate.Wait()
		return nil
	}})
	other.Send("N0 a\n")
	testkit.Receive(t, inside, "OnNotice")
	const pieces, size = 32, 512 << 10
	result := testkit.Async(func() (err error) {
		for i := 0; i < pieces && err == nil; i++ {
			err = p.Notify(t.Context(), make([]byte, size))
		}
		return err
	})
	testkit.Until(t, "the output to fill", func() bool { return p.Conn().Pending() > size/2 })
	other.Take(pieces * size)
	assert.NoError(t, testkit.Receive(t, result, "Notify"))
	gate.Open()
}

func TestPeersCallThatAMiddlewareFailsAfterItLeftKeepsItsID(t *testing.T) {
	p, other := played(t, client.PeerConfig{Protocol: meddle(endpoint.EventSend, func(_ *endpoint.Conn, e endpoint.Event) error {
		return errors.Join(e.Next(), errors.New("late"))
	})})
	_, err := p.Call(t.Context(), []byte("odd"))
	require.Error(t, err)
	assert.NotErrorIs(t, err, client.ErrNotSent)
	result := p.ask(t.Context(), "mine")
	other.Expect("C1 odd\nC2 mine\n")
	other.Send("R1 ODD\nR2 MINE\n")
	assert.Equal(t, outcome{reply: "MINE"}, testkit.Receive(t, result, "a reply"))
}

func TestHandlerKeepsToTheConnectionOfItsCallAfterTheNextHasBeenDialed(t *testing.T) {
	for name, size := range map[string]int{"at once": 1, "after a wait for room": 512 << 10} {
		t.Run(name, func(t *testing.T) {
			const calls = 32
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer listener.Close()
			server, release, late := &stage{t: t, listener: listener}, make(chan struct{}), strings.Repeat("x", size)
			cfg, up := announce(client.PeerConfig{
				Protocol: endpoint.Protocol{Codec: codec.Lines(1 << 20), SilenceTimeout: time.Hour},
				OnCall: func(ctx context.Context, from *client.Peer, request []byte) ([]byte, error) {
					if string(request) != "slow" {
						return request, nil
					}
					<-release
					assert.ErrorIs(t, from.Notify(ctx, []byte("for the first")), client.ErrNotSent)
					return []byte(late), nil
				},
			})
			dialPeer(t, newReactor(t), listener.Addr(), cfg)
			first := server.accept()
			testkit.Receive(t, up, "OnUp")
			first.Send(strings.Repeat("C1 slow\n", calls))
			first.HalfClose()
			second := server.accept()
			testkit.Receive(t, up, "the next OnUp")
			close(release)
			second.Send("C1 quick\n")
			second.Expect("R1 quick\n")
			rest, err := first.Rest()
			require.NoError(t, err)
			assert.Equal(t, calls, strings.Count(string(rest), "R1 "+late+"\n"))
		})
	}
}
