package endpoint_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestDetachHandsOverBufferedInputAfterPendingOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		detached := make(chan net.Conn, 1)
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			_ = write(c, bulk(backlog))
			conn, err := c.Detach()
			detached <- conn
			return err
		}})
		peer, conn := s.Connect()
		peer.Send("detach\nbuffered\n")
		peer.ExpectBytes(bulk(backlog))
		own := testkit.NewPeer(t, testkit.Receive(t, detached, "Detach"))
		require.ErrorIs(t, conn.Cause(), endpoint.ErrDetached)
		require.ErrorIs(t, cancelled(t, conn.Conn), endpoint.ErrDetached)
		require.ErrorIs(t, say(conn.Conn, "stale"), net.ErrClosed)
		conn.Abort(nil)
		require.NoError(t, s.Shutdown())

		assert.Equal(t, peer.LocalAddr().String(), own.RemoteAddr().String())
		own.Expect("buffered\n")
		own.ExpectSilence(time.Millisecond) // Deadlines work.
		peer.Send("later")
		own.Expect("later")
		own.Send("reply")
		require.NoError(t, own.Close())
		peer.Expect("reply")
		peer.ExpectEOF()
		assert.Equal(t, []string{"open", "message detach", "close"}, conn.Events())
	})
}

// detachAhead returns what Detach gives while the Conn holds buffered, and the other end.
func detachAhead(t *testing.T, k Case, buffered string) (net.Conn, *Peer) {
	detached := make(chan net.Conn, 1)
	peer := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
		if _, err := c.Peek(len(buffered)); err != nil {
			return nil, err
		}
		conn, err := c.Detach()
		detached <- conn
		return nil, err
	}}).Peer()
	peer.Send(buffered)
	conn := testkit.Receive(t, detached, "Detach")
	t.Cleanup(func() { _ = conn.Close() })
	return conn, peer
}

func TestDetachedConnGivesEachBufferedByteToOneReader(t *testing.T) {
	const size = 8 * kiB
	each(t, func(t *testing.T, k Case) {
		conn, peer := detachAhead(t, k, strings.Repeat("x", size))
		peer.HalfClose()
		var total atomic.Int64
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				n, err := io.Copy(io.Discard, iotest.OneByteReader(conn))
				assert.NoError(t, err)
				total.Add(n)
			})
		}
		readers.Wait()
		assert.EqualValues(t, size, total.Load())
	})
}

func TestDetachedConnKeepsBufferedInputBehindDeadlinesAndClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		conn, _ := detachAhead(t, k, "abc")
		got := make([]byte, 1)
		for i, setDeadline := range []func(time.Time) error{conn.SetDeadline, conn.SetReadDeadline} {
			require.NoError(t, setDeadline(time.Now()))
			_, err := conn.Read(got)
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.True(t, os.IsTimeout(err))

			require.NoError(t, setDeadline(time.Time{}))
			_, err = conn.Read(got)
			require.NoError(t, err)
			require.Equal(t, "abc"[i], got[0])
		}
		require.NoError(t, conn.Close())
		_, err := conn.Read(got)
		require.ErrorIs(t, err, net.ErrClosed)
	})
}

// Package os splices from whatever shows it a socket.
func TestCopyFromADetachedConnToAFileBeginsWithTheBufferedInput(t *testing.T) {
	const want = "buffered, later"
	each(t, func(t *testing.T, k Case) {
		conn, peer := detachAhead(t, k, "buffered")
		peer.Send(", later")
		peer.HalfClose()
		file, err := os.Create(filepath.Join(testkit.TempDir(t), "upload"))
		require.NoError(t, err)
		defer file.Close()
		_, err = io.CopyN(file, conn, 3)
		require.NoError(t, err)
		_, err = io.Copy(file, conn)
		require.NoError(t, err)
		got, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		assert.Equal(t, want, string(got))
	})
}

func TestDetachInOpenKeepsHalfClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		detached := make(chan net.Conn, 1)
		peer := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
			conn, err := c.Detach()
			detached <- conn
			return nil, err
		}}).Peer()
		peer.Send("request")
		own := testkit.NewPeer(t, testkit.Receive(t, detached, "Detach"))
		assert.Equal(t, peer.RemoteAddr().String(), own.LocalAddr().String())
		require.NoError(t, own.Conn.(interface{ CloseWrite() error }).CloseWrite())
		peer.Finish()
		drained(t, own, []byte("request"))
	})
}

func TestDetachIsRefusedForAReplyThatIsReservedWhileItWaits(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		detached := make(chan error, 1)
		s := k.Serve(t, Script{Message: func(c *Conn, _ []byte) error {
			_ = write(c, bulk(backlog))
			conn, err := c.Detach()
			detached <- err
			if err == nil {
				return conn.Close()
			}
			return nil
		}})
		peer, conn := s.Connect()
		peer.Send("?")
		awaitWaiting(t, s.Reactor, 1)
		reply := conn.Reserve()
		peer.ExpectBytes(bulk(backlog))
		require.ErrorContains(t, outcome(t, detached), "reserved")
		require.NoError(t, reply.Write([]byte("reply")))
		peer.Expect("reply")
	})
}
