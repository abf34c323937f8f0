package endpoint_test

import (
	"context"
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestIdleTimeoutGoesToOnErrorAndIsNeverEarly(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{IdleTimeout: brief}, Error: answerError})
		start := time.Now()
		peer, conn := s.Connect()
		peer.Expect("error\n")
		assert.GreaterOrEqual(t, time.Since(start), brief)
		peer.ExpectEOF()
		peer.Finish()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrIdleTimeout)
		require.ErrorIs(t, conn.Cause(), os.ErrDeadlineExceeded)
		require.NoError(t, s.Shutdown())
		assert.EqualValues(t, 1, s.Reactor.Stats().Closed[endpoint.ReasonIdle])
	})
}

func TestAnyByteFromThePeerRestartsItsTimeouts(t *testing.T) {
	for name, piece := range map[string]string{"idle": "x\n", "frame": "x"} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, IdleTimeout: roomy, FrameTimeout: roomy}}).Connect()
				var last time.Time
				keepUp(func() { last = time.Now(); peer.Send(piece) })
				require.ErrorContains(t, cancelled(t, conn.Conn), name)
				assert.GreaterOrEqual(t, time.Since(last), roomy)
			})
		})
	}
}

func TestOutputThatThePeerTakesIsNotIdleness(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{IdleTimeout: roomy}}).Connect()
		keepUp(func() { require.NoError(t, say(conn.Conn, "news")); peer.Expect("news") })
	})
}

func TestFrameTimeoutRunsOnlyInsideAFrame(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{
			Protocol: endpoint.Protocol{Codec: lines.Codec, FrameTimeout: brief}, Message: testkit.Echo, Error: answerError,
		}).Connect()
		peer.Exchange("whole\n")
		peer.ExpectSilence(2 * brief)
		start := time.Now()
		peer.Send("par")
		peer.Expect("error\n")
		assert.GreaterOrEqual(t, time.Since(start), brief)
		peer.Finish()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrFrameTimeout)
	})
}

func TestTimeoutsDoNotCountTheHandlersTimeOrAPause(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Protocol: lines, Message: func(*Conn, []byte) error { gate.Wait(); return nil }})
		peer, blocked := s.Connect()
		_, paused := s.Connect()
		peer.Send("block\npar")
		blocked.Await("message block")
		blocked.SetFrameTimeout(brief)
		paused.PauseReading()
		paused.SetIdleTimeout(brief)
		time.Sleep(2 * brief)

		start := time.Now()
		gate.Open()
		require.ErrorIs(t, cancelled(t, blocked.Conn), endpoint.ErrFrameTimeout)
		assert.GreaterOrEqual(t, time.Since(start), brief)
		start = time.Now()
		paused.ResumeReading()
		require.ErrorIs(t, cancelled(t, paused.Conn), endpoint.ErrIdleTimeout)
		assert.GreaterOrEqual(t, time.Since(start), brief)
	})
}

func TestTimeoutsDoNotCountAWaitForAWorker(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: blockOn(gate)})
		peer, conn := s.Connect()
		block(s.Connect())
		peer.Send("in time\n")
		conn.SetIdleTimeout(brief)
		time.Sleep(2 * brief)
		gate.Open()
		peer.Expect("in time\n")
	})
}

func TestWriteTimeoutIsNeverEarlyAndFreesABlockedWriter(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{WriteTimeout: brief}}).Connect()
		start := time.Now()
		require.NoError(t, write(conn.Conn, bulk(backlog)))
		require.ErrorIs(t, outcome(t, testkit.Async(func() error { return say(conn.Conn, "x") })), endpoint.ErrWriteTimeout)
		assert.GreaterOrEqual(t, time.Since(start), brief)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
	})
}

func TestSlowReaderIsNotCutOff(t *testing.T) {
	for name, then := range map[string]func(*Conn) error{"open": stay, "closing": shut} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				// A Unix socket shows progress in smaller steps than TCP, so its reader can be
				// so slow that the socket is not writable once within the timeout.
				sip := 16 * kiB
				if k.Transport == testkit.Unix {
					sip = 4 * kiB
				}
				peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{WriteTimeout: roomy}}).Connect()
				jam(t, conn)
				require.NoError(t, then(conn.Conn))
				taken := sip * keepUp(func() { peer.Take(sip) })
				peer.ExpectBytes(pattern()[taken:backlog])
				peer.Finish()
				require.NoError(t, conn.Cause())
			})
		})
	}
}

func TestZeroMeansTheDefaultForAConnectionAsForAProtocol(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, FrameTimeout: -1, WriteTimeout: -1}})
		peer, partial := s.Connect()
		_, stalled := s.Connect()
		partial.SetFrameTimeout(0)
		stalled.SetWriteTimeout(0)
		peer.Send("par")
		jam(t, stalled)
		time.Sleep(29 * time.Second)
		assert.False(t, partial.Closed() || stalled.Closed())
		require.ErrorIs(t, partial.Cause(), endpoint.ErrFrameTimeout)
		require.ErrorIs(t, stalled.Cause(), endpoint.ErrWriteTimeout)
	})
}

func TestTimeoutsCanBeLiftedPerConnection(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{
			Protocol: endpoint.Protocol{Codec: lines.Codec, IdleTimeout: brief, FrameTimeout: brief, WriteTimeout: brief},
			Message:  testkit.Echo,
			Open: func(c *Conn) error {
				c.SetIdleTimeout(0)
				c.SetFrameTimeout(-1)
				c.SetWriteTimeout(1<<63 - 1)
				return nil
			},
		})
		idle, _ := s.Connect()
		partial, _ := s.Connect()
		stalled, conn := s.Connect()
		partial.Send("par")
		jam(t, conn)
		time.Sleep(3 * brief)
		idle.Exchange("here\n")
		partial.Send("tial\n")
		partial.Expect("partial\n")
		stalled.ExpectBytes(bulk(backlog))
	})
}

func TestOnIdleReplacesTheIdleCloseAndRepeats(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{IdleTimeout: tick}, Idle: func(c *Conn) error { return say(c, "ping") }})
		start := time.Now()
		peer, conn := s.Connect()
		peer.Expect("pingpingping")
		assert.GreaterOrEqual(t, time.Since(start), 3*tick)
		require.NoError(t, conn.Context().Err())
	})
}

func TestTimersEndWithTheirConnection(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Message: testkit.Echo})
		_, old := s.Connect()
		old.SetIdleTimeout(brief)
		old.AfterFunc(brief, old.Task("timer", nil))
		old.Abort(nil)
		require.Error(t, old.Cause())
		successor := s.Peer()
		successor.ExpectSilence(2 * brief) // The Session fails the test if a callback follows OnClose.
		successor.Exchange("alive")
	})
}

func TestReaderThatIsSlowOverMemoryIsNotCutOffUntilItStops(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{WriteTimeout: roomy}}).Connect()
		jam(t, conn)
		keepUp(func() { peer.Take(kiB) })
		stopped := time.Now()
		require.NoError(t, conn.Context().Err())
		require.ErrorIs(t, conn.Cause(), endpoint.ErrWriteTimeout)
		assert.Less(t, time.Since(stopped), 2*roomy)
	})
}

func TestFlushCloseAndDetachGiveUpOnTheLastOutputThatIsNotTaken(t *testing.T) {
	for name, call := range map[string]func(*Conn) error{
		"Flush":  func(c *Conn) error { return c.Flush(context.Background()) },
		"Close":  shut,
		"Detach": func(c *Conn) error { _, err := c.Detach(); return err },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{WriteTimeout: brief}, Message: func(c *Conn, _ []byte) error {
					// The transport takes all of this, and the net.Conn only some.
					return errors.Join(write(c, bulk(memnet.Window+32*kiB)), call(c))
				}}).Connect()
				peer.Send("go")
				require.ErrorIs(t, conn.Cause(), endpoint.ErrWriteTimeout)
				require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
				_, err := peer.Rest()
				require.ErrorIs(t, err, syscall.ECONNRESET)
			})
		})
	}
}

func TestTimersAndTasksThatWriteNothingDoNotPutOffTheIdleTimeout(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{IdleTimeout: roomy}}).Connect()
		keepUp(func() {
			conn.AfterFunc(tick/2, func() error { return nil })
			_ = conn.Do(func() error { return nil })
		})
		require.True(t, conn.Closed())
		require.ErrorIs(t, conn.Cause(), endpoint.ErrIdleTimeout)
	})
}

func TestSlowTaskIsNotIdleness(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{IdleTimeout: roomy}, Message: testkit.Echo}).Connect()
		time.Sleep(tick)
		require.NoError(t, conn.Do(func() error { time.Sleep(2 * roomy); return nil }))
		peer.ExpectSilence(2*roomy + roomy/2)
		peer.Exchange("in time")
	})
}
