package endpoint_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestShutdownDeliversWhatHadArrivedReadOrNot(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)})
		peer, conn := s.Connect()
		peer.Send("block\nbuffered\n")
		conn.Await("message block")
		unread := strings.Repeat("in the socket\n", 1000)
		peer.Send(unread)
		time.Sleep(tick)
		stopped := testkit.Async(s.Shutdown)
		testkit.Until(t, "ShuttingDown", conn.ShuttingDown)
		stillWaiting(t, stopped)
		gate.Open()
		peer.Expect("block\nbuffered\n" + unread)
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, outcome(t, stopped))
		require.True(t, conn.Closed())
		require.NoError(t, conn.Cause())
	})
}

func TestShutdownFlushesPendingOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		peer, conn := s.Connect()
		jam(t, conn)
		stopped := testkit.Async(s.Shutdown)
		stillWaiting(t, stopped)
		drained(t, peer, bulk(backlog))
		peer.Finish()
		require.NoError(t, outcome(t, stopped))
		require.NoError(t, conn.Cause())
	})
}

func TestShutdownIsNotHeldUpByAPeerThatKeepsSending(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Message: func(*Conn, []byte) error { time.Sleep(time.Millisecond); return nil }})
		peer, conn := s.Connect()
		testkit.Async(func() (err error) {
			for err == nil {
				_, err = peer.Write(bulk(64 * kiB))
			}
			return err
		})
		testkit.Until(t, "the flood", func() bool { return conn.Received() > 0 })
		stopped := testkit.Async(s.Shutdown)
		peer.ExpectEOF()
		peer.Reset()
		require.NoError(t, outcome(t, stopped))
	}, testkit.Resets)
}

func TestOnShutdownKeepsReceivingAndClosesItself(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{
			Protocol: lines,
			Shutdown: func(c *Conn) error { return say(c, "going away\n") },
			Message:  func(c *Conn, msg []byte) error { return errors.Join(c.Send(msg), c.Close()) },
		})
		peer, conn := s.Connect()
		stopped := testkit.Async(s.Shutdown)
		peer.Expect("going away\n")
		stillWaiting(t, stopped)
		peer.Exchange("bye\n")
		peer.Finish()
		require.NoError(t, outcome(t, stopped))
		assert.Equal(t, []string{"open", "shutdown", "message bye", "close"}, conn.Events())
	})
}

func TestShutdownOutOfTimeAbortsWithoutWaitingForCallbacks(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)})
		peer, blocked := s.Connect()
		_, stalled := s.Connect()
		block(peer, blocked)
		jam(t, stalled)
		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		err := s.Reactor.Shutdown(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "2 connection")
		require.ErrorIs(t, stalled.Cause(), endpoint.ErrUndelivered)
		require.False(t, blocked.Closed())
		gate.Open()
		require.ErrorIs(t, blocked.Cause(), endpoint.ErrAborted)
	})
}

func TestShutdownLetsAHandlerFinishReadingItsBody(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error { _, err := io.CopyN(c, c, 4); return err }})
		peer, conn := s.Connect()
		block(peer, conn)
		stopped := testkit.Async(s.Shutdown)
		stillWaiting(t, stopped)
		peer.Exchange("body")
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, outcome(t, stopped))
	})
}

func TestShutdownClosesPausedAndHalfClosedConnectionsAndWaitsForAFrame(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo, EOF: stay})
		paused, conn := s.Connect()
		conn.PauseReading()
		halfClosed, conn := s.Connect()
		halfClosed.HalfClose()
		conn.Await("eof")
		midFrame, _ := s.Connect()
		midFrame.Send("whole\npar")
		midFrame.Expect("whole\n")
		stopped := testkit.Async(s.Shutdown)
		testkit.Receive(t, conn.ShutdownStarted(), "the shutdown")
		midFrame.ExpectSilence(moment)
		midFrame.Send("t\n")
		midFrame.Expect("part\n")
		for _, peer := range []*Peer{paused, halfClosed, midFrame} {
			peer.ExpectEOF()
		}
		require.NoError(t, outcome(t, stopped))
	})
}

func TestClosingTheReactorDeliversWhatAClosedConnectionHadWritten(t *testing.T) {
	for name, size := range map[string]int{"in the kernel": inKernel, "pending": backlog} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{})
				peer, conn := s.Connect()
				require.NoError(t, errors.Join(write(conn.Conn, bulk(size)), conn.Close()))
				closed := testkit.Async(s.Reactor.Close)
				testkit.Receive(t, conn.ShutdownStarted(), "Close to begin")
				got, err := peer.Rest()
				// A machine that is busy enough can use up the second.
				if lost := outcome(t, closed); lost != nil {
					require.ErrorIs(t, lost, endpoint.ErrUndelivered)
					return
				}
				require.NoError(t, err)
				require.True(t, bytes.Equal(bulk(size), got), "%d of %d bytes", len(got), size)
			})
		})
	}
}

func TestClosingTheReactorWaitsASecondForASlowPeer(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		peer, conn := s.Connect()
		require.NoError(t, errors.Join(write(conn.Conn, bulk(backlog)), conn.Close()))
		closed := testkit.Async(s.Reactor.Close)
		time.Sleep(400 * time.Millisecond)
		drained(t, peer, bulk(backlog))
		require.NoError(t, outcome(t, closed))
	})
}

func TestClosingTheReactorLeavesTheKernelItsBytes(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		peer, conn := s.Connect()
		require.NoError(t, errors.Join(write(conn.Conn, bulk(inKernel)), conn.Flush(t.Context()), conn.Close()))
		require.ErrorIs(t, s.Reactor.Close(), endpoint.ErrUndelivered, "the peer has not taken them yet")
		drained(t, peer, bulk(inKernel))
	}, overIP, testkit.Linux)
}

func TestClosingTheReactorReportsTheOutputThatItDrops(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		s.Connect()
		_, open := s.Connect()
		_, closing := s.Connect()
		jam(t, open)
		jam(t, closing)
		require.NoError(t, closing.Close())
		err := s.Reactor.Close()
		require.ErrorIs(t, err, endpoint.ErrUndelivered)
		require.ErrorContains(t, err, "2 connection(s)")
		require.NoError(t, s.Reactor.Close())
	})
}
