//go:build faults && linux

package stress

import (
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// largeFile is large enough to go through sendfile. A small one is copied.
var largeFile = strings.Repeat("file", 16<<10)

// The socket may drain, and the loop hear of it, between a send's EAGAIN and the
// writer asking to be told. No other edge will come.
func TestOutputLeavesThoughItsEdgeOvertakesAnInjectedEAGAIN(t *testing.T) {
	eachInTurn(t, func(t *testing.T, k testkit.Case) {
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
		require.NoError(t, sendAsFile(conn.Conn, []byte(largeFile)))
		require.True(t, refused.Load())
		peer.Expect(largeFile)
	})
}

// onSlowDisk runs test while conn is reading a file for its peer, until resume is called.
func onSlowDisk(t *testing.T, test func(t *testing.T, server *testkit.Server, peer *testkit.Peer, conn *testkit.Session, resume func())) {
	eachInTurn(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{Config: reactor.Config{SelectSets: 1}, Protocol: endpoint.Protocol{Codec: codec.Lines(100).OrEOF()}})
		peer, conn := server.Connect()
		disk, reading := testkit.NewGate(t), make(chan struct{}, 1)
		var calls atomic.Int64
		defer fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
			if call == fault.SendFile && calls.Add(1) == 1 {
				reading <- struct{}{}
				disk.Wait()
			}
			return size, 0
		})()
		sent := testkit.Async(func() error { return sendAsFile(conn.Conn, []byte(largeFile)) })
		testkit.Receive(t, reading, "a read of the disk")
		test(t, server, peer, conn, disk.Open)
		require.Equal(t, conn.Cause() == nil, testkit.Receive(t, sent, "SendFile") == nil)
	}, testkit.Over(testkit.TCP, testkit.Unix))
}

func TestASlowDiskDelaysNoOtherConnection(t *testing.T) {
	onSlowDisk(t, func(t *testing.T, server *testkit.Server, peer *testkit.Peer, conn *testkit.Session, resume func()) {
		// Both make the loop deal with this very connection.
		require.NoError(t, conn.Close())
		peer.HalfClose()
		other, otherConn := server.Connect()
		other.Send("meanwhile\n")
		otherConn.Await("message meanwhile")
		resume()
		peer.Expect(largeFile)
		peer.ExpectEOF()
		require.NoError(t, conn.Cause())
	})
}

func TestAConnectionAbortedAtTheDiskEndsOnlyWithItsDescriptors(t *testing.T) {
	onSlowDisk(t, func(t *testing.T, server *testkit.Server, _ *testkit.Peer, conn *testkit.Session, resume func()) {
		conn.Abort(nil)
		require.Len(t, server.Reactor.Conns(), 1) // It answers after the loop has dealt with the abort.
		time.Sleep(20 * time.Millisecond)
		require.False(t, conn.Closed())
		resume()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
	})
}

func TestTheEndOfTheStreamWaitsForTheDisk(t *testing.T) {
	onSlowDisk(t, func(t *testing.T, _ *testkit.Server, peer *testkit.Peer, conn *testkit.Session, resume func()) {
		peer.Send("whole\nlast")
		peer.HalfClose()
		conn.Await("message whole")
		time.Sleep(20 * time.Millisecond)
		require.NotContains(t, conn.Events(), "message last", "sendfile may be holding a reset's error")
		resume()
		conn.Await("message last")
		peer.Expect(largeFile)
		peer.ExpectEOF()
	})
}

func TestAResetAtTheDiskIsNoCleanEnd(t *testing.T) {
	onSlowDisk(t, func(t *testing.T, _ *testkit.Server, peer *testkit.Peer, conn *testkit.Session, resume func()) {
		peer.Send("whole\ncut")
		conn.Await("message whole")
		peer.Reset()
		time.Sleep(20 * time.Millisecond)
		resume()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		require.NotContains(t, conn.Events(), "message cut")
	})
}

func TestStartTLSBehindAFileThatIsBeingSentProtectsAllThatFollows(t *testing.T) {
	cert := testkit.NewCertificate(t)
	onSlowDisk(t, func(t *testing.T, server *testkit.Server, peer *testkit.Peer, conn *testkit.Session, resume func()) {
		ours, theirs := cert.Server(), cert.Client()
		if server.Dialed {
			ours, theirs = theirs, ours
		}
		require.NoError(t, conn.Do(conn.Task("StartTLS", func(c *endpoint.Conn) error {
			return errors.Join(c.StartTLS(ours), c.Writev([]byte("secret")))
		})))
		conn.Await("StartTLS")
		time.Sleep(20 * time.Millisecond)
		resume()
		peer.Expect(largeFile)
		require.NoError(t, peer.Handshake(theirs, server.Dialed))
		peer.Expect("secret")
		peer.Finish()
	})
}
