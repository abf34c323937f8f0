package websocket_test

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/websocket"
)

// retrier sends "room" when it hears that there is some.
type retrier struct{ websocket.HandlerFunc }

func (retrier) OnWritable(c *websocket.Conn) error { return c.Send(websocket.Text, []byte("room")) }

func connectRetrier(t *testing.T) session {
	accepted := make(chan *websocket.Conn, 1)
	s := endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		c, _ := new(websocket.Upgrader).Upgrade(w, r, retrier{echo})
		accepted <- c
	})))
	return session{client: newClient(t, s.Dial(t)).upgrade(), server: receive(t, accepted)}
}

// fill returns how many copies of msg TrySend takes before it refuses one.
func (s session) fill(msg string) int {
	for taken := 0; ; taken++ {
		if err := s.server.TrySend(websocket.Binary, []byte(msg)); err != nil {
			require.ErrorIs(s.t, err, endpoint.ErrFull)
			return taken
		}
		require.Less(s.t, taken, 10_000)
	}
}

func TestTrySendRefusesAFullOutputAndOnWritableFollows(t *testing.T) {
	c, msg := connectRetrier(t), filler(10_000)
	for range c.fill(msg) {
		c.expect(fin|bin, msg)
	}
	c.expect(fin|text, "room")
	require.NoError(t, c.server.Close(websocket.NormalClosure, ""))
	assert.ErrorIs(t, c.server.TrySend(websocket.Binary, nil), net.ErrClosed)
	c.expectClose(websocket.NormalClosure)
}

func TestTrySendDoesNotWaitForAStream(t *testing.T) {
	c, msg, body := connectRetrier(t), filler(10_000), filler(200_000)
	taken := make(chan int, 1)
	streamed := testkit.Async(func() error {
		return c.server.SendStream(websocket.Text, func(w io.Writer) error {
			_, err := io.WriteString(w, body)
			taken <- c.fill(msg)
			return err
		})
	})
	c.expectMessage(text, body)
	for range receive(t, taken) {
		c.expect(fin|bin, msg)
	}
	c.expect(fin|text, "room")
	assert.NoError(t, receive(t, streamed))
}

// streamRetrier reads a stream, and then sends "read".
type streamRetrier struct{ retrier }

func (streamRetrier) OnStream(c *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
	_, _ = io.Copy(io.Discard, msg)
	return c.Send(websocket.Text, []byte("read"))
}

func TestOnWritableNeverRunsInsideOnStream(t *testing.T) {
	s := endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		_, _ = (&websocket.Upgrader{MaxMessage: 100}).Upgrade(w, r, streamRetrier{retrier{echo}})
	})))
	c := newClient(t, s.Dial(t)).upgrade()
	c.write(frame(fin|bin, filler(200)))
	c.expect(fin|text, "read")
}
