package websocket_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/websocket"
)

// These need a system that says how much output the peer has not taken, which Windows does not.

func TestPeerThatIsReadingWhatTheKernelHoldsIsNotDropped(t *testing.T) {
	t.Parallel()
	readSlowlyUpToAPing(t, setup{}, 3<<20)
}

func TestPeerThatIsReadingWhatTheCloseFrameIsBehindHasTimeToAnswer(t *testing.T) {
	t.Parallel()
	const size, piece = 3 << 20, 32 << 10
	c := serve(t, &websocket.Upgrader{CloseTimeout: time.Second}, echo).connect(t)
	require.NoError(t, c.conn.(*net.TCPConn).SetReadBuffer(128<<10))
	require.NoError(t, c.server.Send(websocket.Binary, make([]byte, size)))
	require.NoError(t, c.server.Close(websocket.NormalClosure, ""))
	c.bytes(10)
	for range size / piece {
		time.Sleep(30 * time.Millisecond)
		c.bytes(piece)
	}
	c.expectClose(websocket.NormalClosure)
	c.answerClose(websocket.NormalClosure)
}
