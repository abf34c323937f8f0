package endpoint_test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestSendingAFileKeepsTheCallersLockOnIt(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		name := filepath.Join(t.TempDir(), "locked")
		require.NoError(t, os.WriteFile(name, bulk(backlog), 0o600))
		f, err := os.OpenFile(name, os.O_RDWR, 0)
		require.NoError(t, err)
		defer f.Close()
		require.NoError(t, unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))

		s := k.Serve(t, Script{})
		peer, conn := s.Connect()
		require.NoError(t, conn.SendFile(f, 0, backlog))
		peer.ExpectBytes(bulk(backlog))
		peer.Finish()
		require.NoError(t, s.Shutdown())

		conflict := unix.Flock_t{Type: unix.F_RDLCK} // A lock of this other kind meets the process's own.
		require.NoError(t, unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &conflict))
		assert.EqualValues(t, unix.F_WRLCK, conflict.Type)
	})
}

// loopStopper is an Executor that can hold up the loop which calls it.
type loopStopper struct {
	gate    atomic.Pointer[testkit.Gate]
	stopped chan struct{}
}

func (e *loopStopper) Submit(job func()) error {
	if gate := e.gate.Swap(nil); gate != nil {
		close(e.stopped)
		gate.Wait()
	}
	go job()
	return nil
}

// The last close of a large deleted file can take a second.
func TestDroppedFileIsClosedWithoutTheLoop(t *testing.T) {
	executor := &loopStopper{stopped: make(chan struct{})}
	peer, conn := tcp.Serve(t, Script{Config: reactor.Config{SelectSets: 1, Executor: executor}}).Connect()
	f := tempFile(t, bulk(backlog))
	before := len(testkit.Descriptors())
	require.NoError(t, conn.SendFile(f, 0, backlog))
	require.NoError(t, f.Close())
	require.Len(t, testkit.Descriptors(), before)

	executor.gate.Store(testkit.NewGate(t))
	testkit.Until(t, "the loop to stop", func() bool {
		peer.Send("a turn")
		return testkit.Ready(executor.stopped)
	})
	conn.Abort(nil)
	testkit.Until(t, "the file and the socket to be closed", func() bool { return len(testkit.Descriptors()) == before-2 })
}
