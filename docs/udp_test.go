//go:build !wine

package docs

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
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
