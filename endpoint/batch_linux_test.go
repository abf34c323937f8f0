// qemu-user passes on only the first four bytes of TCP_INFO.

//go:build !qemu

package endpoint_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/tests/testkit"
)

// With TCP_NODELAY on loopback, each small send is a segment.
func TestBurstOfWritesIsFewSends(t *testing.T) {
	eachBurst(t, func(t *testing.T, s *testkit.Server) (*Peer, func(*Session) int) {
		return s.Peer(), func(conn *Session) (segments int) {
			raw, _ := conn.SyscallConn()
			require.NoError(t, raw.Control(func(fd uintptr) {
				info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
				require.NoError(t, err)
				segments = int(info.Data_segs_out)
			}))
			return segments
		}
	}, overIP)
}
