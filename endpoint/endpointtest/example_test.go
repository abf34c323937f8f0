package endpointtest_test

import (
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

// Every function here takes a testing.TB, so the examples are tests that run.

func TestExampleStart(t *testing.T) {
	server := endpointtest.Start(t, endpoint.Protocol{
		Codec: codec.Lines(64),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, name []byte) error {
			defer c.Close()
			return c.Send(fmt.Appendf(nil, "hello, %s", name))
		}),
	})
	conn := server.Dial(t)
	fmt.Fprint(conn, "Zoë\r\n")
	reply, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "hello, Zoë\n", string(reply))
}

func TestExampleVerifyCodec(t *testing.T) {
	newCodec := func() endpoint.Codec { return codec.LengthPrefix(1, 8) }
	endpointtest.VerifyCodec(t, newCodec,
		endpointtest.Case{Input: "\x02hi\x00", Want: []string{"hi", ""}},
		endpointtest.Case{Input: "\x02hi\x09", Want: []string{"hi"}, Err: codec.ErrTooLarge},
		endpointtest.Case{Input: "\x02h", Err: endpoint.ErrTruncated},
	)
	refused := endpointtest.VerifyRoundTrip(t, newCodec, "hi", "\x02hi")
	require.Empty(t, refused)
}
