package endpoint_test

import (
	"io"
	"net"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestSixteenMiBWrittenAndThenClosedArriveWhole(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Message: func(c *Conn, _ []byte) error {
			assert.NoError(t, write(c, bulk(16*miB)))
			return c.Close()
		}}).Connect()
		peer.Send("go")
		require.ErrorIs(t, cancelled(t, conn.Conn), net.ErrClosed) // Close did not wait for the peer.
		peer.ExpectBytes(bulk(16 * miB))
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}

func TestCloseFromAnotherGoroutineFlushesPendingOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		jam(t, conn)
		require.NoError(t, conn.Close())
		require.NoError(t, conn.Close())
		for at := 0; at < backlog; at += 64 * kiB {
			peer.ExpectBytes(bulk(backlog)[at:][:64*kiB])
			time.Sleep(time.Millisecond)
		}
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}

func TestCloseDeliversNoMoreMessages(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, EOF: stay, Message: func(c *Conn, _ []byte) error { return c.Close() }}).Connect()
		peer.Send("quit\nbuffered\n")
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, conn.Cause())
		assert.Equal(t, []string{"open", "message quit", "close"}, conn.Events())
	})
}

// A plain close with unread input would reset, and cost the peer its reply.
func TestCloseWithUnreadInputLosesNoReply(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Message: func(c *Conn, _ []byte) error {
			assert.NoError(t, write(c, bulk(backlog)))
			return c.Close()
		}}).Connect()
		peer.SendBytes(bulk(backlog)) // It gets through only if it is discarded.
		for at := 0; at < backlog; at += 64 * kiB {
			peer.Send("more")
			peer.ExpectBytes(bulk(backlog)[at:][:64*kiB])
		}
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}

func TestCloseKeepsTheSocketForAPeerThatHasNotTakenItsReply(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, write(conn.Conn, bulk(inKernel)))
		require.NoError(t, conn.Close())
		time.Sleep(roomy) // past the time for which a quiet peer is waited for
		peer.Send("late")
		peer.ExpectBytes(bulk(inKernel))
		peer.ExpectEOF()
		require.NoError(t, conn.Cause())
	}, testkit.Linux)
}

func TestCloseEndsOnceThePeerHasTakenEverythingAndGoneQuiet(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, say(conn.Conn, "bye"))
		require.NoError(t, conn.Close())
		require.NoError(t, conn.Cause())
		peer.Expect("bye")
		peer.ExpectEOF()
	})
}

func TestCloseEndsThoughThePeerNeverStopsSending(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, conn.Close())
		testkit.Until(t, "OnClose", func() bool {
			_, _ = peer.Write([]byte("more")) // The last may meet the closed socket.
			time.Sleep(tick)
			return conn.Closed()
		})
	})
}

func TestCloseToAPeerThatNeverReadsEndsAtTheWriteTimeout(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Protocol: endpoint.Protocol{WriteTimeout: brief}, Message: testkit.Echo})
		peer, conn := s.Connect()
		other, _ := s.Connect()
		start := time.Now()
		jam(t, conn)
		require.NoError(t, conn.Close())
		other.Exchange("ping")
		require.ErrorIs(t, conn.Cause(), endpoint.ErrWriteTimeout)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		assert.GreaterOrEqual(t, time.Since(start), brief)
		_, err := peer.Rest()
		if k.Transport != testkit.Unix {
			require.Error(t, err, "a cut stream must not pass for a whole one")
		}
	}, testkit.Resets)
}

func TestCauseSaysThatAResetCostOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		for _, closeFirst := range []bool{false, true} {
			peer, conn := s.Connect()
			jam(t, conn)
			if closeFirst {
				require.NoError(t, conn.Close())
			}
			peer.Reset()
			require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		}
	}, testkit.Resets)
}

func TestCauseIsNotOrderlyWhenThePeerResetsOverOutputInTheKernel(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, write(conn.Conn, bulk(inKernel)))
		require.NoError(t, conn.Close())
		time.Sleep(moment)
		peer.Reset()
		require.Error(t, conn.Cause())
	}, testkit.Linux)
}

func TestAbortResetsAndDropsOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		jam(t, conn)
		conn.Abort(errBoom)
		conn.Abort(io.ErrNoProgress)
		require.ErrorIs(t, conn.Cause(), errBoom)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		require.NotErrorIs(t, conn.Cause(), io.ErrNoProgress)
		got, err := peer.Rest()
		assert.Less(t, len(got), backlog)
		if k.Transport != testkit.Unix {
			testkit.RequireReset(t, err)
		}
	})
}

func TestAbortCutsAnOrderlyCloseShort(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{}).Connect()
		jam(t, conn)
		require.NoError(t, conn.Close())
		conn.Abort(nil)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrAborted)
	})
}

func TestFlushingClosingAndAbortingNeedNoWorker(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: blockOn(testkit.NewGate(t))})
		closedPeer, closed := s.Connect()
		abortedPeer, aborted := s.Connect()
		_, stalled := s.Connect()
		resetPeer, wasReset := s.Connect()
		block(s.Connect())

		jam(t, closed)
		require.NoError(t, closed.Close())
		closedPeer.ExpectBytes(bulk(backlog))
		closedPeer.ExpectEOF()

		aborted.Abort(errBoom)
		rest, _ := abortedPeer.Rest()
		assert.Empty(t, rest)
		require.ErrorIs(t, cancelled(t, aborted.Conn), errBoom)

		stalled.SetWriteTimeout(brief)
		jam(t, stalled)
		require.ErrorIs(t, cancelled(t, stalled.Conn), endpoint.ErrWriteTimeout)

		reset(t, resetPeer, wasReset)
		require.ErrorIs(t, cancelled(t, wasReset.Conn), syscall.ECONNRESET)
	}, testkit.Resets)
}

func TestEveryCallAfterCloseSaysClosed(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		file := tempFile(t, []byte("file"))
		never := func() error { t.Error("called after Close"); return nil }
		allFail := func() {
			n, err := conn.Write([]byte("x"))
			assert.Zero(t, n)
			_, stringErr := conn.WriteString("x")
			for i, err := range []error{
				err, stringErr, conn.Writev([]byte("x")), conn.Send([]byte("x")), conn.TrySend([]byte("x")), conn.SendFile(file, 0, 4),
				conn.CloseWrite(), conn.Do(never), conn.Go(never), new(endpoint.Group).Join(conn.Conn),
			} {
				assert.ErrorIs(t, err, net.ErrClosed, "call %d", i)
			}
			conn.AfterFunc(0, never)
			conn.PauseReading()
			conn.ResumeReading()
			conn.SetIdleTimeout(time.Nanosecond)
			conn.SetCodec(lines.Codec)
		}
		require.NoError(t, conn.Close())
		allFail()
		peer.Finish()
		require.NoError(t, conn.Cause())
		allFail()
	})
}

// The kernel hands out the lowest free number, so a new connection mostly gets the old one's.
func TestConnThatIsKeptLetsGoOfItsCodec(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{}).Connect()
		stateful := &struct{ endpoint.Codec }{lines.Codec}
		conn.SetCodec(stateful)
		held := weak.Make(stateful)
		conn.Abort(nil)
		testkit.Until(t, "the codec is collected", func() bool { runtime.GC(); return held.Value() == nil })
		runtime.KeepAlive(conn)
	}, testkit.Accepted)
}

func TestStaleConnReachesNobodyWhenItsDescriptorIsReused(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: reactor.Config{SelectSets: 1}, Message: testkit.Echo})
		peer, conn := s.Connect()
		for range rounds(k, 100) {
			stale := conn
			peer.Finish()
			require.NoError(t, stale.Cause())
			peer, conn = s.Connect()
			require.ErrorIs(t, say(stale.Conn, "stale"), net.ErrClosed)
			require.ErrorIs(t, stale.CloseWrite(), net.ErrClosed)
			require.NoError(t, stale.Close())
			stale.Abort(nil)
			peer.Exchange("fresh")
		}
	})
}

func TestRacingWritesClosesAndAResetCloseOnce(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Message: testkit.Echo})
		bystander, _ := s.Connect()
		for range rounds(k, 100) {
			peer, conn := s.Connect()
			var racers sync.WaitGroup
			for range 2 {
				racers.Go(func() {
					for range 50 {
						if err := say(conn.Conn, "racing"); err != nil {
							assert.ErrorIs(t, err, net.ErrClosed)
						}
					}
				})
				racers.Go(func() { _ = conn.Close() })
			}
			racers.Go(peer.Reset)
			racers.Wait()
			_ = conn.Cause() // Any will do. The Session fails the test if OnClose comes twice.
		}
		bystander.Exchange("unharmed")
	})
}

func TestWritesRacingWithCloseArriveOrFail(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		accepted := testkit.Async(func() (n int) {
			for n+100 <= len(pattern()) && write(conn.Conn, pattern()[n:n+100]) == nil {
				n += 100
			}
			return n
		})
		peer.ExpectBytes(bulk(50_000))
		require.NoError(t, conn.Close())
		drained(t, peer, pattern()[50_000:testkit.Receive(t, accepted, "the writer")])
	})
}

func TestResetsDuringWritesCostOnlyThoseConnections(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Open: func(c *Conn) error { return write(c, bulk(miB)) }})
		for range 10 {
			peer, conn := s.Connect()
			peer.Reset()
			require.Error(t, conn.Cause())
		}
		s.Peer().ExpectBytes(bulk(miB))
		assert.EqualValues(t, 10, s.Reactor.Stats().Closed[endpoint.ReasonPeerLost])
	}, testkit.Resets)
}

func TestCloseWriteEndsTheOutputAndKeepsTheInput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines}).Connect()
		jam(t, conn)
		require.NoError(t, conn.CloseWrite())
		require.ErrorIs(t, say(conn.Conn, "late"), net.ErrClosed)
		peer.ExpectBytes(bulk(backlog))
		peer.ExpectEOF()
		peer.Send("still heard\n")
		conn.Await("message still heard")
		require.NoError(t, conn.Context().Err())
		peer.HalfClose()
		require.NoError(t, conn.Cause())
	})
}

func TestContextEndsWithTheCauseWhileTheHandlerIsBlocked(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: blockOn(testkit.NewGate(t))})
		for cause, end := range map[error]func(*Peer, *Session){
			net.ErrClosed:       func(_ *Peer, c *Session) { _ = c.Close() },
			errBoom:             func(_ *Peer, c *Session) { c.Abort(errBoom) },
			endpoint.ErrAborted: func(_ *Peer, c *Session) { c.Abort(nil) },
			syscall.ECONNRESET:  func(p *Peer, c *Session) { reset(t, p, c) },
		} {
			peer, conn := s.Connect()
			block(peer, conn)
			ctx, done := conn.Context(), conn.PeerDone()
			require.NoError(t, ctx.Err())
			require.False(t, testkit.Ready(done))
			end(peer, conn)
			testkit.Receive(t, ctx.Done(), "the context to end")
			testkit.Receive(t, done, "PeerDone")
			require.ErrorIs(t, cancelled(t, conn.Conn), cause)
		}
	}, testkit.Resets)
}

func TestContextFirstAskedForAfterCloseHasEnded(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{}).Connect()
		conn.Abort(errBoom)
		require.ErrorIs(t, conn.Cause(), errBoom)
		require.Error(t, conn.Context().Err())
		require.ErrorIs(t, cancelled(t, conn.Conn), errBoom)
		assert.True(t, testkit.Ready(conn.PeerDone()))
	})
}

func TestCauseSaysThatOutputInTheKernelWentUndelivered(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		for _, end := range []func(*Session){
			func(c *Session) { c.SetWriteTimeout(brief) },
			func(c *Session) { c.Abort(nil) },
		} {
			_, conn := s.Connect()
			require.NoError(t, write(conn.Conn, bulk(inKernel)))
			require.NoError(t, conn.Close())
			end(conn)
			require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		}
	}, overIP, testkit.Linux)
}

func TestFlushAfterCloseSucceedsThoughAPeerThatHasEverythingResets(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, say(conn.Conn, "all"))
		require.NoError(t, conn.Close())
		peer.Expect("all")
		peer.ExpectEOF()
		peer.Reset()
		require.NoError(t, conn.Cause())
		require.NoError(t, conn.Flush(t.Context()))
	})
}
