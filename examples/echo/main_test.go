package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
)

// asProgram makes the test binary the echo server, so that tests can signal a real process.
const asProgram = "ECHO_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	testkit.Main(m)
}

func start(t *testing.T, args ...string) (*exec.Cmd, *testkit.Log) {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	cmd, log := exec.CommandContext(ctx, os.Args[0], args...), new(testkit.Log)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1", "GORACE=atexit_sleep_ms=0"), log
	t.Cleanup(func() { cancel(); _ = cmd.Wait() })
	require.NoError(t, cmd.Start())
	return cmd, log
}

func TestABadStartIsOneLineAndStatus1(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer busy.Close()
	for want, args := range map[string][]string{
		"address already in use": {"-addr", busy.Addr().String()},
		"missing port":           {"-addr", "127.0.0.1"},
		"-tls-cert":              {"-addr", "127.0.0.1:0", "-tls-cert", testkit.TempDir(t) + "/missing.pem"},
	} {
		cmd, log := start(t, args...)
		require.Error(t, cmd.Wait())
		assert.Equal(t, 1, cmd.ProcessState.ExitCode())
		assert.Regexp(t, `^echo: .*`+want+`.*\n$`, log.String())
	}
}
