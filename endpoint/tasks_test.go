package endpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func saying(c *Session, s string) func() error { return func() error { return say(c.Conn, s) } }

func TestTasksRunInOrderAfterABlockedHandler(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)}).Connect()
		block(peer, conn)
		want := "block\n"
		for i := range 100 {
			require.NoError(t, conn.Do(saying(conn, strconv.Itoa(i))))
			want += strconv.Itoa(i)
		}
		peer.HalfClose()
		peer.ExpectSilence(moment)
		gate.Open()
		peer.Expect(want)
		peer.ExpectEOF()
	})
}

func TestTasksAndTimersNeverRunAfterClose(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)}).Connect()
		block(peer, conn)
		require.NoError(t, conn.Do(conn.Task("task", nil)))
		conn.AfterFunc(0, conn.Task("timer", nil))
		time.Sleep(tick)
		require.NoError(t, conn.Close())
		gate.Open()
		peer.Finish()
		require.NoError(t, conn.Cause())
		assert.Equal(t, []string{"open", "message block", "close"}, conn.Events())
	})
}

func TestTimerIsNeverEarlyAndCanBeResetEitherWay(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		timer := conn.AfterFunc(time.Hour, saying(conn, "ring"))
		for range 2 {
			start := time.Now()
			timer.Reset(tick)
			peer.Expect("ring")
			assert.GreaterOrEqual(t, time.Since(start), tick)
			assert.False(t, timer.Stop())
		}
		timer.Reset(1<<63 - 1)
		peer.ExpectSilence(moment)
		assert.True(t, timer.Stop())
	})
}

func TestStopAndResetOvertakeATimerThatWaitsForItsTurn(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := inCallback(t, k, Script{}, func(c *Conn, msg []byte) error {
			ring := func() error { return say(c, "ring") }
			stopped, postponed := c.AfterFunc(0, ring), c.AfterFunc(0, ring)
			time.Sleep(tick)
			assert.True(t, stopped.Stop())
			postponed.Reset(time.Hour)
			return c.Send(msg)
		})
		peer.Exchange("login\n")
		settle(t, conn)
		peer.Exchange("next\n")
	})
}

// beside answers each line through Go, as blockOn does.
func beside(gate *testkit.Gate) func(*Conn, []byte) error {
	return func(c *Conn, msg []byte) error {
		own := bytes.Clone(msg)
		return c.Go(func() error { return blockOn(gate)(c, own) })
	}
}

func TestGoRepliesOutOfOrder(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: beside(gate)}).Peer()
		peer.Send("block\nquick\n")
		peer.Expect("quick\n")
		gate.Open()
		peer.Expect("block\n")
	})
}

func TestEndingWaitsForWorkStartedWithGo(t *testing.T) {
	for name, end := range map[string]func(*testkit.Server, *Peer, *Session){
		"EOF":       func(_ *testkit.Server, p *Peer, _ *Session) { p.HalfClose() },
		"idleness":  func(_ *testkit.Server, _ *Peer, c *Session) { c.SetIdleTimeout(time.Millisecond) },
		"Shutdown":  func(s *testkit.Server, _ *Peer, _ *Session) { testkit.Async(s.Shutdown) },
		"bad frame": func(_ *testkit.Server, p *Peer, _ *Session) { p.Send(strings.Repeat("x", 2*kiB)) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				gate := testkit.NewGate(t)
				s := k.Serve(t, Script{Protocol: lines, Message: beside(gate)})
				peer, conn := s.Connect()
				block(peer, conn)
				end(s, peer, conn)
				peer.ExpectSilence(moment)
				gate.Open()
				peer.Expect("block\n")
				peer.ExpectEOF()
			})
		})
	}
}

func TestOnCloseWaitsForWorkStartedWithGo(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		_, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, conn.Go(func() error { gate.Wait(); return nil }))
		conn.Abort(errBoom)
		time.Sleep(moment)
		require.False(t, conn.Closed())
		gate.Open()
		require.ErrorIs(t, conn.Cause(), errBoom)
	})
}

func TestGoLimitPausesReading(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		const limit, requests = 3, 20
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: limit}, Message: beside(gate)}).Connect()
		peer.Send(strings.Repeat("block\n", requests))
		testkit.Until(t, "the limit", func() bool { return conn.Received() >= limit*len("block") })
		time.Sleep(moment)
		assert.Equal(t, limit*len("block"), conn.Received())
		kit.SetGoLimit(conn.Conn, 2*limit)
		time.Sleep(moment)
		assert.Equal(t, 2*limit*len("block"), conn.Received())
		gate.Open()
		peer.Expect(strings.Repeat("block\n", requests))
	})
}

func TestAfterGoFollowsTheLastCallAndHoldsBackNoMessage(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rest := make(chan string, 1)
		s := k.Serve(t, Script{
			Protocol: lines,
			Message: func(c *Conn, msg []byte) error {
				if string(msg) == "block" {
					return c.Go(func() error { return say(c, <-rest) })
				}
				rest <- string(msg)
				return nil
			},
			Shutdown: func(c *Conn) error {
				return errors.Join(say(c, "finish;"), c.AfterGo(func() error { return errors.Join(say(c, ";bye"), c.Close()) }))
			},
		})
		peer, conn := s.Connect()
		block(peer, conn)
		stopped := testkit.Async(s.Shutdown)
		peer.Expect("finish;")
		peer.Send("the stream's last frame\n")
		drained(t, peer, []byte("the stream's last frame;bye"))
		require.NoError(t, outcome(t, stopped))
	})
}

func TestAfterGoComesThoughThePeerKeepsSending(t *testing.T) {
	for name, tc := range map[string]struct{ call, gap time.Duration }{
		"quick calls": {300 * time.Millisecond, 100 * time.Millisecond},
		"slow calls":  {2 * time.Second, 100 * time.Millisecond},
		"rare calls":  {3 * time.Second, 1400 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				var unfinished atomic.Int64
				peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
					unfinished.Add(1)
					return c.Go(func() error { time.Sleep(tc.call); unfinished.Add(-1); return nil })
				}}).Connect()
				left := make(chan int64, 1)
				for i := 0; len(left) == 0; i++ {
					require.Less(t, time.Duration(i)*tc.gap, 10*tc.call)
					peer.Send("request\n")
					time.Sleep(tc.gap)
					if i == 5 {
						require.NoError(t, conn.AfterGo(func() error { left <- unfinished.Load(); conn.PauseReading(); return nil }))
					}
				}
				assert.Zero(t, <-left)
			})
		})
	}
}

func TestAfterGoComesThoughTheCallsAnswerWithDo(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		const requests = 200
		started, answered := 0, 0
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: 2}, Message: func(c *Conn, _ []byte) error {
			started++
			return c.Go(func() error {
				time.Sleep(tick)
				return c.Do(func() error {
					time.Sleep(tick / 10) // The call returns meanwhile.
					answered++
					return nil
				})
			})
		}}).Connect()
		peer.Send(strings.Repeat("request\n", requests))
		time.Sleep(tick / 2)
		counts := make(chan [2]int, 1)
		require.NoError(t, conn.AfterGo(func() error {
			counts <- [2]int{started, answered}
			return conn.Close()
		}))
		got := testkit.Receive(t, counts, "AfterGo")
		assert.Less(t, got[0], requests/10)
		assert.Equal(t, got[0], got[1])
	})
}

func TestCallThatStartsBehindAfterGoGetsTheMessagesThatItNeeds(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		first, rest := make(chan struct{}), make(chan string, 1)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if string(msg) != "stream" {
				rest <- string(msg)
				return nil
			}
			defer close(first)
			return c.Go(func() error { return say(c, <-rest) })
		}}).Connect()
		require.NoError(t, conn.Go(func() error { <-first; return nil }))
		require.NoError(t, conn.AfterGo(conn.Close))
		peer.Send("stream\n")
		time.Sleep(tick)
		peer.Send("its last frame\n")
		drained(t, peer, []byte("its last frame"))
	})
}

// recycling makes every message in the same array, as a codec that decompresses might.
type recycling struct {
	endpoint.Codec
	scratch *[64]byte
}

func (r recycling) Decode(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	msg, n, err := r.Codec.Decode(buf, scanned, eof)
	if msg != nil {
		msg = append(r.scratch[:0], msg...)
	}
	return msg, n, err
}

func TestMessageIsUnchangedUntilItsCallsOfGoReturn(t *testing.T) {
	for name, newCodec := range map[string]func() endpoint.Codec{
		"in the input":          func() endpoint.Codec { return lines.Codec },
		"in the codec's memory": func() endpoint.Codec { return recycling{lines.Codec, new([64]byte)} },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				gate := testkit.NewGate(t)
				s := k.Serve(t, Script{
					Open: func(c *Conn) error { c.SetCodec(newCodec()); return nil },
					Message: func(c *Conn, msg []byte) error {
						reply := c.Reserve()
						return c.Go(func() error { gate.Wait(); return reply.Send(msg) })
					},
				})
				sent := map[*Peer]string{}
				for user := range 4 {
					peer, conn := s.Connect()
					for i := range 3 {
						line := fmt.Sprintf("secret %d of user %d", i, user)
						peer.Send(line[:5])
						peer.Send(line[5:] + "\n")
						conn.Await("message " + line)
						sent[peer] += line + "\n"
					}
				}
				gate.Open()
				for peer, want := range sent {
					peer.Expect(want)
				}
				awaitBuffered(t, s, 0, 0)
			})
		})
	}
}

func TestMessageIsUnchangedUntilTheCallsThatItsCallsStartReturn(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		next, nested := make(chan struct{}), make(chan struct{})
		nest := func() {
			next <- struct{}{}
			<-nested
		}
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "nest" {
				nest()
				return nil
			}
			reply := c.Reserve()
			return c.Go(func() error {
				<-next
				defer func() { nested <- struct{}{} }()
				return c.Go(func() error { gate.Wait(); return reply.Send(msg) })
			})
		}})
		peer, conn := s.Connect()
		want := ""
		for i := range 10 {
			line := fmt.Sprint("secret ", i)
			peer.Send(line + "\n")
			conn.Await("message " + line)
			settle(t, conn)
			if i%2 == 0 {
				nest()
			} else { // during the callback of another message
				received := conn.Received()
				peer.Send("nest\n")
				testkit.Until(t, "the message", func() bool { return conn.Received() > received })
				settle(t, conn)
			}
			want += line + "\n"
		}
		gate.Open()
		peer.Expect(want)
		awaitBuffered(t, s, 0, 0)
	})
}
