package endpoint_test

// What a transport that reads ahead, and has no events of the kernel's, could get wrong.

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestShutdownDeliversInputThatWasBehindAFullReadAhead(t *testing.T) {
	test := func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Protocol: lines, Message: func(*Conn, []byte) error { gate.Wait(); return nil }})
		peer, conn := s.Connect()
		block(peer, conn)
		const count, size = 176, kiB - 1
		peer.Send(strings.Repeat(strings.Repeat("x", size)+"\n", count))
		stopped := testkit.Async(s.Shutdown)
		peer.ExpectSilence(brief)
		gate.Open()
		peer.ExpectEOF()
		peer.Finish()
		require.NoError(t, outcome(t, stopped))
		require.Equal(t, len("block")+count*size, conn.Received())
	}
	testkit.InFakeTime(t, test)
	each(t, test, testkit.Portable, testkit.Accepted, overIP, testkit.Linux)
}

func TestResetIsSeenThoughNothingIsReading(t *testing.T) {
	for name, stopReader := range map[string]func(*Peer){
		"after a FIN":              func(p *Peer) { _ = p.Raw.(interface{ CloseWrite() error }).CloseWrite() },
		"behind a full read-ahead": func(p *Peer) { p.SendBytes(bulk(300 * kiB)) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				peer, conn := k.Serve(t, Script{Protocol: lines, Message: blockOn(testkit.NewGate(t))}).Connect()
				block(peer, conn)
				stopReader(peer)
				peer.ExpectSilence(moment)
				peer.Reset()
				require.Error(t, cancelled(t, conn.Conn))
			}, overIP, testkit.Linux)
		})
	}
}

func TestResetThatAWriteTakesIsNotACleanEnd(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{EOF: stay})
		for range 50 {
			peer, conn := s.Connect()
			jam(t, conn)
			peer.Reset()
			require.Error(t, conn.Cause())
			require.NotContains(t, conn.Events(), "eof")
		}
	}, testkit.Over(testkit.TCP), testkit.Portable, testkit.Resets)
}
