// Package mesh runs examples/mesh on three hosts, over links with delay and loss. It needs root.
package mesh

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/meshtest"
	"github.com/wharf/wharf/interop/internal/harness"
)

const (
	hosts       = 3
	delay       = 5 * time.Millisecond // each way on each host's link, give or take a millisecond
	lossPercent = 2

	// The test runs again in the namespace of the hosts' bridge. These tell it that name, and the node's program.
	networkVar, programVar = "MESH_NETWORK", "MESH_PROGRAM"
)

func addNamespace(t *testing.T, name string) {
	harness.Run(t, "", "ip", "netns", "add", name)
	t.Cleanup(func() { assert.NoError(t, exec.Command(harness.Program(t, "ip"), "netns", "delete", name).Run()) })
}

func inside(t *testing.T, namespace string, args ...string) *exec.Cmd {
	cmd := exec.Command(harness.Program(t, "ip"), append([]string{"netns", "exec", namespace}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func TestNodesThatAreKilledOnABadNetworkLoseNoAcknowledgedWrite(t *testing.T) {
	network := os.Getenv(networkVar)
	if network == "" { // No route leads out of these namespaces.
		network = fmt.Sprint("wharf-mesh-", os.Getpid())
		addNamespace(t, network)
		cmd := inside(t, network, os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), networkVar+"="+network, programVar+"="+harness.BuildExample(t, "mesh"))
		out, err := cmd.CombinedOutput()
		t.Logf("%s", out)
		require.NoError(t, err)
		return
	}
	require.Equal(t, network, strings.TrimSpace(harness.Run(t, "", "ip", "netns", "identify")))
	harness.Run(t, "link add network type bridge\naddress add 192.0.2.100/24 dev network\nlink set network up\n", "ip", "-batch", "-")
	name := func(host int) string { return fmt.Sprint(network, "-", host) }
	mesh := meshtest.Mesh{Command: func(host int, args ...string) *exec.Cmd {
		return inside(t, name(host), append([]string{os.Getenv(programVar)}, args...)...)
	}}
	for host := range hosts {
		mesh.Addrs = append(mesh.Addrs, addHost(t, name(host), host)+":9000")
	}
	for _, addr := range mesh.Addrs {
		requireDelay(t, addr)
	}
	mesh.Survives(t, 2)
	for host := range hosts {
		assert.Regexp(t, `packets [1-9]`, harness.Run(t, "", "ip", "netns", "exec", name(host), harness.Program(t, "nft"), "list", "ruleset"))
	}
}

// addHost joins a new namespace to the network, and returns its address. Not every kernel has netem, so
// the link passes through wirefilter, between two taps.
func addHost(t *testing.T, namespace string, host int) string {
	addNamespace(t, namespace)
	ip := fmt.Sprint("192.0.2.", host+1)
	harness.Run(t, strings.NewReplacer("#", fmt.Sprint(host), "NAMESPACE", namespace).Replace(`
		link add link# type veth peer name eth0 netns NAMESPACE
		link add bridge# type bridge
		tuntap add near# mode tap
		tuntap add far# mode tap
		link set link# master bridge# up
		link set near# master bridge# up
		link set far# master network up
		link set bridge# up
	`), "ip", "-batch", "-")
	harness.Run(t, "address add "+ip+"/24 dev eth0\nlink set eth0 up\n", "ip", "-netns", namespace, "-batch", "-")
	rules := fmt.Sprintf(`table ip loss {
		chain input { type filter hook input priority 0; numgen random mod 100 < %d counter drop; }
	}`, lossPercent)
	harness.Run(t, rules, "ip", "netns", "exec", namespace, harness.Program(t, "nft"), "-f", "-")

	dir, err := os.MkdirTemp("", "hub") // The path of t.TempDir is too long for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	hub := filepath.Join(dir, "hub")
	keepRunning(t, "vde_switch", "--hub", "--tap", fmt.Sprint("near", host), "--sock", hub)
	require.Eventually(t, func() bool { _, err := os.Stat(filepath.Join(hub, "ctl")); return err == nil }, time.Minute, 5*time.Millisecond)
	keepRunning(t, "wirefilter", "-v", fmt.Sprint(hub, ":tap://far", host), "-d", fmt.Sprint(delay.Milliseconds(), "+1"))
	return ip
}

// keepRunning starts a program that would stop at the end of its input.
func keepRunning(t *testing.T, program string, args ...string) {
	cmd := exec.Command(harness.Program(t, program), args...)
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	harness.Start(t, cmd)
}

// requireDelay waits until a host refuses a connection, and checks how long that takes.
func requireDelay(t *testing.T, addr string) {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		began := time.Now()
		_, err := net.DialTimeout("tcp", addr, time.Second)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		assert.Greater(t, time.Since(began), delay)
	}, 30*time.Second, 10*time.Millisecond)
}
