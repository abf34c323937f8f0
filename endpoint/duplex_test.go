package endpoint_test

// Two peers that both call and answer, and work that waits for later messages.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func sendBulk(c *Conn, msg []byte) error { return kit.SendBulk(context.Background(), c, msg) }

func TestPeersThatCallEachOtherNeverBothStopReading(t *testing.T) {
	for name, kind := range map[string]struct {
		request, reply int
		send           func(*Conn, []byte) error
		notices        int // one-way messages that each sends first, in one write
	}{
		"large calls":                      {32 * kiB, 32 * kiB, (*Conn).Send, 0},
		"small calls with large replies":   {1, 32 * kiB, (*Conn).Send, 0},
		"bulk replies":                     {1, 32 * kiB, sendBulk, 0},
		"after many messages in one write": {32 * kiB, 32 * kiB, (*Conn).Send, 5000},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				const calls = 300
				request, reply := bytes.Repeat([]byte("Q"), kind.request), bytes.Repeat([]byte("R"), kind.reply)
				var replies, notices atomic.Int64
				gate := testkit.NewGate(t)
				p := endpoint.Protocol{Codec: codec.LengthPrefix(4, 32*kiB), GoLimit: 16, Open: func(c *Conn) (endpoint.Handler, error) {
					for range calls {
						go func() {
							gate.Wait()
							_ = c.Send(request)
						}()
					}
					return endpoint.HandlerFunc(func(c *Conn, msg []byte) error {
						switch msg[0] {
						case 'Q':
							return c.Go(func() error { return kind.send(c, reply) })
						case 'R':
							replies.Add(1)
						default:
							notices.Add(1)
						}
						return nil
					}), write(c, bytes.Repeat([]byte("\x00\x00\x00\x01N"), kind.notices))
				}}
				rig := k.Start(t, reactor.Config{}, p)
				_, err := rig.Reactor.Dial(t.Context(), rig.Addr.Network(), rig.Addr.String(), p)
				require.NoError(t, err)
				testkit.Until(t, "all notices", func() bool { return notices.Load() == int64(2*kind.notices) })
				gate.Open()
				testkit.Until(t, "all replies", func() bool { return replies.Load() == 2*calls })
			}, testkit.Accepted, plaintext)
		})
	}
}

func TestClientThatNeverReadsTheRepliesOfGoIsNoLongerRead(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			return c.Go(func() error { return write(c, bulk(32*kiB)) })
		}})
		peer, conn := s.Connect()
		peer.Pour(bytes.Repeat([]byte("?\n"), 10_000))
		time.Sleep(20 * time.Second)
		assert.LessOrEqual(t, conn.Received(), 2048, "no more messages than the first read held")
		assert.Equal(t, "waiting for the peer to read; paused at GoLimit", s.Reactor.Conns()[0].State)
		time.Sleep(20 * time.Second)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrWriteTimeout)
	})
}

func TestClientThatNeverReadsRateLimitedRepliesIsNoLongerRead(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			return c.Go(func() error { return write(c, bulk(32*kiB)) })
		}}).Connect()
		endpoint.LimitOutput(conn.Conn, rate.NewLimiter(kiB, kiB))
		peer.Pour(bytes.Repeat([]byte("?\n"), 10_000))
		time.Sleep(20 * time.Second)
		assert.LessOrEqual(t, conn.Received(), 2048, "no more messages than the first read held")
		conn.Abort(nil)
	})
}

func TestRepliesTakeTurnsWithCallersThatWaitForRoom(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{OutputLimit: 1}}).Connect()
		jam(t, conn)
		for i, word := range []string{"a", "b", "c", "1", "2"} {
			send := func() error { return say(conn.Conn, word) }
			if i < 3 {
				testkit.Async(send)
			} else {
				require.NoError(t, conn.Go(send))
			}
			testkit.Until(t, "the write to wait", func() bool { return endpoint.WaitingWriters(conn.Conn) == i+1 })
		}
		peer.ExpectBytes(bulk(backlog))
		peer.Expect("a1b2c")
	})
}

func TestCallsAtGoLimitGetTheLaterMessagesThatTheyWaitFor(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		const limit, streams = 4, 20
		var running atomic.Int64
		data := make(chan struct{}, streams)
		p := endpoint.Protocol{Codec: lines.Codec, GoLimit: limit, IdleTimeout: brief, FrameTimeout: brief}
		peer, _ := k.Serve(t, Script{Protocol: p, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "data" {
				data <- struct{}{}
				return nil
			}
			return c.Go(func() error {
				defer running.Add(-1)
				assert.LessOrEqual(t, running.Add(1), int64(limit))
				<-data
				return say(c, ".")
			})
		}}).Connect()
		peer.Send(strings.Repeat("open\n", streams) + strings.Repeat("data\n", streams))
		peer.Expect(strings.Repeat(".", streams))
	})
}

func TestCallThatKeepsWritingAtGoLimitGetsTheMessageThatStopsIt(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		stop, stopped := make(chan struct{}), make(chan bool, 1)
		peer := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: 1}, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "stop" {
				close(stop)
				return nil
			}
			return c.Go(func() error {
				defer close(stopped)
				for range 100 {
					select {
					case <-stop:
						stopped <- true
						return nil
					case <-time.After(tick):
						assert.NoError(t, say(c, "news"))
					}
				}
				return nil
			})
		}}).Peer()
		peer.Send("subscribe\nstop\n")
		assert.True(t, <-stopped)
	})
}

func TestCallWhoseOutputIsHeldUpAtGoLimitGetsTheMessageThatStopsIt(t *testing.T) {
	const piece = 64 * kiB
	asWrite := func(c *Conn, _ *os.File) error { return write(c, bulk(piece)) }
	asBulk := func(c *Conn, _ *os.File) error { return sendBulk(c, bytes.Repeat([]byte("x"), piece)) }
	asFile := func(c *Conn, f *os.File) error { return c.SendFile(f, 0, piece) }
	for name, c := range map[string]struct {
		send    func(*Conn, *os.File) error
		rate    rate.Limit
		readGap time.Duration
	}{
		"writes in bursts, under a rate limit": {send: asWrite, rate: 4 * miB},
		"writes, under a rate limit":           {send: asWrite, rate: 256 * kiB},
		"bulk, under a rate limit":             {send: asBulk, rate: 256 * kiB},
		"files, under a rate limit":            {send: asFile, rate: 256 * kiB},
		"writes to a slow reader":              {send: asWrite, readGap: 5 * tick},
		"bulk to a slow reader":                {send: asBulk, readGap: 5 * tick},
		"files to a slow reader":               {send: asFile, readGap: 5 * tick},
		"files to a fast reader":               {send: asFile},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				var stop atomic.Bool
				file := tempFile(t, bulk(piece))
				peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: 1}, Message: func(conn *Conn, msg []byte) error {
					if string(msg) == "stop" {
						stop.Store(true)
						return nil
					}
					return conn.Go(func() (err error) {
						for i := 0; i < 200 && err == nil && !stop.Load(); i++ {
							err = c.send(conn, file)
							time.Sleep(tick)
						}
						assert.True(t, stop.Load())
						return errors.Join(err, conn.Close())
					})
				}}).Connect()
				if c.rate > 0 {
					endpoint.LimitOutput(conn.Conn, rate.NewLimiter(c.rate, piece/4))
				}
				require.NoError(t, peer.SetDeadline(time.Time{}))
				peer.Send("subscribe\nstop\n")
				var err error
				for err == nil {
					_, err = io.CopyN(io.Discard, peer, piece)
					time.Sleep(c.readGap)
				}
				require.ErrorIs(t, err, io.EOF)
			}, queued)
		})
	}
}

func TestReadingStaysPausedWhileCallsKeepReturning(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		const calls, gap = 8, 300 * time.Millisecond
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: 1}, Message: testkit.Echo}).Connect()
		for i := range calls {
			require.NoError(t, conn.Go(func() error {
				time.Sleep(time.Duration(i+1) * gap)
				return nil
			}))
		}
		began := time.Now()
		peer.Exchange("late\n")
		assert.GreaterOrEqual(t, time.Since(began), calls*gap)
	})
}

func TestCallsThatFillReservedPlacesGetTheLaterMessagesThatTheyWaitFor(t *testing.T) {
	for name, waiting := range map[string]int{"all of them wait": 20, "only the first waits": 1} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				const limit, requests = 4, 20
				data := make(chan struct{})
				peer, _ := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: limit}, Message: func(c *Conn, msg []byte) error {
					if string(msg) == "data" {
						close(data)
						return nil
					}
					reply := c.Reserve()
					return c.Go(func() error {
						if string(msg) == "wait" {
							<-data
						}
						return reply.Send(msg)
					})
				}}).Connect()
				all := strings.Repeat("wait\n", waiting) + strings.Repeat("now\n", requests-waiting)
				peer.Send(all + "data\n")
				peer.Expect(all)
			})
		})
	}
}

func TestCallAtGoLimitCanWaitForOneThatItStarts(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		data, started := make(chan struct{}), make(chan struct{})
		peer, _ := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: 1}, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "data" {
				close(data)
				<-started
				return nil
			}
			return c.Go(func() error {
				<-data
				done := make(chan struct{})
				err := c.Go(func() error { close(done); return nil })
				close(started)
				select {
				case <-done:
				case <-c.Context().Done():
				}
				return errors.Join(err, say(c, "."))
			})
		}}).Connect()
		peer.Send("open\ndata\n")
		peer.Expect(".")
	})
}

func TestEveryOtherWritePassesBulk(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const piece, pieces = 64 * kiB, 256
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{OutputLimit: 64 * miB}}).Connect()
		sent := testkit.Async(func() (err error) {
			for i := 0; i < pieces && err == nil; i++ {
				err = sendBulk(conn.Conn, make([]byte, piece))
			}
			return errors.Join(err, conn.Close())
		})
		stillWaiting(t, sent)
		require.NoError(t, conn.TrySend([]byte("ping")))
		got, err := peer.Rest()
		require.NoError(t, errors.Join(err, outcome(t, sent)))
		assert.Len(t, got, piece*pieces+len("ping"))
		assert.Less(t, bytes.Index(got, []byte("ping")), testkit.KernelHolds)
	})
}

// The peer may be one that writes all its requests before it reads a reply.
func TestKernelTakesAllItCanWhileReadingIsPaused(t *testing.T) {
	for name, pause := range map[string]func(*Conn){
		"PauseReading": (*Conn).PauseReading,
		"Reserve":      func(c *Conn) { c.Reserve() },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				_, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{GoLimit: 1}}).Connect()
				require.NoError(t, conn.TryWrite(bulk(inKernel)))
				pause(conn.Conn)
				testkit.Until(t, "the kernel to take it", func() bool { return conn.Pending() == 0 })
				conn.Abort(nil)
			}, testkit.Over(testkit.TCP), testkit.Epoll)
		})
	}
}
