package endpoint_test

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// piped returns the far ends of two connections that Pipe has joined.
func piped(t *testing.T, k Case) (s *testkit.Server, client, backend *Peer, ends [2]*Session) {
	t.Helper()
	s = k.Serve(t, Script{Config: oneWorker, Protocol: lines})
	client, ends[0] = s.Connect()
	backend, ends[1] = s.Connect()
	require.NoError(t, endpoint.Pipe(ends[0].Conn, ends[1].Conn))
	return s, client, backend, ends
}

// echoBulk has backend echo what client sends, with both directions full at once.
func echoBulk(t *testing.T, client, backend *Peer) {
	t.Helper()
	const size = 3 * backlog
	echoed := testkit.Async(func() error { _, err := io.CopyN(backend, backend, size); return err })
	sent := client.Pour(bulk(size))
	time.Sleep(moment)
	client.ExpectBytes(bulk(size))
	require.NoError(t, outcome(t, sent))
	require.NoError(t, outcome(t, echoed))
}

func TestPipeCarriesABulkEcho(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, backend, _ := piped(t, k)
		echoBulk(t, client, backend)
	})
}

func TestProxyOfTwoBlockingHandlersDoesNotDeadlock(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker})
		client, a := s.Connect()
		backend, b := s.Connect()
		require.NoError(t, a.SetHandler(endpoint.HandlerFunc(func(_ *Conn, msg []byte) error { return b.Send(msg) })))
		require.NoError(t, b.SetHandler(endpoint.HandlerFunc(func(_ *Conn, msg []byte) error { return a.Send(msg) })))
		echoBulk(t, client, backend)
	})
}

func TestPipePassesAHalfCloseBothWays(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, backend, ends := piped(t, k)
		client.Send("request")
		client.HalfClose()
		backend.Expect("request")
		backend.ExpectEOF()
		sent := testkit.Async(func() error { return errors.Join(<-backend.Pour(bulk(backlog)), backend.Close()) })
		drained(t, client, bulk(backlog))
		require.NoError(t, outcome(t, sent))
		require.NoError(t, ends[0].Cause())
		require.NoError(t, ends[1].Cause())
	})
}

func TestStalledBackendHoldsBackOnlyItsSource(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, client, backend, ends := piped(t, k)
		sent := client.Pour(bulk(2 * backlog))
		testkit.Until(t, "the limit", func() bool { return ends[1].Pending() >= 64*kiB })
		stillWaiting(t, sent)
		assert.Less(t, ends[1].Pending(), int64(miB/2))
		assert.Zero(t, s.Reactor.Stats().Pool.Waiting)
		backend.Send("the other way")
		client.Expect("the other way")
		backend.ExpectBytes(bulk(2 * backlog))
		require.NoError(t, outcome(t, sent))
	})
}

func TestLosingOneEndOfAPipeClosesTheOther(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, backend, ends := piped(t, k)
		// More than the kernel can take, so output is still pending when the reset comes.
		_, err := ends[1].Write(bulk(2 * testkit.KernelHolds))
		require.NoError(t, err)
		sent := client.Pour(bulk(2 * backlog))
		backend.Send("last words")
		backend.Reset()
		client.Expect("last words")
		require.ErrorIs(t, ends[1].Cause(), endpoint.ErrUndelivered)
		rest, _ := client.Rest()
		assert.Empty(t, rest)
		client.Reset()
		_, _ = ends[0].Cause(), outcome(t, sent)
	}, testkit.Resets)
}

func TestACutStreamLeavesAPipeWholeAndThenCut(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, _, ends := piped(t, k)
		// More than the kernel can take, so the reset has to wait for it.
		_, err := ends[0].Write(bulk(backlog))
		require.NoError(t, err)
		ends[1].Abort(errBoom)
		require.ErrorIs(t, ends[1].Cause(), errBoom)
		client.ExpectBytes(bulk(backlog))
		rest, err := client.Rest()
		assert.Empty(t, rest)
		if k.Transport != testkit.Unix { // which has no reset
			require.ErrorIs(t, err, syscall.ECONNRESET)
		}
		require.NoError(t, ends[0].Cause())
	}, testkit.Resets)
}

func TestFailedPipeClosesBothEnds(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		_, closed := s.Connect()
		peer, open := s.Connect()
		closed.Abort(nil)
		require.ErrorIs(t, endpoint.Pipe(open.Conn, closed.Conn), net.ErrClosed)
		_, err := peer.Rest()
		if k.Transport != testkit.Unix {
			require.ErrorIs(t, err, syscall.ECONNRESET, "the stream was cut before the Pipe")
		}
		peer, open = s.Connect()
		require.Error(t, endpoint.Pipe(open.Conn, open.Conn))
		peer.ExpectEOF()
	})
}

func TestPipeToADialedBackendCarriesBufferedBytesAndRepliesDuringShutdown(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		backend := Case{Transport: testkit.TCP}.Serve(t, Script{Protocol: lines, Message: blockOn(gate), Open: func(c *Conn) error {
			return say(c, "greeting\n")
		}})
		var proxy atomic.Pointer[reactor.Reactor]
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, _ []byte) error {
			to, err := proxy.Load().Dial(c.Context(), "tcp", backend.Addr.String(), endpoint.Protocol{})
			if err != nil {
				return err
			}
			return endpoint.Pipe(c, to)
		}})
		proxy.Store(s.Reactor)
		client, conn := s.Connect()
		client.Send("connect\nblock\n")
		client.Expect("greeting\n")
		backend.Next().Await("message block")
		stopped := testkit.Async(s.Shutdown)
		stillWaiting(t, stopped)
		gate.Open()
		client.Expect("block\n")
		client.Exchange("it still flows\n")
		client.Finish()
		require.NoError(t, outcome(t, stopped))
		require.NoError(t, conn.Cause())
	}, testkit.Accepted)
}
