package endpoint_test

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

const (
	perSecond  = 100 * kiB
	tenSeconds = 10 * perSecond
)

func newLimiter() *rate.Limiter { return rate.NewLimiter(perSecond, 10*kiB) }

// impatient has timeouts that are shorter than the wait after one burst.
var impatient = endpoint.Protocol{IdleTimeout: 80 * time.Millisecond, FrameTimeout: 80 * time.Millisecond, WriteTimeout: 80 * time.Millisecond}

func assertTook(t *testing.T, want time.Duration, began time.Time) {
	t.Helper()
	assert.InEpsilon(t, want, time.Since(began), 0.05)
}

func TestRateLimitHoldsEveryKindOfOutput(t *testing.T) {
	for name, send := range map[string]func(*testing.T, *testkit.Server, *Conn) error{
		"Write": func(_ *testing.T, _ *testkit.Server, c *Conn) error { return write(c, bulk(tenSeconds)) },
		"SendFile": func(t *testing.T, _ *testkit.Server, c *Conn) error {
			return c.SendFile(tempFile(t, bulk(tenSeconds)), 0, tenSeconds)
		},
		"Pipe": func(_ *testing.T, s *testkit.Server, c *Conn) error {
			source, other := s.Connect()
			other.SetIdleTimeout(0)
			source.Pour(bulk(tenSeconds))
			return endpoint.Pipe(c, other.Conn)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{Protocol: impatient})
				peer, conn := s.Connect()
				endpoint.LimitOutput(conn.Conn, newLimiter())
				began, before := time.Now(), conn.Sent()
				require.NoError(t, send(t, s, conn.Conn))
				peer.ExpectBytes(bulk(tenSeconds))
				assertTook(t, 10*time.Second, began)
				assert.InEpsilon(t, tenSeconds, conn.Sent()-before, 0.02)
			})
		})
	}
}

func TestRateLimitHoldsEveryKindOfInput(t *testing.T) {
	for name, handle := range map[string]func(c *Conn, left int) (taken int, err error){
		"messages": func(*Conn, int) (int, error) { return 0, nil },
		"Read":     func(c *Conn, left int) (int, error) { return io.ReadFull(c, make([]byte, left)) },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				left := tenSeconds
				peer, conn := k.Serve(t, Script{Protocol: impatient, Message: func(c *Conn, msg []byte) error {
					taken, err := handle(c, left-len(msg))
					left -= len(msg) + taken
					if left == 0 {
						err = errors.Join(err, say(c, "done"))
					}
					return err
				}}).Connect()
				endpoint.LimitInput(conn.Conn, newLimiter())
				began, before := time.Now(), conn.Conn.Received()
				peer.Pour(bulk(tenSeconds))
				peer.Expect("done")
				assertTook(t, 10*time.Second, began)
				assert.InEpsilon(t, tenSeconds, conn.Conn.Received()-before, 0.02)
			})
		})
	}
}

func TestConnectionsShareALimiterAndHoldNoWorker(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		shared := newLimiter()
		s := k.Serve(t, Script{Config: oneWorker, Open: func(c *Conn) error {
			endpoint.LimitOutput(c, rate.NewLimiter(10*perSecond, miB), shared)
			return errors.Join(write(c, bulk(tenSeconds/4)), c.Close())
		}})
		began := time.Now()
		together(t, s, 4, func(peer *Peer) error {
			n, err := io.Copy(io.Discard, peer)
			assert.EqualValues(t, tenSeconds/4, n)
			assert.Greater(t, time.Since(began), 9*time.Second, "each gets its part all along")
			return err
		})
		assertTook(t, 10*time.Second, began)
	})
}

func TestPublisherIsSlowedDownToMembersThatARateLimitHoldsBack(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		const size = 4 * miB
		topics := make([]endpoint.Group, 6)
		s := k.Serve(t, Script{Config: eightMiB})
		var results []<-chan error
		for i := range topics {
			peer, conn := s.Connect()
			require.NoError(t, topics[i].Join(conn.Conn))
			endpoint.LimitOutput(conn.Conn, rate.NewLimiter(miB, 32*kiB))
			results = append(results, testkit.Async(func() error { return readSteadily(peer, bulk(size)) }))
		}
		var peak int64
		for part := range slices.Chunk(bulk(size), 128*kiB) {
			for i := range topics {
				require.NoError(t, topics[i].Broadcast(part))
			}
			peak = max(peak, s.Reactor.Stats().Buffered)
		}
		for _, result := range results {
			assert.NoError(t, <-result)
		}
		assert.Less(t, peak, int64(12*miB))
	}, queued)
}

func TestRateLimitedOutputIsFullWhileMemoryIsShort(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: endpoint.Protocol{OutputLimit: 64 * miB}})
		_, conn := s.Connect()
		endpoint.LimitOutput(conn.Conn, newLimiter())
		var err error
		for err == nil {
			err = conn.TryWrite(bulk(8 * kiB))
		}
		assert.ErrorIs(t, err, endpoint.ErrFull)
		assert.Less(t, conn.Pending(), int64(8*miB))
		conn.Abort(nil)
	}, queued)
}

func TestPeerIsNotDroppedForInputThatARateLimitOnItsRepliesHoldsUp(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		p := endpoint.Protocol{Codec: frames.Codec, OutputLimit: kiB}
		s := k.Serve(t, Script{Config: eightMiB, Protocol: p, Message: func(c *Conn, _ []byte) error { return write(c, bulk(32*kiB)) }})
		peer, conn := s.Connect()
		endpoint.LimitOutput(conn.Conn, rate.NewLimiter(2*kiB, 10*kiB)) // a write every 5 s
		peer.SendBytes(frameOf([]byte("get")))
		peer.ExpectBytes(bulk(1))
		conn.Charge(6 * miB)

		other := s.Peer()
		other.Pour(frameOf(bulk(6 * miB)))
		require.NoError(t, peer.SetDeadline(time.Time{}))
		require.NoError(t, readSteadily(peer, bulk(32 * kiB)[1:]))
		conn.Charge(-6 * miB)
		require.NoError(t, other.SetDeadline(time.Time{}))
		require.NoError(t, readSteadily(other, bulk(32*kiB)))
	}, queued)
}

func TestInputThatACloseDiscardsIsNotTakenFromASharedLimiter(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		shared := newLimiter()
		peer, conn := k.Serve(t, Script{}).Connect()
		endpoint.LimitInput(conn.Conn, shared)
		jam(t, conn)
		require.NoError(t, conn.Close())
		peer.SendBytes(bulk(4 * miB))
		assert.GreaterOrEqual(t, shared.Tokens(), 0.0, "the others would wait for this debt")
	})
}

func TestRateLimitLosesNothingAtACloseOrAShutdown(t *testing.T) {
	for name, end := range map[string]func(*testkit.Server, *Conn) error{
		"Close":    func(_ *testkit.Server, c *Conn) error { return c.Close() },
		"Shutdown": func(s *testkit.Server, _ *Conn) error { return s.Shutdown() },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				const size, smallBurst = 2 * kiB, 7
				s := k.Serve(t, Script{Message: testkit.Echo})
				peer, conn := s.Connect()
				endpoint.LimitInput(conn.Conn, rate.NewLimiter(perSecond, smallBurst))
				endpoint.LimitOutput(conn.Conn, rate.NewLimiter(perSecond/4, smallBurst))
				peer.SendBytes(bulk(size))
				testkit.Until(t, "the input", func() bool { return conn.Received() == size })
				ended := testkit.Async(func() error { return end(s, conn.Conn) })
				peer.ExpectBytes(bulk(size))
				peer.ExpectEOF()
				peer.Finish()
				require.NoError(t, errors.Join(outcome(t, ended), conn.Cause()))
			})
		})
	}
}

func TestResetEndsAConnectionThatWaitsForItsRateLimit(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		endpoint.LimitOutput(conn.Conn, rate.NewLimiter(rate.Every(time.Hour), 100))
		jam(t, conn)
		require.NoError(t, conn.Close())
		peer.Reset()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
	}, overIP, testkit.Resets)
}

// lowered is a limiter whose burst is lowered just before each use.
type lowered struct{ *rate.Limiter }

func (lowered) Burst() int { return 64 * kiB }

func TestBurstThatIsLoweredDuringAWriteDoesNotStopTheConnection(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		endpoint.LimitOutput(conn.Conn, lowered{rate.NewLimiter(128*kiB, kiB)})
		began := time.Now()
		require.NoError(t, write(conn.Conn, bulk(512*kiB)))
		peer.ExpectBytes(bulk(512 * kiB))
		assert.InDelta(t, 4, time.Since(began).Seconds(), 1)
	})
}

func TestRateLimitCanBeLifted(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Message: testkit.Echo}).Connect()
		endpoint.LimitOutput(conn.Conn, rate.NewLimiter(rate.Every(time.Hour), 100))
		require.NoError(t, conn.SendFile(tempFile(t, bulk(backlog)), 0, backlog))
		time.Sleep(moment)
		assert.Greater(t, conn.Pending(), int64(backlog/2))
		endpoint.LimitOutput(conn.Conn, rate.NewLimiter(rate.Inf, 0))
		peer.ExpectBytes(bulk(backlog))
	})
}

func TestByteCountsGoPastFourGiB(t *testing.T) {
	peer, conn := tcp.Serve(t, Script{Message: testkit.Echo}).Connect()
	endpoint.CountAsSent(conn.Conn, 1<<31-1)
	endpoint.CountAsSent(conn.Conn, 1<<31-1)
	peer.Exchange("hello")
	assert.Equal(t, uint64(1<<32+3), conn.Sent())
	assert.Equal(t, uint64(5), conn.Conn.Received())
}
