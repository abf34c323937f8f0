package endpoint_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// countedAs waits for a Reactor's only connection to close, and requires its reason.
func countedAs(t *testing.T, r *reactor.Reactor, want endpoint.Reason) {
	t.Helper()
	testkit.Until(t, "the close", func() bool { s := r.Stats(); return s.Accepted > 0 && s.Open == 0 })
	closed := r.Stats().Closed
	require.EqualValues(t, 1, closed[want], "%v", closed)
}

func TestOutputThatTheKernelHeldForAHalfClosedPeerIsInTheCause(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Message: func(c *Conn, _ []byte) error { return write(c, bulk(inKernel)) }})
		peer, conn := s.Connect()
		peer.Send("?")
		peer.HalfClose()
		_ = cancelled(t, conn.Conn)
		time.Sleep(roomy) // longer than a peer that had taken everything is waited for
		require.False(t, conn.Closed())
		peer.Reset()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		countedAs(t, s.Reactor, endpoint.ReasonPeerLost)
	}, overIP, testkit.Linux)
}

func TestEachTimeoutIsCountedAndReportedAsWhatItIs(t *testing.T) {
	type provoke = func(*Peer, *Session)
	for name, c := range map[string]struct {
		script  Script
		provoke provoke
		cause   error
		reason  endpoint.Reason
	}{
		"idle":    {Script{}, func(_ *Peer, c *Session) { c.SetIdleTimeout(tick) }, endpoint.ErrIdleTimeout, endpoint.ReasonIdle},
		"silence": {Script{}, func(_ *Peer, c *Session) { c.SetSilenceTimeout(tick) }, endpoint.ErrSilenceTimeout, endpoint.ReasonIdle},
		"idle, passed on by OnIdle": {
			Script{Idle: func(*Conn) error { return fmt.Errorf("wrapped: %w", endpoint.ErrIdleTimeout) }},
			func(_ *Peer, c *Session) { c.SetIdleTimeout(tick) }, endpoint.ErrIdleTimeout, endpoint.ReasonIdle,
		},
		"frame": {
			Script{Protocol: lines},
			func(p *Peer, c *Session) { c.SetFrameTimeout(tick); p.Send("part") }, endpoint.ErrFrameTimeout, endpoint.ReasonTimeout,
		},
		"write": {
			Script{},
			func(_ *Peer, c *Session) { c.SetWriteTimeout(tick); _ = write(c.Conn, bulk(backlog)) }, endpoint.ErrWriteTimeout, endpoint.ReasonTimeout,
		},
		"write, passed on by a handler": {
			Script{Message: func(c *Conn, _ []byte) error { return errors.Join(write(c, bulk(backlog)), write(c, bulk(backlog))) }},
			func(p *Peer, c *Session) { c.SetWriteTimeout(tick); p.Send("?") }, endpoint.ErrWriteTimeout, endpoint.ReasonTimeout,
		},
		"read deadline": {
			Script{Message: func(c *Conn, _ []byte) error {
				c.SetReadDeadline(time.Now().Add(tick))
				_, err := c.ReadByte()
				return err
			}},
			func(p *Peer, _ *Session) { p.Send("?") }, os.ErrDeadlineExceeded, endpoint.ReasonTimeout,
		},
		"reserved reply": {
			Script{},
			func(_ *Peer, c *Session) { c.SetWriteTimeout(tick); c.Reserve(); _ = c.Close() }, endpoint.ErrUndelivered, endpoint.ReasonTimeout,
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s := k.Serve(t, c.script)
				peer, conn := s.Connect()
				c.provoke(peer, conn)
				require.ErrorIs(t, conn.Cause(), c.cause)
				require.ErrorIs(t, conn.Cause(), os.ErrDeadlineExceeded)
				countedAs(t, s.Reactor, c.reason)
			})
		})
	}
}

func TestHandshakeTimeoutIsLoggedAsATimeout(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{HandshakeTimeout: brief}})
		s.Socket()
		countedAs(t, s.Reactor, endpoint.ReasonTimeout)
		assert.Contains(t, s.Log.String(), "connection closed: timeout")
	}, overTLS, testkit.Accepted)
}

func TestResetDuringAHandshakeCostsNoOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		cert, gate, asked := testkit.NewCertificate(t), testkit.NewGate(t), make(chan context.Context, 1)
		p, causes := endpoint.Protocol{TLS: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			asked <- hello.Context()
			gate.Wait()
			return &cert.Certificate, nil
		}}}, make(chan error, 1)
		p.Handler = witness{testkit.Echo, causes}
		peer := k.Start(t, reactor.Config{}, p).Socket()
		shaken := testkit.Async(tls.Client(peer.Raw, cert.Client()).Handshake)
		ctx := testkit.Receive(t, asked, "GetCertificate")
		peer.Reset()
		testkit.Receive(t, ctx.Done(), "the reset")
		gate.Open()
		require.Error(t, outcome(t, shaken))
		cause := outcome(t, causes)
		require.ErrorIs(t, cause, endpoint.ErrTLS)
		require.NotErrorIs(t, cause, endpoint.ErrUndelivered)
		require.NotErrorIs(t, cause, context.Canceled)
	}, overTLS, testkit.Accepted, testkit.Resets)
}

// witness reports the cause of its connection's close.
type witness struct {
	endpoint.HandlerFunc
	causes chan<- error
}

func (w witness) OnClose(_ *Conn, cause error) { w.causes <- cause }

func TestCloseWithCauseIsCountedUnderItsReasonEvenWithNoError(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for _, cause := range []error{errBoom, nil} {
			s := k.Serve(t, Script{})
			peer, conn := s.Connect()
			require.NoError(t, say(conn.Conn, "sorry"))
			conn.CloseWithCause(endpoint.ReasonBadInput, cause)
			drained(t, peer, []byte("sorry"))
			peer.Finish()
			require.Error(t, conn.Cause())
			countedAs(t, s.Reactor, endpoint.ReasonBadInput)
		}
	})
}

func TestErrorOfAClosedBackendIsTheCauseAfterCloseWrite(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Open: (*Conn).CloseWrite, Message: func(*Conn, []byte) error { return net.ErrClosed }}).Connect()
		peer.Send("upload")
		require.ErrorIs(t, conn.Cause(), net.ErrClosed)
	})
}

func TestBadMessageWaitsForTheRepliesOfEarlierGoCalls(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		typed := endpoint.JSON(func(c *Conn, n int) error {
			return c.Go(func() error { gate.Wait(); return endpoint.SendJSON(c, n+1) })
		})
		s := k.Serve(t, Script{Protocol: lines, Message: typed.OnMessage, Error: answerError})
		peer, conn := s.Connect()
		peer.Send("1\nnot JSON\n3\n")
		conn.Await("message not JSON")
		peer.ExpectSilence(moment)
		gate.Open()
		drained(t, peer, []byte("2\nerror\n"))
		peer.Finish()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrBadMessage)
		countedAs(t, s.Reactor, endpoint.ReasonBadInput)
	})
}

func TestFinalTokenEndsTheInputCleanly(t *testing.T) {
	untilQuit := codec.Split(func(data []byte, eof bool) (int, []byte, error) {
		n, line, err := bufio.ScanLines(data, eof)
		if bytes.Equal(line, []byte("quit")) {
			err = bufio.ErrFinalToken
		}
		return n, line, err
	}, "\n", kiB)
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: untilQuit}, Message: testkit.Echo}).Connect()
		peer.Send("first\nquit\nignored\n")
		drained(t, peer, []byte("first\nquit\n"))
		peer.Finish()
		require.NoError(t, conn.Cause())
	})
}

func TestRepliesThatKeepComingAreNotTimedOutBehindWaitingWriters(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{OutputLimit: 1, WriteTimeout: roomy}}).Connect()
		var replies []endpoint.Reply
		for range 4 * roomy / tick {
			replies = append(replies, conn.Reserve())
		}
		require.NoError(t, say(conn.Conn, "behind "))
		written := testkit.Async(func() error { return say(conn.Conn, "them") })
		filled := keepUp(func() {
			require.NoError(t, replies[0].Write([]byte(".")))
			replies = replies[1:]
		})
		for _, reply := range replies {
			require.NoError(t, reply.Write())
		}
		require.NoError(t, outcome(t, written))
		peer.Take(filled)
		peer.Expect("behind them")
	})
}

func TestEveryReasonHasAName(t *testing.T) {
	var stats endpoint.Stats
	stats.Add(endpoint.Stats{})
	names := map[string]bool{}
	for reason := range stats.Closed {
		assert.Regexp(t, "^[a-z_]+$", reason.String())
		names[reason.String()] = true
	}
	assert.Len(t, names, len(stats.Closed))
	assert.Equal(t, "endpoint.Reason(200)", endpoint.Reason(200).String())
}
