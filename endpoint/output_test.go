package endpoint_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestEveryKindOfWriteKeepsCallOrder(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		writeAll := func(c *Conn) error {
			n, err := c.Write([]byte("a"))
			assert.NoError(t, err)
			assert.Equal(t, 1, n)
			n, err = c.WriteString("bc")
			assert.NoError(t, err)
			assert.Equal(t, 2, n)
			assert.NoError(t, c.Writev())
			assert.NoError(t, c.Writev([]byte("d"), nil, []byte("e")))
			assert.NoError(t, c.Send([]byte("f")))
			assert.NoError(t, c.Send(nil))
			assert.NoError(t, c.TrySend([]byte("g")))
			return write(c, bulk(40*kiB))
		}
		peer, conn := k.Serve(t, Script{Protocol: lines, Open: writeAll}).Connect()
		for range 2 {
			peer.Expect("abcdef\n\ng\n")
			peer.ExpectBytes(bulk(40 * kiB))
			require.NoError(t, writeAll(conn.Conn))
		}
	})
}

func TestWritevTakesMorePiecesThanTheKernelDoes(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		for _, size := range []int{1, 700} {
			require.NoError(t, conn.Writev(slices.Collect(slices.Chunk(bulk(3000*size), size))...))
			peer.ExpectBytes(bulk(3000 * size))
		}
	})
}

func TestCallerKeepsItsSlice(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		own := bytes.Clone(bulk(backlog))
		require.NoError(t, write(conn.Conn, own))
		clear(own)
		peer.ExpectBytes(bulk(backlog))
	})
}

func TestWritesFromManyGoroutinesStayWholeAndInOrder(t *testing.T) {
	const writers, writes = 4, 60
	size := func(i int) int { return []int{1, 900, 40 * kiB}[i%3] }
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		var running sync.WaitGroup
		for w := range writers {
			running.Go(func() {
				for i := range writes {
					assert.NoError(t, conn.Writev([]byte{byte(w), byte(i)}, pattern()[w*miB+i:][:size(i)]))
				}
			})
		}
		var next [writers]int
		for range writers * writes {
			head := peer.Take(2)
			w, i := int(head[0]), int(head[1])
			require.Less(t, w, writers)
			require.Equal(t, next[w], i)
			next[w]++
			peer.ExpectBytes(pattern()[w*miB+i:][:size(i)])
		}
		running.Wait()
	})
}

func TestWriterIsHeldBackNearTheOutputLimit(t *testing.T) {
	for name, limit := range map[string]int{"default": 0, "1 MiB": miB} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				const piece, total = 16 * kiB, 3 * miB
				peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{OutputLimit: limit}}).Connect()
				written := testkit.Async(func() (err error) {
					for at := 0; at < total && err == nil; at += piece {
						err = write(conn.Conn, pattern()[at:at+piece])
					}
					return err
				})
				limit := int64(max(limit, 64*kiB))
				testkit.Until(t, "the limit", func() bool { return conn.Pending() >= limit })
				stillWaiting(t, written)
				assert.Less(t, conn.Pending(), limit+piece+kiB) // TLS adds a little.
				peer.ExpectBytes(bulk(total))
				require.NoError(t, outcome(t, written))
			})
		})
	}
}

func TestWaitingWritersGoFirstComeFirstServed(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		jam(t, conn)
		for _, s := range []string{"1", "2", "3", "4"} {
			go func() { assert.NoError(t, say(conn.Conn, s)) }()
			testkit.Until(t, "the writer to wait", func() bool { return endpoint.WaitingWriters(conn.Conn) == int(s[0]-'0') })
		}
		peer.ExpectBytes(bulk(backlog))
		peer.Expect("1234")
	})
}

func TestWaitingWritersFailWhenTheConnectionEnds(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		for _, end := range []func(*Peer, *Session){
			func(_ *Peer, c *Session) { _ = c.Close() },
			func(_ *Peer, c *Session) { _ = c.CloseWrite() },
			func(_ *Peer, c *Session) { c.Abort(nil) },
			func(p *Peer, _ *Session) { p.Reset() },
		} {
			peer, conn := s.Connect()
			jam(t, conn)
			wait := func() error { return say(conn.Conn, "waiting") }
			first, second := testkit.Async(wait), testkit.Async(wait)
			testkit.Until(t, "the writers to wait", func() bool { return endpoint.WaitingWriters(conn.Conn) == 2 })
			end(peer, conn)
			require.ErrorIs(t, outcome(t, first), net.ErrClosed)
			require.ErrorIs(t, outcome(t, second), net.ErrClosed)
		}
	}, testkit.Resets)
}

func TestTrySendRefusesWhereSendWouldWait(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, conn.TrySend(bulk(backlog)))
		require.ErrorIs(t, conn.TrySend([]byte("refused")), endpoint.ErrFull)
		peer.ExpectBytes(bulk(backlog))
		require.NoError(t, conn.TrySend([]byte("taken")))
		peer.Expect("taken")
	})
}

func TestPeerThatNeverReadsCostsBoundedOutputAndNoWorker(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const requests, size = 200, 16 * kiB
		at := 0
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, _ []byte) error {
			at += size
			return write(c, pattern()[at-size:at])
		}})
		peer, conn := s.Connect()
		peer.Send(strings.Repeat("r\n", requests))
		testkit.Until(t, "the limit", func() bool { return conn.Pending() >= 64*kiB })
		settle(t, conn)
		time.Sleep(moment)
		assert.Less(t, conn.Pending(), int64(64*kiB+size+kiB))
		assert.Less(t, conn.Received(), requests/2)
		assert.Zero(t, s.Reactor.Stats().Pool.Waiting, "a handler that writes once per message never waits")
		peer.ExpectBytes(bulk(requests * size))
	})
}

func TestHandlerWaitingInWriteLeavesItsPlaceInThePool(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "bulk" {
				assert.NoError(t, write(c, bulk(backlog)))
			}
			return c.Send(msg)
		}})
		stalled, _ := s.Connect()
		other, _ := s.Connect()
		stalled.Send("bulk\n")
		awaitWaiting(t, s.Reactor, 1)
		other.Exchange("served\n")
		stalled.ExpectBytes(bulk(backlog))
		stalled.Expect("bulk\n")
	}, testkit.Accepted)
}

func TestOutputFromElsewhereDoesNotPauseReading(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(*Conn, []byte) error { gate.Wait(); return nil }}).Connect()
		block(peer, conn)
		jam(t, conn) // while a callback runs, which must not get the blame
		gate.Open()
		peer.Send("one\n")
		conn.Await("message one")
		peer.Send("two\n")
		conn.Await("message two")
	})
}

func TestRepliesThatCannotWaitNeverPauseReadingBehindOthersOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			_ = c.TryWrite(bulk(kiB)) // Four of them use up the allowance exactly.
			return nil
		}}).Connect()
		jam(t, conn)
		peer.Send("1\n2\n3\n4\n5\nlast\n")
		conn.Await("message last")
	})
}

func TestOwnOutputPausesReadingThoughOthersWriteToo(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		peer, conn := k.Serve(t, Script{Protocol: lines, Open: group.Join, Message: func(c *Conn, msg []byte) error {
			if string(msg) != "first" {
				return c.Send(msg)
			}
			err := write(c, bulk(backlog))
			return errors.Join(err, <-testkit.Async(func() error { return group.Broadcast([]byte("news")) }))
		}}).Connect()
		peer.Send("first\nsecond\n")
		conn.Await("message first")
		time.Sleep(moment)
		assert.NotContains(t, conn.Events(), "message second")
		peer.ExpectBytes(bulk(backlog))
		peer.Expect("news\nsecond\n")
	})
}

func TestWritesLeaveWhileTheHandlerBlocks(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		step := make(chan struct{})
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			for i := 0; i < 3 && string(msg) == "block"; i++ {
				_, _ = say(c, "a"), say(c, "b")
				select {
				case <-step:
				case <-t.Context().Done():
				}
			}
			return c.Send(msg)
		}}).Connect()
		peer.Send("quick\nblock\nlast\n")
		peer.Expect("quick\n")
		for range 3 {
			peer.Expect("ab")
			_, _ = say(conn.Conn, "from "), say(conn.Conn, "elsewhere")
			peer.Expect("from elsewhere")
			step <- struct{}{}
		}
		peer.Expect("block\nlast\n")
	})
}

// The quickest of many tries is what the library adds, however busy the machine is.
func TestGatheredWriteWaitsOnlyMilliseconds(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		seen := make(chan struct{}, 1)
		peer, _ := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "block" {
				select {
				case <-seen:
				case <-t.Context().Done():
				}
			}
			return c.Send(msg)
		}}).Connect()
		testkit.Until(t, "a reply within 4 ms", func() bool {
			start := time.Now()
			peer.Send("quick\nblock\n")
			peer.Expect("quick\n")
			took := time.Since(start)
			seen <- struct{}{}
			peer.Expect("block\n")
			return took < 4*time.Millisecond
		})
	})
}

func TestRepliesToPipelinedRequestsLeaveTogether(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const requests = 16
		var held atomic.Int64
		peer, _ := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			defer func() { held.Store(c.Pending()) }()
			return c.Send(msg)
		}}).Connect()
		// A busy machine can let the gathering time run out, but not every time.
		testkit.Until(t, "a batch to be held whole until its turn ends", func() bool {
			peer.Exchange(strings.Repeat("r\n", requests))
			return held.Load() == 2*requests
		})
	})
}

func TestAFirstPartIsNotHeldForAHandlerThatKeepsTheOnlyCPU(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	held := make(chan int64, 1)
	peer := Case{Transport: testkit.TCP}.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
		err := say(c, "head ")
		for start := time.Now(); string(msg) == "slow" && time.Since(start) < 3*time.Millisecond; {
			continue
		}
		held <- c.Pending()
		return errors.Join(err, c.Send(msg))
	}}).Peer()
	late := 0
	for i := range 20 {
		request := "slow\n"
		if i < 5 {
			request = "quick\n"
		}
		peer.Send(request)
		peer.Expect("head " + request)
		if <-held > 0 && i >= 5 {
			late++
		}
	}
	assert.LessOrEqual(t, late, 1)
}

func TestFlushWaitsUntilTheKernelHasEverything(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, conn.Flush(t.Context()))
		jam(t, conn)
		ctx, cancel := context.WithTimeout(t.Context(), tick)
		defer cancel()
		require.ErrorIs(t, conn.Flush(ctx), context.DeadlineExceeded)

		flushed := testkit.Async(func() error { return conn.Flush(t.Context()) })
		stillWaiting(t, flushed)
		peer.ExpectBytes(bulk(backlog))
		require.NoError(t, outcome(t, flushed))
		assert.Zero(t, conn.Pending())
	})
}

func TestFlushInACallbackSendsWhatWasGathered(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			err := errors.Join(c.Send(msg), c.Flush(t.Context()))
			assert.Zero(t, c.Pending())
			return err
		}}).Peer()
		peer.Exchange("a\nb\nc\n")
	})
}

func TestFlushReportsLostOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		jam(t, conn)
		flushed := testkit.Async(func() error { return conn.Flush(t.Context()) })
		peer.Reset()
		require.ErrorIs(t, outcome(t, flushed), endpoint.ErrUndelivered)
	}, testkit.Resets)
}

func TestFlushAfterCloseWaitsForTheOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		jam(t, conn)
		require.NoError(t, conn.Close())
		flushed := testkit.Async(func() error { return conn.Flush(t.Context()) })
		peer.ExpectBytes(bulk(backlog))
		require.NoError(t, outcome(t, flushed))
	})
}

func TestSendRefusesWhatTheCodecCannotCarry(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines}).Connect()
		require.Error(t, conn.Send([]byte("two\nlines")))
		require.NoError(t, conn.Send([]byte("one line")))
		peer.Expect("one line\n")
	})
}

func TestAReplyWrittenInPartsLeavesWholeUntilItsHandlerBlocksBetweenThem(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		seen, held := make(chan struct{}, 1), make(chan int64, 1)
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			err := say(c, "head ")
			held <- c.Pending()
			if string(msg) == "block" {
				select {
				case <-seen:
				case <-t.Context().Done():
				}
			}
			return errors.Join(err, c.Send(msg))
		}})
		var peer *Peer
		firstPartHeld := func() bool {
			peer.Send("body\n")
			peer.Expect("head body\n")
			return <-held > 0
		}
		// A busy machine can let the gathering time run out, but not every time.
		testkit.Until(t, "a connection whose second reply is held whole", func() bool {
			peer = s.Peer()
			require.False(t, firstPartHeld())
			return firstPartHeld()
		})
		peer.Send("block\n")
		peer.Expect("head ")
		<-held
		seen <- struct{}{}
		peer.Expect("block\n")
		testkit.Until(t, "a first part to leave at once again", func() bool { return !firstPartHeld() })
	})
}
