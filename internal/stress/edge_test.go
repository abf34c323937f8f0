//go:build faults

package stress

import (
	"bytes"
	"io"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/testkit"
	"github.com/wharf/wharf/reactor"
)

// The socket may drain, and the loop hear of it, between a send's EAGAIN and the
// writer asking to be told. No other edge will come.
func TestOutputLeavesThoughItsEdgeOvertakesAnInjectedEAGAIN(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{Config: reactor.Config{SelectSets: 1}})
		peer, conn := server.Connect()
		peer.Send("before")
		conn.Await("message before")
		testkit.Until(t, "the turn to end", func() bool { return server.Reactor.Conns()[0].State == "idle" })
		events := func() uint64 { return server.Reactor.Stats().SelectSets[0].Loop.Events }

		var refused atomic.Bool
		defer fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
			if call != fault.Send && call != fault.SendFile || refused.Swap(true) {
				return size, 0
			}
			// Every event carries the socket's whole readiness. The wait is bounded, because
			// the loop may itself be waiting for the lock that this send holds.
			before := events()
			peer.Send("?")
			for end := time.Now().Add(time.Second); events() == before && time.Now().Before(end); {
				time.Sleep(time.Millisecond)
			}
			return 0, syscall.EAGAIN
		})()
		// Unlike bytes, a file is not first offered straight to the socket.
		require.NoError(t, sendAsFile(conn.Conn, []byte("after")))
		require.True(t, refused.Load())
		peer.Expect("after")
	})
}

func TestASlowDiskDelaysNoOtherConnection(t *testing.T) { readSlowDisk(t, false) }

func TestAbortDoesNotWaitForTheDisk(t *testing.T) { readSlowDisk(t, true) }

func readSlowDisk(t *testing.T, abort bool) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{Config: reactor.Config{SelectSets: 1}})
		reader, conn := server.Connect()
		other, otherConn := server.Connect()
		file := bytes.Repeat([]byte("f"), 3*testkit.KernelHolds)
		require.NoError(t, sendAsFile(conn.Conn, file))

		disk, reading := testkit.NewGate(t), make(chan struct{}, 1)
		defer fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
			if call == fault.SendFile {
				select {
				case reading <- struct{}{}:
				default:
				}
				disk.Wait()
			}
			return size, 0
		})()
		defer disk.Open()
		read := testkit.Async(func() error { _, err := io.CopyN(io.Discard, reader, int64(len(file))); return err })
		testkit.Receive(t, reading, "a read of the disk")
		reader.HalfClose() // The loop must deal with this very connection.
		other.Send("meanwhile")
		otherConn.Await("message meanwhile")
		if abort {
			conn.Abort(nil)
			require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		}
		disk.Open()
		require.Equal(t, abort, testkit.Receive(t, read, "the file") != nil)
	}, testkit.Over(testkit.TCP, testkit.Unix))
}
