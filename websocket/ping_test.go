package websocket_test

import (
	"fmt"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/websocket"
)

func TestSilentPeerIsPingedThenDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := setup{fakeTime: true}.serve(t, &websocket.Upgrader{PingInterval: time.Second}).connect(t)
		c.expect(ping, "")
		c.expectFailure(websocket.GoingAway, endpoint.ErrIdleTimeout)
	})
}

func TestPeerThatAnswersPingsIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := setup{fakeTime: true}.serve(t, &websocket.Upgrader{PingInterval: time.Second}).connect(t)
		for range 3 {
			c.expect(ping, "")
			c.write(frame(pong, ""))
		}
	})
}

func TestDeadPeerIsFoundWhileWePushToIt(t *testing.T) {
	s := serve(t, &websocket.Upgrader{PingInterval: 100 * time.Millisecond}, echo)
	var g websocket.Group
	for name, push := range map[string]func(c *websocket.Conn) error{
		"a trickle": func(c *websocket.Conn) error { time.Sleep(time.Millisecond); return c.Send(websocket.Binary, nil) },
		"a flood":   func(c *websocket.Conn) error { return c.Send(websocket.Binary, make([]byte, 100_000)) },
		"broadcasts": func(c *websocket.Conn) error {
			time.Sleep(time.Millisecond)
			_ = g.Broadcast(websocket.Text, nil)
			return g.Join(c)
		},
		"a stream": func(c *websocket.Conn) error {
			return c.SendStream(websocket.Binary, func(w io.Writer) (err error) {
				for zeros := make([]byte, 100_000); err == nil; {
					_, err = w.Write(zeros)
				}
				return err
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, stopped := s.connect(t), make(chan error, 1)
			go func() {
				var err error
				for err == nil {
					err = push(c.server)
				}
				stopped <- err
			}()
			assert.ErrorIs(t, c.ended(), endpoint.ErrSilenceTimeout) // well before the write timeout
			assert.ErrorIs(t, receive(t, stopped), net.ErrClosed)
		})
	}
}

func TestPeerThatIsReadingALargeMessageIsNotDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { readSlowlyUpToAPing(t, setup{fakeTime: true}, 6<<20) })
}

// readSlowlyUpToAPing takes about a ping interval for each MiB.
func readSlowlyUpToAPing(t *testing.T, s setup, size int) {
	t.Helper()
	const piece = 32 << 10
	c := s.serve(t, &websocket.Upgrader{PingInterval: time.Second}).connect(t)
	require.NoError(t, c.server.Send(websocket.Binary, make([]byte, size)))
	c.bytes(10)
	for range size / piece {
		time.Sleep(30 * time.Millisecond)
		c.bytes(piece)
	}
	c.expect(ping, "")
	c.write(frame(fin|text, "alive"))
	c.expect(fin|text, "alive")
}

func TestPeerThatStopsInsideALargeMessageIsDropped(t *testing.T) {
	c := serve(t, &websocket.Upgrader{PingInterval: 50 * time.Millisecond}, echo).connect(t)
	require.NoError(t, c.server.Send(websocket.Binary, make([]byte, 2<<20)))
	c.bytes(256 << 10)
	assert.ErrorIs(t, c.ended(), endpoint.ErrSilenceTimeout)
}

func TestPingsDoNotStopTheReadingWhileTheOutputIsFull(t *testing.T) {
	delivered := make(chan string)
	c := serve(t, &websocket.Upgrader{}, func(_ *websocket.Conn, _ websocket.Kind, msg []byte) error {
		delivered <- string(msg)
		return nil
	}).connect(t)
	big, waiting := fillOutput(t, c)
	payload := func(i int) string { return fmt.Sprintf("%0125d", i) }
	const pings = 2000
	for i := range pings {
		c.write(frame(ping, payload(i)))
		if i%500 == 0 {
			c.write(frame(fin|text, "heard"))
			require.Equal(t, "heard", receive(t, delivered))
		}
	}
	c.write(frame(fin|text, "heard"))
	require.Equal(t, "heard", receive(t, delivered))
	assert.Less(t, c.server.Endpoint().Pending(), int64(len(big)), "pongs do not pile up")

	c.expect(fin|bin, big)
	require.NoError(t, receive(t, waiting))
	pongs := 0
	for got := ""; got != payload(pings-1); pongs++ { // The latest is always answered.
		_, got = c.read()
	}
	assert.Less(t, pongs, pings/2)
}

func TestPeerThatFallsSilentInsideAStreamIsPingedThenDropped(t *testing.T) {
	c := setup{onStream: func(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
		_, err := io.Copy(io.Discard, msg)
		return err
	}}.serve(t, &websocket.Upgrader{MaxMessage: 100}).connect(t)
	c.write(frame(bin, filler(200)), frame(ping, "reading?"))
	c.expect(pong, "reading?")
	c.server.Endpoint().SetSilenceTimeout(50 * time.Millisecond)
	c.expect(ping, "")
	c.expectFailure(websocket.GoingAway, endpoint.ErrSilenceTimeout)
}
