package endpoint_test

import (
	"bytes"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestCallbacksRunInOrderFromOpenToClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo, EOF: shut}).Connect()
		peer.Exchange("one\ntwo\n")
		peer.Exchange("three\n")
		peer.Finish()
		require.NoError(t, conn.Cause())
		assert.Equal(t, []string{"open", "message one", "message two", "message three", "eof", "close"}, conn.Events())
	})
}

func TestOneHandlerServesEveryConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo)})
		a, b := rig.Peer(), rig.Peer()
		a.Exchange("a")
		b.Exchange("b")
		a.Finish()
		b.Finish()
	})
}

func TestOpenMaySpeakFirst(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		k.Serve(t, Script{Open: func(c *Conn) error { return say(c, "220 ready\n") }}).Peer().Expect("220 ready\n")
	})
}

func TestMessagesWaitForABlockedOpen(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer := k.Serve(t, Script{Message: testkit.Echo, Open: func(*Conn) error { gate.Wait(); return nil }}).Peer()
		peer.Send("early")
		peer.ExpectSilence(moment)
		gate.Open()
		peer.Expect("early")
	})
}

func TestFailedOpenHasNoMoreCallbacks(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Open: func(c *Conn) error { _ = say(c, "go away"); return errBoom }})
		peer, conn := s.Connect()
		peer.Send("ignored")
		peer.Expect("go away")
		peer.Finish()
		if k.Dialed {
			require.ErrorIs(t, s.DialError(), errBoom)
		}
		require.NoError(t, s.Shutdown())
		assert.Equal(t, []string{"open"}, conn.Events())
	})
}

func TestOpenThatClosesStillGetsOnClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Open: func(c *Conn) error { _ = say(c, "full"); return c.Close() }}).Connect()
		peer.Expect("full")
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}

func TestOpenWithoutAHandlerIsReported(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(*Conn) (endpoint.Handler, error) { return nil, nil }})
		peer := rig.Peer()
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, rig.Shutdown())
		assert.Contains(t, rig.Log.String(), "returned no Handler")
	}, testkit.Accepted)
}

func TestMessagesTimersAndTasksNeverOverlap(t *testing.T) {
	const rounds = 200
	each(t, func(t *testing.T, k Case) {
		calls := 0 // Unguarded, so that the race detector judges too.
		count := func(c *Conn) error {
			runtime.Gosched()
			calls++
			if calls == 3*rounds {
				return say(c, "done")
			}
			return nil
		}
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error { return count(c) }}).Connect()
		for i := range rounds {
			peer.Send("m\n")
			require.NoError(t, conn.Do(conn.Task("task", count)))
			conn.AfterFunc(time.Duration(i)*10*time.Microsecond, conn.Task("timer", count))
		}
		peer.Expect("done")
	})
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, _ := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)}).Connect()
		peer.Send("block\nquick\n")
		peer.ExpectSilence(moment)
		gate.Open()
		peer.Expect("block\nquick\n")
	})
}

func TestOnCloseWaitsForABlockedHandlerWhoseAddressesStayValid(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)}).Connect()
		block(peer, conn)
		reset(t, peer, conn)
		require.Error(t, cancelled(t, conn.Conn))
		time.Sleep(moment)
		require.False(t, conn.Closed())
		addressesHold := func() {
			assert.Equal(t, peer.LocalAddr().String(), conn.RemoteAddr().String())
			assert.Equal(t, peer.RemoteAddr().String(), conn.LocalAddr().String())
			if k.Transport != testkit.Unix {
				assert.Equal(t, peer.LocalAddr().String(), conn.RemoteAddrPort().String())
			}
		}
		addressesHold()
		gate.Open()
		require.Error(t, conn.Cause())
		addressesHold()
	}, testkit.Resets)
}

func TestBlockedHandlersDelayNoOtherConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: reactor.Config{SelectSets: 1}, Protocol: lines, Message: blockOn(testkit.NewGate(t))})
		for range 12 { // More than the pool starts with.
			block(s.Connect())
		}
		s.Peer().Exchange("served\n")
	})
}

func TestFloodLeavesTheOnlyWorkerToOthersToo(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "ping" {
				return c.Send(msg)
			}
			time.Sleep(time.Millisecond) // so that the flood is never used up
			return nil
		}})
		flooder, flooded := s.Connect()
		quiet, _ := s.Connect()
		flood := testkit.Async(func() (err error) {
			for err == nil {
				_, err = flooder.Write(bulk(miB))
			}
			return err
		})
		testkit.Until(t, "the flood", func() bool { return flooded.Received() > 0 })
		for range 10 {
			quiet.Exchange("ping")
		}
		require.False(t, testkit.Ready(flood))
	})
}

func TestEndlessTasksLeaveTheOnlyWorkerToOthersToo(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Message: testkit.Echo})
		own, conn := s.Connect()
		other, _ := s.Connect()
		var again func() error
		again = func() error { time.Sleep(time.Millisecond); return conn.Do(again) }
		require.NoError(t, conn.Do(again))
		other.Exchange("other")
		own.Exchange("own")
	})
}

func TestOnlyWorkerMayWriteToWakeAndCloseAnotherConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var target atomic.Pointer[Session]
		s := k.Serve(t, Script{Config: oneWorker, Message: func(*Conn, []byte) error {
			other := target.Load()
			if err := write(other.Conn, bulk(backlog)); err != nil {
				return err
			}
			if err := say(other.Conn, "tail"); err != nil { // This one waits for room.
				return err
			}
			return other.Do(other.Close)
		}})
		driver, _ := s.Connect()
		peer, conn := s.Connect()
		target.Store(conn)
		driver.Send("go")
		peer.ExpectBytes(bulk(backlog))
		peer.Expect("tail")
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}

func TestSlowHandlerStallsTheSenderAndLosesNothing(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Message: func(c *Conn, msg []byte) error { gate.Wait(); return c.Send(msg) }})
		peer, _ := s.Connect()
		sent := peer.Pour(bulk(backlog))
		stillWaiting(t, sent)
		assert.Less(t, s.Reactor.Stats().Received, uint64(512*kiB))
		gate.Open()
		peer.ExpectBytes(bulk(backlog))
		require.NoError(t, outcome(t, sent))
	})
}

func TestMessageIsUnchangedUntilItsCallbackReturns(t *testing.T) {
	const clients, frames, size = 8, 10, 3000
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{
			Config: reactor.Config{SelectSets: 4}, Protocol: endpoint.Protocol{Codec: codec.Fixed(size)},
			Message: func(c *Conn, msg []byte) error { time.Sleep(time.Millisecond); return c.Send(msg) },
		})
		var peers []*Peer
		for range clients {
			peers = append(peers, s.Peer())
		}
		const piece = frames * size / 16 // cuts every frame
		for at := 0; at < frames*size; at += piece {
			for i, peer := range peers {
				peer.SendBytes(pattern()[i*miB+at:][:piece])
			}
		}
		for i, peer := range peers {
			peer.ExpectBytes(pattern()[i*miB:][:frames*size])
		}
	})
}

// singleBytes is a codec whose messages have the rest of the input as spare capacity.
type singleBytes struct{ consuming }

func (singleBytes) Decode(buf []byte, _ int, _ bool) ([]byte, int, error) { return buf[:1], 1, nil }

func TestAppendingToAMessageLeavesTheNextAlone(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: singleBytes{}}, Message: func(c *Conn, msg []byte) error {
			return c.Send(append(msg, '!'))
		}}).Peer()
		peer.Send("abc")
		peer.Expect("a!b!c!")
	})
}

func TestDataThatArrivesWithTheCloseIsDelivered(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines})
		for i := range rounds(k, 100) {
			peer := s.Peer()
			peer.Send(strconv.Itoa(i) + "\n")
			require.NoError(t, peer.Close())
			conn := s.Next()
			require.NoError(t, conn.Cause())
			require.Equal(t, []string{"open", fmt.Sprint("message ", i), "close"}, conn.Events())
		}
	})
}

func TestHangUpAsTheHandlerFinishesIsNoticed(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var closed atomic.Int64
		s := k.Serve(t, Script{Message: testkit.Echo, Close: func(*Conn, error) { closed.Add(1) }})
		n := rounds(k, 500)
		for range n {
			peer := s.Peer()
			peer.Exchange("x")
			require.NoError(t, peer.Close())
		}
		testkit.Until(t, "every OnClose", func() bool { return closed.Load() == int64(n) })
	})
}

// rounds scales down a count of connections where each costs a handshake.
func rounds(k Case, n int) int {
	if k.Transport == testkit.TLS {
		return n / 10
	}
	return n
}

func TestLargeFrameArrivesAsOneMessage(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		framing := codec.LengthPrefix(4, backlog)
		peer := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: framing}, Message: func(c *Conn, msg []byte) error {
			return say(c, fmt.Sprint(bytes.Equal(msg, bulk(backlog))))
		}}).Peer()
		frame, err := framing.Encode(nil, bulk(backlog))
		require.NoError(t, err)
		peer.SendBytes(frame)
		peer.Expect("true")
	})
}
