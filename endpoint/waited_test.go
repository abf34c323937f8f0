package endpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
)

// serveTimed has one worker, which reports each message's wait, and sleeps for as long as the message says.
func serveTimed(t *testing.T, k Case) (s *testkit.Server, next func() time.Duration) {
	waits := make(chan time.Duration, 16)
	s = k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, msg []byte) error {
		waits <- c.Waited()
		nap, err := time.ParseDuration(string(msg))
		time.Sleep(nap)
		return err
	}})
	return s, func() time.Duration { return testkit.Receive(t, waits, "a message") }
}

func TestWaitedIsTheTimeSpentBehindOtherConnections(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s, next := serveTimed(t, k)
		slow, _ := s.Connect()
		peer, conn := s.Connect()
		slow.Send("3s\n")
		assert.Zero(t, next())
		time.Sleep(time.Second)
		peer.Send("1s\n0s\n")
		assert.Equal(t, 2*time.Second, next())
		assert.Equal(t, 2*time.Second, next(), "the first message's second is not counted")
		settle(t, conn)
		assert.Zero(t, conn.Waited(), "no callback is running")
	})
}

func TestWaitedLeavesOutTheConnectionsOwnMessagesAndPauses(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, next := serveTimed(t, k)
		peer, conn := s.Connect()
		conn.PauseReading()
		peer.Send(roomy.String() + "\n")
		time.Sleep(roomy)
		conn.ResumeReading()
		assert.Less(t, next(), roomy/2)
		peer.Send("0s\n")
		assert.Less(t, next(), roomy/2)

		settle(t, conn)
		conn.PauseReading()
		peer.Send("0s\n")
		time.Sleep(roomy)
		conn.ResumeReading()
		require.Less(t, next(), roomy/2)
	})
}
