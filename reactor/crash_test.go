//go:build !qemu

package reactor_test

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// A server that has lost a loop would keep its port and answer nobody. Each case runs in a
// child process, which qemu-user cannot start.
func TestAPanicOnALoopEndsTheProcess(t *testing.T) {
	const inChild = "WHARF_TEST_LOOP_PANIC"
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		if os.Getenv(inChild) != "" {
			r, err := reactor.New(cfg)
			require.NoError(t, err)
			broken := executorFunc(func(func()) error { panic("the executor is broken") })
			c, err := r.ListenWith("tcp", anyPort, echo, reactor.ConnectorConfig{Executor: broken})
			require.NoError(t, err)
			_, _ = dial(t, c.Addr()).Write([]byte("ping"))
			<-t.Context().Done()
		}
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		child := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		output, err := child.CombinedOutput()
		require.NoError(t, ctx.Err(), "the process lives on")
		assert.Error(t, err)
		assert.Contains(t, string(output), "panic: wharf: panic on an event loop: the executor is broken")
	})
}
