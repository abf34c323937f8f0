package endpoint_test

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestLargeReplyArrivesAfterThePeerHalfCloses(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error { return write(c, bulk(8*miB)) }}).Connect()
		peer.Send("request\n")
		peer.HalfClose()
		time.Sleep(moment)
		peer.ExpectBytes(bulk(8 * miB))
		peer.ExpectEOF()
		require.NoError(t, conn.Cause())
	})
}

func TestEveryReplyArrivesAfterThePeerHalfCloses(t *testing.T) {
	const requests, size = 100, 20 * kiB
	each(t, func(t *testing.T, k Case) {
		at := 0
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			at += size
			return write(c, pattern()[at-size:at])
		}}).Connect()
		peer.Send(strings.Repeat("request\n", requests))
		peer.HalfClose()
		peer.ExpectBytes(bulk(requests * size))
		peer.ExpectEOF()
		require.NoError(t, conn.Cause())
	})
}

func TestOnEOFKeepsTheConnectionOpenForWriting(t *testing.T) {
	for name, end := range map[string]func(*Conn) error{"Close": shut, "CloseWrite": (*Conn).CloseWrite} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				peer, conn := k.Serve(t, Script{EOF: stay}).Connect()
				peer.HalfClose()
				conn.Await("eof")
				peer.ExpectSilence(moment)
				require.NoError(t, say(conn.Conn, "still here"))
				require.NoError(t, end(conn.Conn))
				peer.Expect("still here")
				peer.ExpectEOF()
				require.NoError(t, conn.Cause())
				assert.Equal(t, []string{"open", "eof", "close"}, conn.Events())
			})
		})
	}
}

func TestWritingAfterOnEOFFindsAPeerThatHasGone(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{EOF: stay}).Connect()
		require.NoError(t, peer.Close())
		conn.Await("eof")
		testkit.Until(t, "a write to fail", func() bool { return say(conn.Conn, "anyone?") != nil })
		require.Error(t, conn.Cause())
	})
}

func TestBlockedHandlerLearnsOfFINFromPeerDone(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			<-c.PeerDone()
			assert.NoError(t, c.Context().Err(), "FIN is not a close")
			return c.Send(msg)
		}}).Connect()
		block(peer, conn)
		peer.Send("unread\n")
		peer.ExpectSilence(moment)
		peer.HalfClose()
		peer.Expect("block\nunread\n")
		peer.ExpectEOF()
	})
}

// typedLines takes a last line that has no terminator.
var typedLines = endpoint.Protocol{Codec: codec.Lines(kiB).OrEOF()}

func TestLastLineWithoutATerminatorIsACutFrame(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo, Error: answerError}).Connect()
		peer.Send("whole\nDEL user:1")
		peer.HalfClose()
		peer.Expect("whole\nerror\n")
		peer.ExpectEOF()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrTruncated)
		require.ErrorContains(t, conn.Cause(), "no line end")
	})
}

func TestOrEOFDeliversALastLineAfterACleanEOF(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: typedLines, Message: testkit.Echo}).Connect()
		peer.Send("whole\nlast")
		peer.Expect("whole\n")
		peer.HalfClose()
		peer.Expect("last\n")
		peer.ExpectEOF()
		require.NoError(t, conn.Cause())
	})
}

func TestLastLineWithoutATerminatorIsDroppedAfterAReset(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: typedLines, EOF: shut}).Connect()
		peer.Send("whole\nrm -rf /tm")
		conn.Await("message whole")
		reset(t, peer, conn)
		require.ErrorIs(t, conn.Cause(), syscall.ECONNRESET)
		assert.Equal(t, []string{"open", "message whole", "close"}, conn.Events())
	}, testkit.Resets)
}

// A send takes the reset's error, and the next read then looks like FIN.
func TestLastLineWithoutATerminatorIsDroppedAfterAFailedSend(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: typedLines, Message: func(*Conn, []byte) error { gate.Wait(); return nil }}).Connect()
		block(peer, conn)
		peer.Send("cut")
		require.NoError(t, peer.Close())
		testkit.Until(t, "a write to fail", func() bool { return say(conn.Conn, "anyone?") != nil })
		gate.Open()
		require.Error(t, conn.Cause())
		assert.Equal(t, []string{"open", "message block", "close"}, conn.Events())
	})
}

func TestWholeMessagesBeforeAResetAreDelivered(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(*Conn, []byte) error { gate.Wait(); return nil }}).Connect()
		block(peer, conn)
		peer.Send("one\ntwo\n")
		reset(t, peer, conn)
		require.Error(t, cancelled(t, conn.Conn))
		gate.Open()
		require.ErrorIs(t, conn.Cause(), syscall.ECONNRESET)
		assert.Equal(t, []string{"open", "message block", "message one", "message two", "close"}, conn.Events())
	}, testkit.Resets)
}

func TestFrameCutOffByEOFIsReportedAsTruncated(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{
			Protocol: endpoint.Protocol{Codec: codec.LengthPrefix(1, 100)}, Message: testkit.Echo, Error: answerError,
		}).Connect()
		peer.Send("\x02ok\x05cu")
		peer.HalfClose()
		peer.Expect("\x02okerror\n")
		peer.ExpectEOF()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrTruncated)
		require.ErrorIs(t, conn.Cause(), io.ErrUnexpectedEOF)
	})
}
