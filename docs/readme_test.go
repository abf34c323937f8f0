package docs

import (
	"bufio"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func chat() endpoint.Protocol {
	var room endpoint.Group
	return endpoint.Protocol{
		Codec:       codec.Lines(4096), // or a length prefix, a varint, MQTT's, or your own
		IdleTimeout: 10 * time.Minute,
		Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			if err := room.Join(c); err != nil { // it leaves when it closes
				return nil, err
			}
			return endpoint.HandlerFunc(room.BroadcastExcept), c.Send([]byte("welcome"))
		},
	}
}

func TestChat(t *testing.T) {
	server := endpointtest.Start(t, chat())
	listener, speaker := bufio.NewReader(server.Dial(t)), server.Dial(t)
	expect := func(want string) {
		got, err := listener.ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	expect("welcome\n")
	fmt.Fprint(speaker, "hello\r\n")
	expect("hello\n")
}
