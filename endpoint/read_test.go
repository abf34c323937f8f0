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
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestACallbackLeavesItsPlaceWhileAnotherGoroutineReadsForIt(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if string(msg) == "delegate" {
				go func() { _, _ = c.ReadByte() }()
				gate.Wait()
			}
			return c.Send(msg)
		}})
		first, second := s.Peer(), s.Peer()
		first.Send("delegate\n")
		testkit.Until(t, "the Read to wait", func() bool { return s.Reactor.Stats().Pool.Waiting == 1 })
		second.Exchange("served\n")

		// The callback returns with the Read still waiting.
		gate.Open()
		first.Expect("delegate\n")
		testkit.Until(t, "the worker to rest", func() bool {
			stats := s.Reactor.Stats().Pool
			return stats.Waiting == 0 && stats.Running == 0
		})
		first.Exchange("again\n")
	}, testkit.Accepted)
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
	}, testkit.Accepted)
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
	}, testkit.Resets)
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
	inFakeTime(t, func(t *testing.T, k Case) {
		stray := make(chan error, 1)
		peer := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			go func() { _, err := c.ReadByte(); stray <- err }()
			time.Sleep(tick)
			_ = c.SetHandler(endpoint.HandlerFunc(func(c *Conn, _ []byte) error { _, err := io.CopyN(c, c, 4); return err }))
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

func TestUnreadCountsInputBehindTheMessage(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			for string(msg) == "block" && kit.Available(c) == 0 && t.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
			return say(c, fmt.Sprintln(kit.Available(c) > 0))
		}}).Connect()
		peer.Send("first\nlast\n")
		peer.Expect("true\nfalse\n")
		block(peer, conn)
		peer.Send("in the socket\n")
		peer.Expect("true\nfalse\n")
	})
}

func TestStallInReadGoesToOnError(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		script := Script{Protocol: endpoint.Protocol{FrameTimeout: brief}, Error: answerError}
		peer, conn := inCallback(t, k, script, func(c *Conn, _ []byte) error { _, err := c.ReadByte(); return err })
		start := time.Now()
		peer.Send("upload\n")
		peer.Expect("error\n")
		assert.GreaterOrEqual(t, time.Since(start), brief)
		require.ErrorIs(t, cancelled(t, conn.Conn), endpoint.ErrFrameTimeout)
	})
}

func TestDeadlineOfATimerHoldsWhileACallbackWaitsForThePeer(t *testing.T) {
	for name, wait := range map[string]func(*Conn) error{
		"Read": func(c *Conn) error { _, err := io.ReadFull(c, make([]byte, 100)); return err },
		"Peek": func(c *Conn) error { _, err := c.Peek(100); return err },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				var order []string
				note := func(event string) func() error {
					return func() error { order = append(order, event); return nil }
				}
				peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
					c.AfterFunc(time.Second, note("timer"))
					c.AfterFunc(2*time.Second, func() error { return errors.Join(say(c, "too late"), errBoom) })
					return errors.Join(c.Do(note("Do")), wait(c))
				}}).Connect()
				began := time.Now()
				peer.Send("login\n")
				for range 3 {
					time.Sleep(600 * time.Millisecond)
					peer.Send("x")
				}
				peer.Expect("too late")
				assert.Equal(t, 2*time.Second, time.Since(began))
				peer.Finish()
				require.ErrorIs(t, conn.Cause(), errBoom)
				assert.Equal(t, []string{"timer"}, order, "a function of Do waits for the callback")
			})
		})
	}
}

func TestTimerWaitsForACallbackThatRunsWhileAnotherGoroutineReadsForIt(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, _ := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			c.AfterFunc(time.Second, func() error { return say(c, "timer") })
			return errors.Join(<-testkit.Async(func() error { _, err := c.ReadByte(); return err }), say(c, "callback "))
		}}).Connect()
		peer.Send("go\n")
		time.Sleep(5 * time.Second)
		peer.Send("x")
		peer.Expect("callback timer")
	})
}
