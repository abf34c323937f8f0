package guide_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/reactor"
)

type room struct{ members endpoint.Group }

func (r *room) open(c *endpoint.Conn) (endpoint.Handler, error) {
	return r, errors.Join(r.members.Join(c), c.Send([]byte("hello")))
}

func (r *room) OnMessage(c *endpoint.Conn, line []byte) error {
	time.Sleep(time.Millisecond) // stands for work, so that Shutdown finds lines waiting
	return r.members.BroadcastExcept(c, line)
}

func TestListenersOutlastSpeakersAtShutdown(t *testing.T) {
	server := endpointtest.Start(t, endpoint.Protocol{Codec: codec.Lines(64), Open: new(room).open})
	speaker, listener := server.Dial(t), server.Dial(t)
	require.Equal(t, "hello\n", greeting(t, speaker))
	require.Equal(t, "hello\n", greeting(t, listener))
	lines := strings.Repeat("news\n", 50)
	fmt.Fprint(speaker, lines)
	require.NoError(t, server.Reactor.Shutdown(t.Context()))
	heard, err := io.ReadAll(listener)
	require.NoError(t, err)
	require.Equal(t, lines, string(heard))
}

func greeting(t *testing.T, conn net.Conn) string {
	t.Helper()
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	return line
}

func serve(ctx context.Context, addr string) error {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	limits := reactor.ConnectorConfig{MaxConns: 10_000, BusyReply: []byte("ERR busy\n")}
	if _, err := r.ListenWith("tcp", addr, digests(), limits); err != nil {
		return err
	}
	return r.Serve(ctx)
}

func TestServeReturnsWhenItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, serve(ctx, "127.0.0.1:0"))
	require.Error(t, serve(ctx, "127.0.0.1"))
}
