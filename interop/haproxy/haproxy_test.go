// Package haproxy_test restarts instances behind a real HAProxy under load.
package haproxy_test

import (
	"encoding/csv"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/interop/internal/harness"
	"github.com/wharf/wharf/interop/internal/restart"
)

// One instance gets version 1 of the PROXY protocol, and the other version 2.
func TestRollingRestart(t *testing.T) {
	exe := restart.BuildServer(t)
	var all []*harness.Process
	start := func(addr string) *harness.Process {
		all = append(all, harness.Serve(t, exec.Command(exe, "-addr", addr)))
		return all[len(all)-1]
	}
	// On addresses of their own, no client can take an instance's port while it is down.
	instances := []*harness.Process{start("127.0.2.1:0"), start("127.0.2.2:0")}

	front, stats := harness.Listen(t), filepath.Join(t.TempDir(), "stats")
	cmd := exec.Command(harness.Program(t, "haproxy"), "-db", "-f", "haproxy.cfg")
	cmd.ExtraFiles = []*os.File{harness.Inheritable(t, front)}
	cmd.Env = []string{"FRONT=fd@3", "STATS_SOCKET=" + stats, "INSTANCE_A=" + instances[0].Addr, "INSTANCE_B=" + instances[1].Addr}
	harness.Start(t, cmd)

	load := restart.StartLoad(t, front.Addr().String())
	for round := range 6 {
		i := round % 2
		load.AwaitAnswers(instances[i])
		instances[i].Stop(t)
		load.AwaitAnswers(instances[1-i])
		instances[i] = start(instances[i].Addr)
		load.AwaitAnswers(instances[i])
	}
	load.Stop()
	assert.Equal(t, "0", backendStat(t, stats, "econ"), "clients for which HAProxy found no instance")
	for _, instance := range instances {
		instance.Stop(t)
	}
	load.Verify(all)
}

func backendStat(t *testing.T, socket, column string) string {
	conn, err := net.Dial("unix", socket)
	require.NoError(t, err)
	defer conn.Close()
	const backendsOnly = 2
	fmt.Fprintf(conn, "show stat wharf %d -1\n", backendsOnly)
	rows, err := csv.NewReader(conn).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 2)
	require.Contains(t, rows[0], column)
	return rows[1][slices.Index(rows[0], column)]
}
