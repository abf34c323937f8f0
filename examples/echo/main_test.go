package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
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

func TestItEchoesAndASignalLosesNothing(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		cmd, log := start(t, "-addr", "127.0.0.1:0")
		listening := regexp.MustCompile(`listening addr=(\S+)\n`)
		testkit.Until(t, "the address", func() bool { return listening.MatchString(log.String()) })
		conn, err := net.Dial("tcp", listening.FindStringSubmatch(log.String())[1])
		require.NoError(t, err)
		peer, bulk := testkit.NewPeer(t, conn), testkit.Pattern(1, 4<<20)
		poured := peer.Pour(bulk)
		peer.ExpectBytes(bulk)
		require.NoError(t, <-poured)

		peer.Send("last words")
		require.NoError(t, cmd.Process.Signal(signal))
		peer.Expect("last words")
		peer.ExpectEOF()
		require.NoError(t, peer.Close())
		require.NoError(t, cmd.Wait(), log.String())
		assert.Equal(t, 1, strings.Count(log.String(), "\n"), log.String())
	}
}

func TestABadStartIsOneLineAndStatus1(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer busy.Close()
	for want, args := range map[string][]string{
		"address already in use": {"-addr", busy.Addr().String()},
		"missing port":           {"-addr", "127.0.0.1"},
		"-tls-cert":              {"-addr", "127.0.0.1:0", "-tls-cert", t.TempDir() + "/missing.pem"},
	} {
		cmd, log := start(t, args...)
		require.Error(t, cmd.Wait())
		assert.Equal(t, 1, cmd.ProcessState.ExitCode())
		assert.Regexp(t, `^echo: .*`+want+`.*\n$`, log.String())
	}
}
