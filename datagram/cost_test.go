//go:build !race && !wine

package datagram_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/reactor"
)

// Not under the race detector, which makes a sync.Pool forget things on purpose.
func TestEchoAllocatesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := serve(t, cfg, handling(echo))
		clients, request := []*client{s.client(), s.client(), s.client(), s.client()}, make([]byte, 512)
		round := func() {
			for i := range 16 {
				if _, err := clients[i%4].Write(request); err != nil {
					t.Fatal(err)
				}
			}
			for i := range 16 {
				if _, err := clients[i%4].Read(request); err != nil {
					t.Fatal(err)
				}
			}
		}
		assert.Zero(t, testing.AllocsPerRun(500, round))
	})
}
