package reactor_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestShutdownWaitsForAnExpectedDialOrReportsIt(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	for _, comes := range []bool{true, false} {
		r, err := reactor.New(reactor.Config{})
		require.NoError(t, err)
		defer r.Close()
		done := r.ExpectDial()
		ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: testkit.Patience, false: 100 * time.Millisecond}[comes])
		defer cancel()
		stopped := testkit.Async(func() error { return r.Shutdown(ctx) })
		if !comes {
			assert.ErrorContains(t, testkit.Receive(t, stopped, "Shutdown"), "1 dial(s)")
			continue
		}
		time.Sleep(50 * time.Millisecond)
		_, err = r.Dial(ctx, "tcp", l.Addr().String(), endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo)})
		require.NoError(t, err)
		done()
		assert.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	}
}
