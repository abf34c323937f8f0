package endpoint_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func control(c *Conn, f func(fd int)) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { f(int(fd)) })
}

func TestSyscallConnReachesTheSocketUnderEveryTransport(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for _, portable := range []bool{false, true} {
			peer, conn := k.Serve(t, Script{Config: reactor.Config{Portable: portable}, Message: testkit.Echo}).Connect()
			require.NoError(t, control(conn.Conn, func(fd int) {
				if k.Transport == testkit.Unix {
					credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
					require.NoError(t, err)
					assert.EqualValues(t, os.Getpid(), credentials.Pid)
				} else {
					require.NoError(t, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 3))
				}
				peer.Exchange("the connection is served meanwhile")
			}))
			require.NoError(t, control(conn.Conn, func(fd int) {
				count, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT)
				if k.Transport != testkit.Unix {
					assert.Equal(t, 3, count, "%v", err)
				}
			}))
			peer.Finish()
			require.NoError(t, conn.Cause())
			assert.ErrorIs(t, control(conn.Conn, func(int) { t.Error("it was given a descriptor") }), net.ErrClosed)
		}
	})
}

func TestDescriptorStaysTheSameSocketWhileTheConnectionCloses(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		peer, conn := s.Connect()
		require.NoError(t, control(conn.Conn, func(fd int) {
			var before, after unix.Stat_t
			require.NoError(t, unix.Fstat(fd, &before))
			conn.Abort(nil)
			require.ErrorIs(t, conn.Cause(), endpoint.ErrAborted)
			s.Connect() // It would take a number that had been freed.
			require.NoError(t, unix.Fstat(fd, &after))
			assert.Equal(t, before.Ino, after.Ino)
		}))
		_, _ = peer.Rest()
	})
}

// Package net looks for SyscallConn on a reader, in the hope of a file to send.
func TestCopyToASocketIsNotMisledBySyscallConn(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		sink := Case{Transport: testkit.TCP}.Serve(t, Script{Message: testkit.Echo}).Peer()
		peer := k.Start(t, reactor.Config{}, opening(func(c *Conn) error {
			_, err := io.Copy(sink.Raw, c)
			return errors.Join(err, c.Close())
		})).Peer()
		peer.Send("copied")
		sink.Expect("copied")
		peer.Finish()
	})
}
