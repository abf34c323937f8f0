package endpoint_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestAwaitMemoryWaitsUntilThePressurePassesOrCloses(t *testing.T) {
	const limit = 8 << 20
	each(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{Config: reactor.Config{MaxBuffered: limit}}).Connect()
		conn.Charge(limit / 2)
		require.NoError(t, conn.AwaitMemory())

		conn.Charge(limit / 3)
		waiting := testkit.Async(conn.AwaitMemory)
		stillWaiting(t, waiting)
		conn.Charge(-limit / 3)
		require.NoError(t, outcome(t, waiting))

		conn.Charge(limit)
		require.ErrorIs(t, conn.AwaitMemory(), endpoint.ErrMemoryLimit)
	})
}
