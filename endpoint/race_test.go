//go:build race

package endpoint_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Only the socket orders the two uses of calls. The detector fails the test if it does not know that.
func TestRaceDetectorSeesTheOrderThatASocketGives(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		calls := 0
		peer, _ := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			calls++
			return c.Send(msg)
		}}).Connect()
		for i := range 20 {
			calls = 10 * i
			peer.Exchange("request\n")
			require.Equal(t, 10*i+1, calls)
		}
	})
}
