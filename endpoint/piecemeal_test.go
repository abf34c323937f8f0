package endpoint_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// Small pieces never make the input buffer grow, so they would be read over the message.
func TestMessageOutlivesABodyThatIsReadInSmallPieces(t *testing.T) {
	const piece, pieces = 500, 40
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			body := make([]byte, piece)
			for range pieces {
				if _, err := io.ReadFull(c, body); err != nil {
					return err
				}
				if err := write(c, body); err != nil {
					return err
				}
			}
			return c.Send(msg)
		}}).Connect()
		peer.Send("upload\n")
		conn.Await("message upload")
		for i := range pieces {
			peer.Exchange(string(pattern()[i*piece:][:piece]))
		}
		peer.Expect("upload\n")
	})
}

// Nothing is left to send, so only the kernel's count shows the progress. A Unix
// socket lowers that with each write that is taken, and TCP only in large steps.
func TestPeerThatSlowlyTakesWhatTheKernelHoldsIsNotIdle(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Error: answerError}).Connect()
		const writes = int(2 * roomy / tick)
		for range writes {
			require.NoError(t, say(conn.Conn, "news"))
			require.NoError(t, conn.Flush(t.Context()))
		}
		conn.SetIdleTimeout(roomy)
		taken := keepUp(func() { peer.Expect("news") })
		require.Equal(t, []string{"open"}, conn.Events())

		peer.Take((writes - taken) * len("news"))
		peer.Expect("error\n")
		require.ErrorIs(t, conn.Cause(), endpoint.ErrIdleTimeout)
	}, testkit.Over(testkit.Unix))
}
