package guide_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

// echoing reports why each of its connections closed.
type echoing struct{ causes chan error }

func (echoing) OnMessage(c *endpoint.Conn, line []byte) error { return c.Send(line) }
func (e echoing) OnClose(_ *endpoint.Conn, cause error)       { e.causes <- cause }

func patient() (endpoint.Protocol, <-chan error) {
	h := echoing{make(chan error, 1)}
	return endpoint.Protocol{Codec: codec.Lines(80), Handler: h, IdleTimeout: time.Hour}, h.causes
}

func TestSilentClientIsClosedAfterAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		protocol, causes := patient()
		conn := endpointtest.Start(t, protocol).Dial(t)
		began := time.Now()
		_, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Equal(t, time.Hour, time.Since(began))
		require.ErrorIs(t, <-causes, endpoint.ErrIdleTimeout)
	})
}

func TestClientsThatMisbehave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		protocol, causes := patient()
		server := endpointtest.Start(t, protocol)

		finished := server.Dial(t)
		fmt.Fprint(finished, "whole\nno line end")
		endpointtest.CloseWrite(t, finished)
		reply, _ := io.ReadAll(finished)
		require.Equal(t, "whole\n", string(reply))
		require.ErrorIs(t, <-causes, endpoint.ErrTruncated)

		endpointtest.Reset(t, server.Dial(t))
		require.ErrorIs(t, <-causes, syscall.ECONNRESET)

		deaf := server.Dial(t)
		for err := error(nil); err == nil; {
			_, err = fmt.Fprintf(deaf, "%070d\n", 0)
		}
		require.ErrorIs(t, <-causes, endpoint.ErrWriteTimeout)
	})
}

func TestOverTLS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		protocol, _ := patient()
		serverTLS, clientTLS := endpointtest.TLS(t)
		protocol.TLS = serverTLS
		conn := tls.Client(endpointtest.Start(t, protocol).Dial(t), clientTLS)
		fmt.Fprint(conn, "hello\n")
		reply, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Equal(t, "hello\n", string(reply))
	})
}
