//go:build !wine

package docs

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestUDP(t *testing.T) {
	r := endpointtest.Start(t, lines((*endpoint.Conn).Send)).Reactor
	echo := datagram.HandlerFunc(func(p *datagram.Packet) error { return p.Reply(p.Data) })
	socket, err := r.ListenPacket("udp", "127.0.0.1:0", datagram.Protocol{Handler: echo})
	require.NoError(t, err)
	conn, err := net.Dial("udp", socket.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	exchange(t, conn, "hello", "hello")
}

const tick = time.Second / 30

type player struct {
	moves int
	timer *datagram.Timer
}

func join(s *datagram.Session) (datagram.Handler, error) {
	pl := new(player)
	pl.timer = s.AfterFunc(tick, func() error {
		pl.timer.Reset(tick)
		return s.Send(fmt.Appendf(nil, "%d moves", pl.moves))
	})
	return pl, nil
}

func (pl *player) OnPacket(*datagram.Packet) error {
	pl.moves++
	return nil
}

func (pl *player) OnShutdown(s *datagram.Session) error { return s.Send([]byte("game over")) }

func TestUDPSessionsAndDialing(t *testing.T) {
	r := endpointtest.Start(t, lines((*endpoint.Conn).Send)).Reactor
	game, err := r.ListenPacket("udp", "127.0.0.1:0", datagram.Protocol{Open: join, IdleTimeout: 30 * time.Second})
	require.NoError(t, err)

	ctx := t.Context()
	news := make(chan string, 1024)
	listen := datagram.HandlerFunc(func(p *datagram.Packet) error {
		news <- string(p.Data)
		return nil
	})
	session, err := r.DialPacket(ctx, "udp", game.Addr().String(), datagram.Protocol{Handler: listen})
	require.NoError(t, err)
	require.NoError(t, session.Send([]byte("left")))
	assert.Equal(t, "1 moves", testkit.Receive(t, news, "a tick"))

	require.NoError(t, game.Shutdown(ctx))
	testkit.Until(t, "the goodbye", func() bool { return testkit.Receive(t, news, "news") == "game over" })
}
