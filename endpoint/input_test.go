package endpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// inCallback runs f in the callback for the first line that the peer sends.
func inCallback(t *testing.T, k Case, script Script, f func(c *Conn, msg []byte) error) (*Peer, *Session) {
	t.Helper()
	first := true
	script.Protocol.Codec = lines.Codec
	script.Message = func(c *Conn, msg []byte) error {
		if !first {
			return c.Send(msg)
		}
		first = false
		return f(c, msg)
	}
	return k.Serve(t, script).Connect()
}

// countingCodec notes what Decode is offered.
type countingCodec struct {
	endpoint.Codec
	calls, scanned, fresh atomic.Int64
}

func (c *countingCodec) Decode(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	defer c.calls.Add(1)
	c.scanned.Store(int64(scanned))
	c.fresh.Add(int64(len(buf) - scanned))
	return c.Codec.Decode(buf, scanned, eof)
}

func TestPartialFrameIsOfferedOnceAndNeverRescanned(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		counter := &countingCodec{Codec: codec.LengthPrefix(4, 100)}
		peer := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: counter}, Message: testkit.Echo}).Peer()
		peer.Send("\x00\x00\x00")
		testkit.Until(t, "Decode", func() bool { return counter.calls.Load() > 0 })
		time.Sleep(moment)
		assert.EqualValues(t, 1, counter.calls.Load())
		peer.Send("\x02ok")
		peer.Expect("\x00\x00\x00\x02ok")
		assert.EqualValues(t, 3, counter.scanned.Load())
		assert.EqualValues(t, 6, counter.fresh.Load())
	})
}

func TestBadFrameIsAnsweredAfterEarlierReplies(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{
			Protocol: endpoint.Protocol{Codec: codec.LengthPrefix(1, 10)}, Message: testkit.Echo, Error: answerError,
		}).Connect()
		peer.Send("\x02ok\x7fand the rest")
		peer.Expect("\x02okerror\n")
		peer.ExpectEOF()
		peer.Finish()
		require.ErrorIs(t, conn.Cause(), codec.ErrTooLarge)
		assert.Equal(t, []string{"open", "message ok", "error", "close"}, conn.Events())
	})
}

// consuming is a codec that claims the same count whatever it is offered.
type consuming int

func (n consuming) Decode([]byte, int, bool) ([]byte, int, error) { return nil, int(n), nil }
func (consuming) Encode(dst, msg []byte) ([]byte, error)          { return append(dst, msg...), nil }

func TestCodecThatMiscountsClosesWithAClearCause(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for _, n := range []consuming{-1, 2} {
			peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: n}}).Connect()
			peer.Send("x")
			peer.Finish()
			require.ErrorContains(t, conn.Cause(), fmt.Sprintf("consumed %d bytes of 1", n))
		}
	})
}

func TestCodecMaySkipBytes(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: consuming(1)}}).Connect()
		peer.Send("skipped")
		peer.Finish()
		require.NoError(t, conn.Cause())
		assert.Equal(t, []string{"open", "close"}, conn.Events())
	})
}

func TestSetCodecLosesNoBufferedByteAndKeepsOrderWithWrites(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		next := map[string]endpoint.Codec{"binary": codec.LengthPrefix(1, 100), "text": lines.Codec, "raw": nil}
		peer := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if framing, switches := next[string(msg)]; switches {
				defer c.SetCodec(framing)
			}
			return c.Send(bytes.ToUpper(msg))
		}}).Peer()
		peer.Send("a\nbinary\n\x03b\nc\x04textd\nraw\nrest")
		peer.Expect("A\nBINARY\n\x03B\nC\x04TEXTD\nRAW\nREST")
	})
}

func TestSetCodecFromElsewhereLooksAtBufferedBytesAgain(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo}).Connect()
		peer.Send("a\nb;c;")
		peer.Expect("a\n")
		conn.SetCodec(codec.Delimited(";", 10))
		peer.Expect("b;c;")
	})
}

// shouter echoes in capitals.
type shouter struct{ closed chan error }

func (shouter) OnMessage(c *Conn, msg []byte) error { return c.Send(bytes.ToUpper(msg)) }
func (s shouter) OnClose(_ *Conn, cause error)      { s.closed <- cause }

func TestSetHandlerTakesOverFromTheNextMessageToOnClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		next := shouter{make(chan error, 1)}
		peer, conn := inCallback(t, k, Script{}, func(c *Conn, msg []byte) error { return errors.Join(c.SetHandler(next), c.Send(msg)) })
		peer.Send("upgrade\nbuffered\n")
		peer.Expect("upgrade\nBUFFERED\n")
		peer.Finish()
		require.NoError(t, outcome(t, next.closed))
		assert.Equal(t, []string{"open", "message upgrade"}, conn.Events())
	})
}

func TestPausingLeavesNothingInTheSocketOnceResumed(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const size = 256 * kiB
		calls := 0
		peer, conn := k.Serve(t, Script{Message: func(c *Conn, _ []byte) error {
			c.PauseReading()
			if calls > 0 {
				c.ResumeReading()
			}
			calls++
			return nil
		}}).Connect()
		sent := peer.Pour(bulk(size))
		testkit.Until(t, "the first message", func() bool { return conn.Received() > 0 })
		time.Sleep(moment)
		require.Len(t, conn.Events(), 2)
		conn.ResumeReading()
		testkit.Until(t, "the rest", func() bool { return conn.Received() == size })
		require.NoError(t, outcome(t, sent))
	})
}

func TestPausingHoldsBackBufferedMessagesAndEOFButNotTasks(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := inCallback(t, k, Script{}, func(c *Conn, msg []byte) error { c.PauseReading(); return c.Send(msg) })
		peer.Send("pause\nheld\n")
		peer.HalfClose()
		peer.Expect("pause\n")
		settle(t, conn)
		peer.ExpectSilence(moment)
		conn.ResumeReading()
		peer.Expect("held\n")
		peer.ExpectEOF()
	})
}

func TestResetClosesAPausedConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		conn.PauseReading()
		peer.Send("held")
		reset(t, peer, conn)
		require.ErrorIs(t, conn.Cause(), syscall.ECONNRESET)
	}, testkit.Resets)
}

func TestCodecWithoutALimitIsCutOff(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: consuming(0)}}).Connect()
		for range 4 {
			peer.SendBytes(bulk(16 * miB))
		}
		peer.Send("!")
		require.ErrorContains(t, cancelled(t, conn.Conn), "the limit is "+strconv.Itoa(64*miB))
	}, func(k Case) bool { return k == Case{Transport: testkit.Unix} })
}

func TestInputOfADialedConnectionWaitsForAHandler(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
			c.AfterFunc(moment, func() error { return c.SetHandler(endpoint.HandlerFunc(testkit.Echo)) })
			return nil, nil
		}})
		peer := rig.Peer()
		peer.Send("early")
		peer.HalfClose()
		drained(t, peer, []byte("early"))
	}, testkit.Dialed)
}

func TestReadsGrowToTheMessageAndStaySo(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for _, size := range []int{4 * kiB, 5000, 20_000} {
			var reads atomic.Int64
			peer, _ := k.Serve(t, Script{Message: func(c *Conn, msg []byte) error {
				reads.Add(1)
				return c.Send(msg)
			}}).Connect()
			exchange := func(times int) {
				for range times {
					peer.Exchange("short")
					peer.SendBytes(bulk(size))
					peer.ExpectBytes(bulk(size))
				}
			}
			exchange(3)
			reads.Store(0)
			exchange(20)
			assert.EqualValues(t, 40, reads.Load(), "messages of %d bytes", size)
		}
	}, testkit.Over(testkit.Unix), testkit.Epoll) // where nothing splits such a write
}
