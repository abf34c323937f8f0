package websocket_test

import (
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/websocket"
)

func TestStalledMessageTimesOutAsConfigured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stall = 100 * time.Millisecond
		s := setup{fakeTime: true, http: http1.Config{StallTimeout: stall}}.serve(t, &websocket.Upgrader{})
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
	})
}

func TestEndBetweenFragmentsIsATruncation(t *testing.T) {
	c := connectEcho(t)
	c.write(frame(text, "never finished"))
	require.NoError(t, c.conn.(*net.TCPConn).CloseWrite())
	c.expectFailure(websocket.ProtocolError, endpoint.ErrTruncated)
}

func TestCloseTimeoutCountsOnlyWaitingForThePeer(t *testing.T) {
	const timeout = 200 * time.Millisecond
	big := filler(1 << 20)
	runInFakeTime(t, "the handler blocks", func(t *testing.T) {
		c := setup{fakeTime: true, onMessage: func(c *websocket.Conn, _ websocket.Kind, _ []byte) error {
			assert.NoError(t, c.Close(websocket.NormalClosure, ""))
			time.Sleep(2 * timeout) // while the answer lies unread
			return nil
		}}.serve(t, &websocket.Upgrader{CloseTimeout: timeout}).connect(t)
		c.write(frame(fin|text, "bye"))
		c.expectClose(websocket.NormalClosure)
		c.answerClose(websocket.NormalClosure)
	})
	runInFakeTime(t, "earlier output is still leaving", func(t *testing.T) {
		c := setup{fakeTime: true}.serve(t, &websocket.Upgrader{CloseTimeout: timeout}).connect(t)
		require.NoError(t, c.server.Send(websocket.Text, []byte(big)))
		require.NoError(t, c.server.Close(websocket.NormalClosure, ""), "it does not wait for room")
		time.Sleep(2 * timeout)
		c.write(frame(closeOp, status(1000, ""))) // first, since reading may take longer than the timeout
		c.expect(fin|text, big)
		c.expectClose(websocket.NormalClosure)
		c.expectEnd()
		require.NoError(t, c.ended())
	})
}
