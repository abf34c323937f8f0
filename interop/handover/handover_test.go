// Package handover_test passes one listening socket from process to process under load.
package handover_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/interop/internal/harness"
	"github.com/wharf/wharf/interop/internal/restart"
)

func TestAListenerChangesHandsWithoutLosingARequest(t *testing.T) {
	exe := restart.BuildServer(t)
	for name, overlap := range map[string]bool{
		"the next starts first, as with tableflip": true,
		"the last exits first, as under systemd":   false,
	} {
		t.Run(name, func(t *testing.T) {
			listener := harness.Listen(t)
			socket := harness.Inheritable(t, listener)
			var servers []*harness.Process
			start := func() *harness.Process {
				// As systemd does. The shell is there to learn the process ID before the program starts.
				cmd := exec.Command("sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0"`, exe)
				cmd.ExtraFiles = []*os.File{socket}
				servers = append(servers, harness.Serve(t, cmd))
				return servers[len(servers)-1]
			}

			current := start()
			load := restart.StartLoad(t, listener.Addr().String())
			load.AwaitAnswers(current)
			for range 5 {
				old := current
				if overlap {
					current = start()
					old.Stop(t)
				} else {
					old.Stop(t)
					current = start()
				}
				load.AwaitAnswers(current)
			}
			load.Stop()
			current.Stop(t)
			assert.Zero(t, load.Verify(servers), "requests that no server began")
		})
	}
}

func TestADescriptorThatSystemdDidNotPassIsNotTaken(t *testing.T) {
	exe, socket := restart.BuildServer(t), harness.Inheritable(t, harness.Listen(t))
	for _, env := range [][]string{{}, {"LISTEN_PID=1", "LISTEN_FDS=1"}} {
		cmd := exec.Command(exe)
		cmd.Env, cmd.ExtraFiles = env, []*os.File{socket}
		harness.Start(t, cmd).Await(t, "systemd did not pass exactly one listening socket")
	}
}
