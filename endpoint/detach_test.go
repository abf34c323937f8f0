package endpoint_test

import (
	"net"
	"testing"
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
			if detached <- err; err == nil {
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
