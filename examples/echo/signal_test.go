//go:build unix

package main

import (
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
)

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
