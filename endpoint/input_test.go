package endpoint_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/testkit"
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
	each(t, func(t *testing.T, k Case) {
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
		peer, conn := inCallback(t, k, Script{}, func(c *Conn, msg []byte) error { c.SetHandler(next); return c.Send(msg) })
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
			if c.PauseReading(); calls > 0 {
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
	})
}

func TestReadStreamsABodyAndLeavesTheRestToTheCodec(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, _ := inCallback(t, k, Script{}, func(c *Conn, msg []byte) (err error) {
			body := make([]byte, backlog)
			body[0], err = c.ReadByte()
			for at, i := 1, 0; at < backlog && err == nil; i++ {
				var n int
				n, err = c.Read(body[at:min(backlog, at+[]int{7, 3 * kiB, 100 * kiB}[i%3])])
				at += n
			}
			assert.True(t, bytes.Equal(bulk(backlog), body))
			return errors.Join(err, c.Send(msg)) // msg is still valid
		})
		peer.SendBytes(slices.Concat([]byte("upload\n"), bulk(backlog), []byte("next\n")))
		peer.Expect("upload\nnext\n")
	})
}

func TestHandlerWaitingInReadHasFlushedAndLeftItsPlaceInThePool(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, _ []byte) error {
			_, _ = say(c, "go "), say(c, "on")
			_, err := io.CopyN(c, c, 4)
			return err
		}})
		peers := []*Peer{s.Peer(), s.Peer(), s.Peer()}
		for _, peer := range peers {
			peer.Send("upload\n")
			peer.Expect("go on")
		}
		for _, peer := range peers {
			peer.Exchange("body")
		}
	})
}

func TestWaitingReadLearnsHowTheConnectionEnded(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for want, end := range map[error]func(*Peer, *Session){
			io.EOF:                   func(p *Peer, _ *Session) { p.HalfClose() },
			syscall.ECONNRESET:       func(p *Peer, c *Session) { reset(t, p, c) },
			net.ErrClosed:            func(_ *Peer, c *Session) { _ = c.Close() },
			errBoom:                  func(_ *Peer, c *Session) { c.Abort(errBoom) },
			os.ErrDeadlineExceeded:   func(_ *Peer, c *Session) { c.SetReadDeadline(time.Now()) },
			endpoint.ErrFrameTimeout: func(_ *Peer, c *Session) { c.SetFrameTimeout(tick) },
		} {
			read := make(chan error, 1)
			peer, conn := inCallback(t, k, Script{}, func(c *Conn, _ []byte) error {
				_, err := c.ReadByte()
				read <- err
				return nil
			})
			block(peer, conn)
			end(peer, conn)
			require.ErrorIs(t, outcome(t, read), want)
		}
	})
}

func TestConnectionOutlivesAReadDeadline(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, _ := inCallback(t, k, Script{}, func(c *Conn, _ []byte) error {
			deadline := time.Now().Add(tick)
			c.SetReadDeadline(deadline)
			_, err := c.ReadByte()
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			assert.False(t, time.Now().Before(deadline))
			return say(c, "too late\n")
		})
		peer.Send("upload\n")
		peer.Expect("too late\n")
		peer.Exchange("next\n")
	})
}

func TestReadThatOutlivesItsCallbackTakesNothing(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		stray := make(chan error, 1)
		peer := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			go func() { _, err := c.ReadByte(); stray <- err }()
			time.Sleep(tick)
			c.SetHandler(endpoint.HandlerFunc(func(c *Conn, _ []byte) error { _, err := io.CopyN(c, c, 4); return err }))
			return nil
		}}).Peer()
		peer.Send("first\n")
		require.Error(t, outcome(t, stray))
		peer.Send("second\n")
		peer.Exchange("body")
	})
}

func TestReadStartTLSAndDetachAreRefusedOutsideCallbacks(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Message: testkit.Echo})
		peer, conn := s.Connect()
		testkit.Until(t, "Open to return", func() bool { return s.Reactor.Conns()[0].State == "idle" })
		_, readErr := conn.ReadByte()
		_, detachErr := conn.Detach()
		for _, err := range []error{readErr, detachErr, conn.StartTLS(new(tls.Config))} {
			require.ErrorContains(t, err, "only while a callback runs")
		}
		peer.Exchange("unharmed")
	}, plaintext)
}

func TestDetachHandsOverBufferedInputAfterPendingOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		detached := make(chan net.Conn, 1)
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			_ = write(c, bulk(backlog))
			conn, err := c.Detach()
			detached <- conn
			return err
		}})
		peer, conn := s.Connect()
		peer.Send("detach\nbuffered\n")
		peer.ExpectBytes(bulk(backlog))
		own := testkit.NewPeer(t, testkit.Receive(t, detached, "Detach"))
		require.ErrorIs(t, conn.Cause(), endpoint.ErrDetached)
		require.ErrorIs(t, cancelled(t, conn.Conn), endpoint.ErrDetached)
		require.ErrorIs(t, say(conn.Conn, "stale"), net.ErrClosed)
		conn.Abort(nil)
		require.NoError(t, s.Shutdown())

		assert.Equal(t, peer.LocalAddr().String(), own.RemoteAddr().String())
		own.Expect("buffered\n")
		own.ExpectSilence(time.Millisecond) // Deadlines work.
		peer.Send("later")
		own.Expect("later")
		own.Send("reply")
		require.NoError(t, own.Close())
		peer.Expect("reply")
		peer.ExpectEOF()
		assert.Equal(t, []string{"open", "message detach", "close"}, conn.Events())
	})
}
