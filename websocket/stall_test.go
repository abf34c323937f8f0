package websocket_test

import (
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/websocket"
)

func TestStalledMessageTimesOutAsConfigured(t *testing.T) {
	const stall = 100 * time.Millisecond
	s := serveWith(t, http1.Config{StallTimeout: stall}, &websocket.Upgrader{}, echo)
	resting := s.connect(t)
	resting.write(frame(text, "a"), frame(pong, ""), frame(fin|continuation, "b"))
	resting.expect(fin|text, "ab")

	for _, begun := range [][]byte{
		frame(fin|text, "stalled")[:8],
		frame(text, "first"),
		frame(text, ""),
		slices.Concat(frame(text, "first"), frame(continuation, "second"), frame(pong, "")),
	} {
		c := s.connect(t)
		require.NoError(t, c.conn.SetDeadline(time.Now().Add(50*stall)))
		c.write(begun)
		c.expectFailure(websocket.PolicyViolation, endpoint.ErrFrameTimeout)
	}
	resting.write(frame(fin|text, "still here"))
	resting.expect(fin|text, "still here")
}

func TestEndBetweenFragmentsIsATruncation(t *testing.T) {
	c := connectEcho(t)
	c.write(frame(text, "never finished"))
	require.NoError(t, c.conn.(*net.TCPConn).CloseWrite())
	c.expectFailure(websocket.ProtocolError, endpoint.ErrTruncated)
}

func TestCloseTimeoutCountsOnlyWaitingForThePeer(t *testing.T) {
	const timeout = 200 * time.Millisecond
	big := filler(16 << 20)
	s := serve(t, &websocket.Upgrader{CloseTimeout: timeout}, func(c *websocket.Conn, _ websocket.Kind, _ []byte) error {
		assert.NoError(t, c.Close(websocket.NormalClosure, ""))
		assert.NoError(t, c.Endpoint().Flush(t.Context()))
		assert.Eventually(t, func() bool { return kit.Available(c.Endpoint()) > 0 }, patience, time.Millisecond)
		time.Sleep(2 * timeout) // while the answer lies unread
		return nil
	})

	t.Run("the handler blocks", func(t *testing.T) {
		c := s.connect(t)
		c.write(frame(fin|text, "bye"))
		c.expectClose(websocket.NormalClosure)
		c.answerClose(websocket.NormalClosure)
	})
	t.Run("earlier output is still leaving", func(t *testing.T) {
		p := http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
			cause, u := make(chan error, 1), &websocket.Upgrader{CloseTimeout: timeout}
			if c, err := u.Upgrade(w, r, watcher{websocket.HandlerFunc(echo), cause}); assert.NoError(t, err) {
				assert.NoError(t, c.Send(websocket.Text, []byte(big)))
				assert.NoError(t, c.Close(websocket.NormalClosure, ""))
				s.accepted <- session{server: c, cause: cause}
			}
		}))
		p.OutputLimit = 2 * len(big)
		c := server{endpointtest.Start(t, p), s.accepted}.connect(t)
		time.Sleep(2 * timeout)
		c.write(frame(closeOp, status(1000, ""))) // first, since reading may take longer than the timeout
		c.expect(fin|text, big)
		c.expectClose(websocket.NormalClosure)
		c.expectEnd()
		require.NoError(t, c.ended())
	})
}
