package endpoint_test

// Each test here is of two features that meet.

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

// replyThroughGo answers each message from c.Go, once the gate is open.
func replyThroughGo(gate *testkit.Gate, p endpoint.Protocol) testkit.Script {
	return testkit.Script{Protocol: p, Message: func(c *endpoint.Conn, msg []byte) error {
		reply := string(msg)
		return c.Go(func() error { gate.Wait(); return c.Send([]byte(reply)) })
	}}
}

func TestBadFrameWaitsForTheRepliesOfGoWork(t *testing.T) {
	for name, bad := range map[string]struct {
		input string
		cause error
	}{"cut off": {"\x05he", endpoint.ErrTruncated}, "too large": {"\xff", codec.ErrTooLarge}} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k testkit.Case) {
				gate := testkit.NewGate(t)
				peer, conn := k.Serve(t, replyThroughGo(gate, endpoint.Protocol{Codec: codec.LengthPrefix(1, 8)})).Connect()
				peer.Send("\x02hi" + bad.input)
				peer.HalfClose()
				peer.ExpectSilence(50 * time.Millisecond)
				gate.Open()
				peer.Expect("\x02hi")
				peer.ExpectEOF()
				require.ErrorIs(t, conn.Cause(), bad.cause)
			})
		})
	}
}

func TestBadFrameWaitsForTheRepliesOfDo(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		peer, _ := k.Serve(t, testkit.Script{Protocol: endpoint.Protocol{Codec: codec.Lines(4)}, Message: func(c *endpoint.Conn, _ []byte) error {
			return c.Go(func() error {
				<-c.PeerDone() // The bad frame ends the input.
				reply := func() error { return c.Send([]byte("r")) }
				return c.Do(func() error { return errors.Join(c.Do(reply), c.Do(reply), c.Do(reply)) })
			})
		}}).Connect()
		peer.Send("a\ntoo long\n")
		peer.Expect("r\nr\nr\n")
		peer.ExpectEOF()
	})
}

func TestBadFrameDoesNotWaitForEverForGoWork(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		p := endpoint.Protocol{Codec: codec.Lines(4), WriteTimeout: 200 * time.Millisecond}
		peer, conn := k.Serve(t, testkit.Script{Protocol: p, Message: func(c *endpoint.Conn, _ []byte) error {
			return c.Go(func() error { <-c.Context().Done(); return nil })
		}}).Connect()
		peer.Send("a\ntoo long\n")
		peer.ExpectEOF()
		require.ErrorIs(t, conn.Cause(), codec.ErrTooLarge)
	})
}

func TestTimerFiresBetweenHandlersThatReadForThemselves(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		fired := make(chan struct{})
		peer, conn := k.Serve(t, testkit.Script{Protocol: endpoint.Protocol{Codec: codec.Fixed(1)}, Message: func(c *endpoint.Conn, _ []byte) error {
			_, err := c.ReadByte()
			return err
		}}).Connect()
		peer.Send("h")
		conn.AfterFunc(20*time.Millisecond, func() error { close(fired); return nil })
		testkit.Until(t, "the timer fires", func() bool {
			peer.Send("bh") // a body, and the next head with it
			return testkit.Ready(fired)
		})
	})
}

func TestHandshakeTimeoutDoesNotCountTheWaitForAWorker(t *testing.T) {
	const timeout = time.Second
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		gate := testkit.NewGate(t)
		server := k.Serve(t, testkit.Script{
			Config: reactor.Config{Pool: pool.Config{Max: 1}}, Protocol: endpoint.Protocol{HandshakeTimeout: timeout},
			Message: func(c *endpoint.Conn, msg []byte) error { defer gate.Wait(); return c.Send(msg) },
		})
		server.Peer().Exchange("this holds the only worker")
		time.AfterFunc(timeout+timeout/4, gate.Open)
		server.Peer().Exchange("this waits for it")
	}, testkit.Accepted, testkit.Over(testkit.TLS))
}

func TestShutdownThatWaitsForGoWorkRunsNoFrameTimeout(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k testkit.Case) {
		gate := testkit.NewGate(t)
		server := k.Serve(t, replyThroughGo(gate, endpoint.Protocol{Codec: codec.Lines(8), FrameTimeout: 500 * time.Millisecond}))
		peer, conn := server.Connect()
		peer.Send("whole\npar")
		stopped := testkit.Async(server.Shutdown)
		testkit.Receive(t, conn.ShutdownStarted(), "the shutdown")
		peer.ExpectSilence(moment)
		peer.Send("t\nlate")
		peer.ExpectSilence(time.Second)
		gate.Open()
		require.ElementsMatch(t, []string{"whole", "part"}, strings.Fields(string(peer.Take(len("whole\npart\n")))))
		peer.Finish()
		require.NoError(t, conn.Cause())
		require.NoError(t, <-stopped)
	})
}

func TestIdleConnectionGetsWhatAnotherSendsItDuringShutdown(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		var room endpoint.Group
		server := k.Serve(t, testkit.Script{Open: room.Join, Message: func(c *endpoint.Conn, msg []byte) error {
			for !c.ShuttingDown() {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(10 * time.Millisecond) // long enough for an idle connection to be closed
			return room.BroadcastExcept(c, msg)
		}})
		publisher, _ := server.Connect()
		subscriber, _ := server.Connect()
		publisher.Send("news")
		stopped := testkit.Async(server.Shutdown)
		subscriber.Expect("news")
		subscriber.Finish()
		publisher.Finish()
		require.NoError(t, <-stopped)
	}, testkit.Accepted)
}

func TestShutdownDuringStartTLSStillCallsOnShutdown(t *testing.T) {
	certificate := testkit.NewCertificate(t)
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{
			Message: func(c *endpoint.Conn, _ []byte) error {
				return errors.Join(c.Send([]byte("go")), c.StartTLS(certificate.Server()))
			},
			Shutdown: func(c *endpoint.Conn) error { return errors.Join(c.Send([]byte("bye")), c.Close()) },
		})
		peer, _ := server.Connect()
		peer.Send("s")
		peer.Expect("go")
		stopped := testkit.Async(server.Shutdown)
		peer.ExpectSilence(100 * time.Millisecond)
		require.NoError(t, peer.Handshake(certificate.Client(), false))
		peer.Expect("bye")
		peer.Finish()
		require.NoError(t, <-stopped)
	}, testkit.Accepted, testkit.Over(testkit.TCP, testkit.Unix))
}

func TestReadThatOutlivesItsCallbackLeavesTheNextReadAlone(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k testkit.Case) {
		stale := make(chan error, 1)
		server := k.Serve(t, testkit.Script{Message: func(c *endpoint.Conn, _ []byte) error {
			go func() { _, err := c.ReadByte(); stale <- err }()
			time.Sleep(20 * time.Millisecond) // for it to wait
			return c.Do(func() error {
				b, err := c.ReadByte()
				return errors.Join(err, c.Send([]byte{b}))
			})
		}})
		peer, _ := server.Connect()
		peer.Send("a")
		require.Error(t, testkit.Receive(t, stale, "the stale Read's end"))
		peer.Exchange("b")
	})
}

func TestTimeoutThatAHandlerPassesOnFromReadGoesToOnError(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		peer, conn := k.Serve(t, testkit.Script{
			Message: func(c *endpoint.Conn, _ []byte) error {
				c.SetFrameTimeout(20 * time.Millisecond)
				_, err := c.ReadByte()
				return err
			},
			Error: func(c *endpoint.Conn, _ error) { _ = c.Send([]byte("too slow")) },
		}).Connect()
		peer.Send("a")
		peer.Expect("too slow")
		peer.Finish()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrFrameTimeout)
	})
}

func TestTimeSpentOnBufferedMessagesIsNotIdleness(t *testing.T) {
	const idle = 300 * time.Millisecond
	inFakeTime(t, func(t *testing.T, k testkit.Case) {
		returned := make(chan time.Time, 1)
		peer, _ := k.Serve(t, testkit.Script{Protocol: endpoint.Protocol{Codec: codec.Lines(8)}, Message: func(c *endpoint.Conn, line []byte) error {
			if string(line) == "pause" {
				c.PauseReading()
				time.AfterFunc(10*time.Millisecond, c.ResumeReading)
				return nil
			}
			c.SetIdleTimeout(idle)
			time.Sleep(2 * idle)
			returned <- time.Now()
			return nil
		}}).Connect()
		peer.Send("pause\nblock\n")
		peer.ExpectEOF()
		require.GreaterOrEqual(t, time.Since(<-returned), idle)
	})
}

func TestAnswerThatCameInTimeStopsItsDeadline(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k testkit.Case) {
		var deadline *endpoint.Timer
		gate := testkit.NewGate(t)
		peer, _ := k.Serve(t, testkit.Script{Message: func(c *endpoint.Conn, msg []byte) error {
			if deadline == nil {
				deadline = c.AfterFunc(time.Millisecond, func() error { return errors.New("too late") })
				defer gate.Wait()
			} else {
				deadline.Stop()
			}
			return c.Send(msg)
		}}).Connect()
		peer.Exchange("question")
		peer.Send("answer")
		peer.ExpectSilence(200 * time.Millisecond) // The loop sees both, and the handler neither.
		gate.Open()
		peer.Expect("answer")
		peer.Exchange("still here")
	})
}

func TestAbortAfterCloseSaysThatTheKernelHeldOutput(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		_, conn := k.Serve(t, testkit.Script{}).Connect()
		// More than the peer's kernel takes, and less than both hold.
		_, err := conn.Write(make([]byte, 300<<10))
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		conn.Abort(nil)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
	}, testkit.Over(testkit.TCP))
}

func TestLingeringPastAShortWriteTimeoutDoesNotSpin(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{Config: reactor.Config{SelectSets: 1}, Protocol: endpoint.Protocol{WriteTimeout: time.Millisecond}})
		_, conn := server.Connect()
		require.NoError(t, conn.Close())
		_ = conn.Cause() // A millisecond may be too short for FIN to be acknowledged.
		require.Less(t, server.Reactor.Stats().SelectSets[0].Loop.Cycles, uint64(40))
	})
}

func TestStaleConnChangesNothingAfterTheReactorHasStopped(t *testing.T) {
	opened := make(chan *endpoint.Conn, 1)
	rig := testkit.Case{}.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		opened <- c
		return endpoint.HandlerFunc(testkit.Echo), nil
	}})
	rig.Peer().Finish()
	require.NoError(t, rig.Shutdown())
	(<-opened).PauseReading()
	require.Never(t, func() bool { return rig.Reactor.Stats().Open != 0 }, 50*time.Millisecond, time.Millisecond)
}

func TestDialSucceedsWhenOpenDetaches(t *testing.T) {
	server := testkit.Case{}.Serve(t, testkit.Script{Message: testkit.Echo})
	var detached net.Conn
	_, err := server.Reactor.Dial(t.Context(), "tcp", server.Addr.String(), endpoint.Protocol{Open: func(c *endpoint.Conn) (_ endpoint.Handler, err error) {
		detached, err = c.Detach()
		time.Sleep(20 * time.Millisecond) // for Dial to see the Conn closed
		return nil, err
	}})
	require.NoError(t, err)
	testkit.NewPeer(t, detached).Exchange("hello")
}

func TestRefusingNeedsNoWorker(t *testing.T) {
	gate, blocked := testkit.NewGate(t), make(chan struct{}, 1)
	r := testkit.Case{}.Serve(t, testkit.Script{Config: reactor.Config{Pool: pool.Config{Max: 1}}}).Reactor
	block := endpoint.HandlerFunc(func(*endpoint.Conn, []byte) error { blocked <- struct{}{}; gate.Wait(); return nil })
	connector, err := r.ListenWith("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: block}, reactor.ConnectorConfig{MaxConns: 1, BusyReply: []byte("busy")})
	require.NoError(t, err)
	connect := func() *testkit.Peer {
		conn, err := net.Dial("tcp", connector.Addr().String())
		require.NoError(t, err)
		return testkit.NewPeer(t, conn)
	}
	connect().Send("a")
	testkit.Receive(t, blocked, "the only worker to block")
	for range 20 {
		peer := connect()
		peer.Expect("busy")
		peer.Finish()
	}
	testkit.Until(t, "the refused connections are gone", func() bool { return connector.Stats().Open == 1 })
	gate.Open()
}
