package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/meshtest"
)

// TestMain lets the test's own program be a node.
func TestMain(m *testing.M) {
	if os.Getenv("MESH_NODE") != "" {
		main()
		return
	}
	m.Run()
}

// freeAddr prefers a loopback address of this test's own, so that nobody takes the port of a node that is down.
func freeAddr(t *testing.T, node int) string {
	l, err := net.Listen("tcp", fmt.Sprintf("127.77.%d.%d:0", os.Getpid()%256, node+1))
	if err != nil {
		l, err = net.Listen("tcp", "127.0.0.1:0")
	}
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().String()
}

func TestNodesThatAreKilledUnderLoadLoseNoAcknowledgedWrite(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	meshtest.Mesh{
		Addrs: []string{freeAddr(t, 0), freeAddr(t, 1), freeAddr(t, 2)},
		Command: func(_ int, args ...string) *exec.Cmd {
			cmd := exec.Command(self, args...)
			cmd.Env = append(os.Environ(), "MESH_NODE=1")
			return cmd
		},
	}.Survives(t, 1)
}

func TestEntryThatNoSnapshotCouldCarryIsRefused(t *testing.T) {
	n, largest := &node{entries: map[string]string{}}, "k "+strings.Repeat("v", 1<<10-2)
	for _, request := range []string{"set " + largest + "v", "set k v\r", "set k v\tv", "merge k 1 " + largest + largest} {
		_, err := n.onCall(t.Context(), nil, []byte(request))
		require.ErrorContains(t, err, "may have 1 KiB")
		require.Empty(t, n.entries)
	}
	_, err := n.onCall(t.Context(), nil, []byte("set "+largest))
	require.NoError(t, err)
	_, err = n.onCall(t.Context(), nil, []byte("merge "+n.entries["k"]))
	require.NoError(t, err)
}
