package endpoint_test

import (
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// tempFile returns a file that has no name left, which the leak check counts.
func tempFile(t *testing.T, content []byte) *os.File {
	t.Helper()
	f, err := testkit.ScratchFile()
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	_, err = f.WriteAt(content, 0)
	require.NoError(t, err)
	return f
}

func TestSendFileIsOrderedWithOtherWritesAndOutlivesTheFile(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		file := tempFile(t, bulk(backlog))
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{OutputLimit: 2 * backlog}, Open: func(c *Conn) error {
			for _, err := range []error{
				say(c, "a"), say(c, "b"), c.SendFile(file, 7, backlog-10), say(c, "c"), c.SendFile(file, 5, 0), c.SendFile(file, 0, 100), say(c, "d"),
			} {
				assert.NoError(t, err)
			}
			return c.Close()
		}}).Connect()
		position, err := file.Seek(0, io.SeekCurrent)
		require.NoError(t, err)
		assert.Zero(t, position)
		require.NoError(t, file.Close())

		peer.Expect("ab")
		peer.ExpectBytes(pattern()[7 : backlog-3])
		peer.Expect("c")
		peer.ExpectBytes(bulk(100))
		peer.Expect("d")
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}

func TestSendFileRefusesWhatTheFileDoesNotHold(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		file := tempFile(t, []byte("0123456789"))
		for _, r := range [][2]int64{{-1, 1}, {0, -1}, {0, 11}, {11, 0}, {5, 6}, {1, 1<<63 - 1}} {
			require.Error(t, conn.SendFile(file, r[0], r[1]), "range %v", r)
		}
		dir, err := os.Open(testkit.TempDir(t))
		require.NoError(t, err)
		require.ErrorContains(t, conn.SendFile(dir, 0, 1), "not a regular file")
		require.NoError(t, dir.Close())
		if runtime.GOOS != "windows" { // Stat has another error for a closed file there.
			require.ErrorIs(t, conn.SendFile(dir, 0, 1), os.ErrClosed)
		}

		require.NoError(t, conn.SendFile(file, 5, 5))
		peer.Expect("56789")
	})
}

func TestFileCountsAsPendingOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, conn.SendFile(tempFile(t, bulk(backlog)), 0, backlog))
		assert.Greater(t, conn.Pending(), int64(backlog-testkit.KernelHolds))
		require.ErrorIs(t, conn.TrySend([]byte("x")), endpoint.ErrFull)
		peer.Reset()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
	}, testkit.Resets)
}

func TestFileThatShrinksAbortsTheConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		file := tempFile(t, bulk(backlog))
		require.NoError(t, conn.SendFile(file, 0, backlog))
		require.NoError(t, file.Truncate(backlog-kiB))
		got, err := peer.Rest()
		assert.Less(t, len(got), backlog)
		if k.Transport != testkit.Unix {
			testkit.RequireReset(t, err)
		}
		require.ErrorIs(t, conn.Cause(), io.ErrUnexpectedEOF)
	})
}

func TestAFileThatResumesAfterAStallIsNotIdle(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		require.NoError(t, conn.SendFile(tempFile(t, bulk(backlog)), 0, backlog))
		conn.SetIdleTimeout(roomy)
		time.Sleep(roomy + moment)
		peer.ExpectBytes(bulk(backlog / 4))
		conn.SetIdleTimeout(0)
		peer.ExpectBytes(pattern()[backlog/4 : backlog])
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}
