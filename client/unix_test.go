//go:build unix

package client_test

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestCallsFailWhileTheServerIsDownAndWorkOnceItIsUp(t *testing.T) {
	t.Parallel()
	addr := &net.UnixAddr{Net: "unix", Name: testkit.SocketPath(t)}
	c, r := connect(t, addr, client.Config{})
	for range 3 {
		_, err := c.Call(t.Context(), []byte("lost"))
		require.ErrorIs(t, err, client.ErrNotSent)
		require.ErrorIs(t, err, os.ErrNotExist)
	}
	_, err := r.Listen("unix", addr.Name, endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo)})
	require.NoError(t, err)
	reply, err := c.Call(t.Context(), []byte("hello"))
	if err != nil { // That attempt had begun before Listen.
		reply, err = c.Call(t.Context(), []byte("hello"))
	}
	require.NoError(t, err)
	assert.Equal(t, "hello", string(reply))
}
