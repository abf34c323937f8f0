package main

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/reactor"
)

func through(t *testing.T, to string, perSecond uint) *net.TCPConn {
	dialing, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { dialing.Close() })
	return endpointtest.Start(t, forward(dialing, to, perSecond)).Dial(t).(*net.TCPConn)
}

func TestBulkEchoAndHalfClosePassThrough(t *testing.T) {
	backend := endpointtest.Start(t, endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		return endpoint.HandlerFunc((*endpoint.Conn).Send), c.Send([]byte("the server speaks first"))
	}})
	conn := through(t, backend.Addr, 0)
	sent := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, err := conn.Write(sent)
		assert.NoError(t, err)
		assert.NoError(t, conn.CloseWrite())
	}()
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(append([]byte("the server speaks first"), sent...), got), "got %d bytes", len(got))
}

func TestTheClientIsClosedWhenTheBackendRefuses(t *testing.T) {
	// A client's port is ours for as long as the test runs, and nothing listens on it.
	holder := endpointtest.Start(t, endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)}).Dial(t)
	got, err := io.ReadAll(through(t, holder.LocalAddr().String(), 0))
	assert.NoError(t, err)
	assert.Empty(t, got)
}

func TestTheBackendMustBeNamed(t *testing.T) {
	assert.ErrorContains(t, run("127.0.0.1:0", "", 0), "-to needs the host:port")
}

func TestRateLimitsEachDirection(t *testing.T) {
	const size, perSecond = 200_000, 1_000_000
	backend := endpointtest.Start(t, endpoint.Protocol{Codec: codec.Fixed(size), Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)})
	conn, began := through(t, backend.Addr, perSecond), time.Now()
	_, err := conn.Write(make([]byte, size))
	require.NoError(t, err)
	_, err = io.ReadFull(conn, make([]byte, size))
	require.NoError(t, err)
	// Each way takes a fifth of a second, less the two bursts that need not be waited for.
	assert.GreaterOrEqual(t, time.Since(began), 320*time.Millisecond)
}
