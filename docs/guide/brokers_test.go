package guide_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func newTopic() *endpoint.Group {
	return &endpoint.Group{
		Limit:  1 << 20,
		OnSlow: func(c *endpoint.Conn) { _ = c.Send([]byte("ERR too slow")) },
	}
}

func TestSlowMemberHearsWhy(t *testing.T) {
	topic := newTopic()
	conn := endpointtest.Start(t, endpoint.Protocol{Codec: codec.Lines(64), Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		return &session{}, errors.Join(topic.Join(c), c.Send([]byte("hello")))
	}}).Dial(t)
	require.Equal(t, "hello\n", greeting(t, conn))
	news := strings.Repeat("x", 1<<20)
	for range 32 {
		require.NoError(t, topic.Broadcast([]byte(news)))
	}
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "ERR too slow\n", strings.ReplaceAll(string(got), news+"\n", ""))
}

// replay sends a log from a position on, as fast as the subscriber takes it.
type replay struct {
	log  [][]byte
	next int
}

func (r *replay) OnWritable(c *endpoint.Conn) error {
	for ; r.next < len(r.log); r.next++ {
		if err := c.TrySend(r.log[r.next]); errors.Is(err, endpoint.ErrFull) {
			return nil // OnWritable is called again when there is room.
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *replay) OnMessage(c *endpoint.Conn, _ []byte) error { return r.OnWritable(c) }

func TestReplayOutlastsAHalfClose(t *testing.T) {
	var r replay
	for i := range 200 {
		r.log = append(r.log, fmt.Appendf(nil, "%0100000d", i))
	}
	conn := endpointtest.Start(t, endpoint.Protocol{Codec: codec.Lines(64), Handler: &r}).Dial(t)
	fmt.Fprintln(conn, "replay")
	require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, 200*100_001, len(got))
}
