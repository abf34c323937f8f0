// qemu-user does not pass on SO_MEMINFO.

//go:build !qemu

package datagram_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestTheKernelsDropsAreCounted(t *testing.T) {
	s, gate := stallReading(t, handling(echo), option(unix.SO_RCVBUF, 4096))
	s.client().send(numbered(100)...)
	gate.Open()
	testkit.Until(t, "every datagram to be counted", func() bool {
		stats := s.Stats()
		return stats.Received+stats.KernelDropped == 101
	})
	require.NoError(t, s.Shutdown(t.Context()))
	assert.Positive(t, s.Stats().KernelDropped)
}
