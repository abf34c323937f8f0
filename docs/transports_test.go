package docs

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func exchange(t *testing.T, conn net.Conn, request, reply string) {
	t.Helper()
	fmt.Fprintln(conn, request)
	got, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, reply+"\n", got)
}

func lines(handler endpoint.HandlerFunc) endpoint.Protocol {
	return endpoint.Protocol{Codec: codec.Lines(64), Handler: handler}
}

func TestStartTLS(t *testing.T) {
	certificate := testkit.NewCertificate(t)
	config := certificate.Server()
	handler := func(c *endpoint.Conn, line []byte) error {
		if _, protected := c.TLSState(); protected {
			return c.Send(line)
		}
		if string(line) != "STARTTLS" {
			return c.Send([]byte("530 say STARTTLS first"))
		}
		return errors.Join(c.Send([]byte("220 go ahead")), c.StartTLS(config))
	}
	conn := endpointtest.Start(t, lines(handler)).Dial(t)
	exchange(t, conn, "secret", "530 say STARTTLS first")
	exchange(t, conn, "STARTTLS", "220 go ahead")
	exchange(t, tls.Client(conn, certificate.Client()), "secret", "secret")
}

func TestPipe(t *testing.T) {
	server := endpointtest.Start(t, lines((*endpoint.Conn).Send))
	r, backendAddr := server.Reactor, server.Addr
	proxy := endpoint.Protocol{Open: func(client *endpoint.Conn) (endpoint.Handler, error) {
		backend, err := r.Dial(client.Context(), "tcp", backendAddr, endpoint.Protocol{})
		if err != nil {
			return nil, err
		}
		return nil, endpoint.Pipe(client, backend)
	}}
	exchange(t, endpointtest.Start(t, proxy).Dial(t), "hello", "hello")
}
