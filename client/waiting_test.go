package client_test

import (
	"context"
	"fmt"
	"net"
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

func TestCallThatWouldWaitForItselfFailsAtOnce(t *testing.T) {
	// Each prepares a Config, and returns the done function of a call that is answered and of one that is lost.
	type dones struct{ answered, lost func() }
	inMiddleware := func(kind endpoint.EventKind) func(*client.Config, func()) dones {
		return func(cfg *client.Config, call func()) dones {
			cfg.Protocol = meddle(kind, func(_ *endpoint.Conn, e endpoint.Event) error { call(); return e.Next() })
			return dones{}
		}
	}
	for name, prepare := range map[string]func(cfg *client.Config, call func()) dones{
		"done":                func(_ *client.Config, call func()) dones { return dones{answered: call} },
		"done of a lost call": func(_ *client.Config, call func()) dones { return dones{lost: call} },
		"OnPush": func(cfg *client.Config, call func()) dones {
			cfg.OnPush = func([]byte) bool { call(); return false }
			return dones{}
		},
		"OnDown": func(cfg *client.Config, call func()) dones {
			cfg.OnDown = func(error) { call() }
			return dones{}
		},
		"Login": func(cfg *client.Config, call func()) dones {
			cfg.Login = func(func([]byte) ([]byte, error)) error { call(); return nil }
			return dones{}
		},
		"Open": func(cfg *client.Config, call func()) dones {
			cfg.Protocol.Open = func(*endpoint.Conn) (endpoint.Handler, error) { call(); return nil, nil }
			return dones{}
		},
		"middleware of a reply":   inMiddleware(endpoint.EventMessage),
		"middleware of a request": inMiddleware(endpoint.EventSend),
	} {
		t.Run(name, func(t *testing.T) {
			rig := serve(t, testkit.Case{Transport: testkit.TCP}, func(c *endpoint.Conn, msg []byte) error {
				if string(msg) == "quit" {
					return c.Close()
				}
				return c.Send(msg)
			})
			made, result := make(chan *client.Client, 1), make(chan error, 1)
			cfg := client.Config{Timeout: -1}
			d := prepare(&cfg, func() {
				if c, first := <-made; first {
					close(made)
					_, err := c.Call(context.Background(), []byte("inner"))
					result <- err
				}
			})
			c, _ := connect(t, rig.Addr, cfg)
			made <- c
			start := func(request string, done func()) {
				require.NoError(t, c.Start([]byte(request), func([]byte, error) {
					if done != nil {
						done()
					}
				}))
			}
			start("odd", d.answered)
			start("quit", d.lost)
			assert.ErrorIs(t, testkit.Receive(t, result, "the inner Call"), client.ErrNotSent)
			testkit.Until(t, "the Client to work", func() bool {
				reply, _ := c.Call(t.Context(), []byte("after"))
				return string(reply) == "after"
			})
		})
	}
}

func TestCallBesideAnotherGoroutinesDoneWaitsForIt(t *testing.T) {
	s, gate, inside := newStage(t, client.Config{}), testkit.NewGate(t), make(chan struct{})
	require.NoError(t, s.Start([]byte("a"), func([]byte, error) { close(inside); gate.Wait() }))
	server := s.accept()
	server.Expect("a\n")
	server.Send("A\n")
	testkit.Receive(t, inside, "done")
	result := testkit.Async(func() error { _, err := s.Call(t.Context(), []byte("b")); return err })
	server.Expect("b\n")
	server.Send("B\n")
	gate.Open()
	assert.NoError(t, testkit.Receive(t, result, "Call"))
}

func TestTimeoutHoldsWhileDoneBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, gate := newStageInMemory(t, client.Config{Timeout: roomy}), testkit.NewGate(t)
		require.NoError(t, s.Start([]byte("a"), func([]byte, error) { gate.Wait() }))
		b, server := s.start("b"), s.accept()
		server.Expect("a\nb\n")
		server.Send("A\nB\n")
		assert.ErrorContains(t, b.fails(client.ErrTimeout), "callbacks")
		gate.Open()
	})
}

func TestTimeoutBoundsTheWaitInLine(t *testing.T) {
	runInFakeTime(t, "for a place", func(t *testing.T) {
		s := newStageInMemory(t, client.Config{Timeout: roomy, MaxCalls: 1})
		s.accept()
		began, results := time.Now(), make(chan error, 100)
		for range cap(results) {
			go func() { _, err := s.Call(t.Context(), []byte("a")); results <- err }()
		}
		for range cap(results) {
			require.ErrorIs(t, testkit.Receive(t, results, "Call"), client.ErrTimeout)
			require.GreaterOrEqual(t, time.Since(began), roomy)
		}
		assert.LessOrEqual(t, len(s.downs), 3, "they do not each try a connection")
	})
	runInFakeTime(t, "for a login", func(t *testing.T) {
		gate := testkit.NewGate(t)
		s := newStageInMemory(t, client.Config{Timeout: roomy, Login: func(func([]byte) ([]byte, error)) error { gate.Wait(); return nil }})
		server := s.accept()
		_ = s.start("a").fails(client.ErrTimeout, client.ErrNotSent)
		gate.Open()
		server.ExpectSilence(moment)
	})
}

func TestLargeReplyThatKeepsArrivingIsNotTakenForAMuteServer(t *testing.T) {
	for id, cfg := range map[string]client.Config{"": {Timeout: roomy}, "1 ": withIDs(client.Config{Timeout: roomy})} {
		runInFakeTime(t, fmt.Sprintf("ID %q", id), func(t *testing.T) {
			s := newStageInMemory(t, cfg)
			call, server := s.start("a"), s.accept()
			server.Expect(id + "a\n")
			server.Send(id)
			for range 30 {
				time.Sleep(roomy / 20)
				server.Send("x")
			}
			server.Send("\n")
			call.gets(strings.Repeat("x", 30))
		})
	}
}

func TestLargeRequestThatKeepsLeavingIsNotTakenForAMuteServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pieces, piece = 32, 1 << 20
		s := newStageInMemory(t, client.Config{Timeout: roomy})
		call, server := s.start(strings.Repeat("x", pieces*piece-1)), s.accept()
		for range pieces {
			time.Sleep(roomy / 20)
			server.Take(piece)
		}
		server.Send("A\n")
		call.gets("A")
	})
}

func TestServerThatStopsInsideAReplyOrSendsOnlyPartsOfPushesIsMute(t *testing.T) {
	for name, more := range map[string]string{"stops": "", "pushes": "ws\nne"} {
		runInFakeTime(t, name, func(t *testing.T) {
			s := newStageInMemory(t, client.Config{Timeout: brief, OnPush: func([]byte) bool { return true }})
			server := s.accept()
			server.Send("ne")
			call := s.start("a")
			testkit.Until(t, "the call to fail", func() bool { _, _ = server.Write([]byte(more)); return len(call.outcome) > 0 })
			call.isLost(client.ErrTimeout)
		})
	}
}

func TestCallsGoToAnIdleConnectionBeforeABlockedOne(t *testing.T) {
	gate, seen := testkit.NewGate(t), make(chan *endpoint.Conn, 1)
	rig := serve(t, testkit.Case{Transport: testkit.TCP}, func(c *endpoint.Conn, msg []byte) error {
		if string(msg) == "slow" {
			gate.Wait()
		} else {
			seen <- c
		}
		return c.Send(msg)
	})
	c, _ := connect(t, rig.Addr, client.Config{Conns: 3})
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	quick := func() *endpoint.Conn {
		_, err := c.Call(ctx, []byte("quick"))
		require.NoError(t, err)
		return <-seen
	}
	for used := map[*endpoint.Conn]bool{}; len(used) < 3; {
		used[quick()] = true
	}
	require.NoError(t, c.Start([]byte("slow"), nil))
	for range 10 {
		quick()
	}
	gate.Open()
}

func TestFullServerThatAnswersWithAnErrorIsDialedLessAndLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := newStageInMemory(t, client.Config{}), time.Now()
		for range 6 {
			a, b := s.start("a"), s.start("b")
			server := s.accept()
			server.Expect("a\nb\n")
			server.Send("ERR full\nERR goodbye\n")
			server.Finish()
			a.gets("ERR full")
			b.gets("ERR goodbye")
			require.Error(t, s.down())
		}
		assert.GreaterOrEqual(t, time.Since(began), (10+20+40+80+160)*time.Millisecond)
	})
}

func TestCloseDeliversTheCallsThatHaveNoDone(t *testing.T) {
	s := newStage(t, client.Config{Login: func(call func([]byte) ([]byte, error)) error {
		_, err := call([]byte("token"))
		return err
	}})
	require.NoError(t, s.Start([]byte("a"), nil))
	require.NoError(t, s.Start([]byte("b"), nil))
	attended := s.start("c")
	closed, server := testkit.Async(s.Close), s.accept()
	server.Expect("token\n")
	server.ExpectSilence(moment)
	server.Send("welcome\n")
	server.Expect("a\nb\nc\n")
	server.Send("A\nB\n")
	require.NoError(t, testkit.Receive(t, closed, "Close"))
	assert.Len(t, attended.outcome, 1, "it is told before Close returns")
	attended.isLost(net.ErrClosed)
}

func TestCloseReportsTheCallsThatHaveNoDoneAndGotNoReply(t *testing.T) {
	runInFakeTime(t, "lost earlier", func(t *testing.T) {
		s := newStageInMemory(t, client.Config{})
		require.NoError(t, s.Start([]byte("a"), nil))
		server := s.accept()
		server.Expect("a\n")
		server.Reset()
		cause := s.down()
		assert.ErrorIs(t, s.Close(), cause)
		assert.NoError(t, s.Close())
	})
	runInFakeTime(t, "a mute server", func(t *testing.T) {
		s := newStageInMemory(t, client.Config{Timeout: -1})
		require.NoError(t, s.Start([]byte("a"), nil))
		require.NoError(t, s.Start([]byte("b"), nil))
		err := s.Close()
		assert.ErrorIs(t, err, net.ErrClosed)
		assert.ErrorContains(t, err, "2 call(s)")
	})
	runInFakeTime(t, "from done", func(t *testing.T) {
		s, closed := newStageInMemory(t, client.Config{Coalesce: true}), make(chan error, 1)
		require.NoError(t, s.Start([]byte("a"), func([]byte, error) { closed <- s.Close() }))
		server := s.accept()
		server.Expect("a\n")
		require.NoError(t, s.Start([]byte("b"), nil))
		server.Send("A\n")
		assert.ErrorContains(t, testkit.Receive(t, closed, "Close"), "cannot wait")
		server.Expect("b\n")
		server.Send("B\n")
		server.ExpectEOF()
	})
}

func TestShutdownAnswersACallThatWaitsForTheLogin(t *testing.T) {
	told := make(chan struct{})
	notice := func(_ *endpoint.Conn, e endpoint.Event) error {
		if e.Kind == endpoint.EventShutdown {
			defer close(told)
		}
		return e.Next()
	}
	s := newStage(t, client.Config{
		Protocol: endpoint.Protocol{Codec: codec.Lines(99), Middleware: []endpoint.Middleware{notice}},
		Login: func(call func([]byte) ([]byte, error)) error {
			_, _ = call([]byte("user"))
			_, err := call([]byte("token"))
			return err
		},
	})
	call, server := s.start("a"), s.accept()
	server.Expect("user\n")
	stopped := testkit.Async(func() error { return s.reactor.Shutdown(context.Background()) })
	testkit.Receive(t, told, "OnShutdown")
	for _, next := range []string{"token\n", "a\n", ""} {
		server.Send("OK\n")
		server.Expect(next)
	}
	call.gets("OK")
	server.Finish()
	require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
}

func TestShutdownAnswersACallThatWaitsForTheDial(t *testing.T) {
	s := newStage(t, client.Config{})
	for range 4 { // The pause before the next attempt is then long enough for Shutdown to begin.
		s.accept().Close()
		require.Error(t, s.down())
	}
	call := s.start("a")
	stopped := testkit.Async(func() error { return s.reactor.Shutdown(context.Background()) })
	server := s.accept()
	server.Expect("a\n")
	server.Send("A\n")
	call.gets("A")
	server.Finish()
	require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
}
