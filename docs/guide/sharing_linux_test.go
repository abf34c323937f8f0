package guide_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func peerCredentials(c *endpoint.Conn) (cred *unix.Ucred, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	failed := raw.Control(func(fd uintptr) {
		cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return cred, errors.Join(failed, err)
}

func TestPeerCredentials(t *testing.T) {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	defer r.Close()
	path := filepath.Join(t.TempDir(), "s")
	_, err = r.Listen("unix", path, endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		cred, err := peerCredentials(c)
		if err != nil {
			return nil, err
		}
		return nil, c.Switch(saysName(fmt.Sprint(cred.Pid), nil))
	}})
	require.NoError(t, err)
	conn, err := net.Dial("unix", path)
	require.NoError(t, err)
	defer conn.Close()
	expectName(t, conn, fmt.Sprint(os.Getpid()))
}
