//go:build !wine

package datagram_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestBacklogCountsAgainstMaxBufferedAndLeavesRoomForOtherSenders(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		cfg.MaxBuffered = 256 << 10
		gate := testkit.NewGate(t)
		s := serve(t, cfg, blockingOn("block", gate))
		flooder := s.client()
		flooder.send("block")
		for sent := 2; sent < 100; sent++ {
			flooder.send(strings.Repeat("x", 8<<10))
			s.awaitReceived(sent)
		}
		assert.Positive(t, s.Stats().Dropped)
		assert.EqualValues(t, s.Stats().Backlog, s.reactor.Stats().Buffered)
		assert.Less(t, s.reactor.Stats().Buffered, cfg.MaxBuffered)
		s.client().exchange("another")

		gate.Open()
		s.awaitIdle()
		assert.Zero(t, s.reactor.Stats().Buffered)
	})
}
