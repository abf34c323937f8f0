package endpoint_test

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// feeder streams what is left, as fast as its peer takes it and with no goroutine.
type feeder struct {
	left    []byte
	refused chan struct{}
	closed  chan error
}

func (f *feeder) OnMessage(c *Conn, _ []byte) error { return f.OnWritable(c) }
func (f *feeder) OnClose(_ *Conn, cause error)      { f.closed <- cause }

func (f *feeder) OnWritable(c *Conn) error {
	for len(f.left) > 0 {
		piece := f.left[:min(len(f.left), 10*kiB)]
		if err := c.TryWrite(piece[:1], piece[1:]); errors.Is(err, endpoint.ErrFull) {
			select {
			case f.refused <- struct{}{}:
			default:
			}
			return nil
		} else if err != nil {
			return err
		}
		f.left = f.left[len(piece):]
	}
	return nil
}

// startFeed returns once a feeder has been refused. It begins in Open, or at a message.
func startFeed(t *testing.T, k Case, inOpen bool) (*testkit.Rig, *Peer, *feeder) {
	f := &feeder{bulk(2 * backlog), make(chan struct{}, 1), make(chan error, 1)}
	rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *Conn) (_ endpoint.Handler, err error) {
		if inOpen {
			err = f.OnWritable(c)
		}
		return f, err
	}})
	peer := rig.Peer()
	if !inOpen {
		peer.Send("go")
	}
	testkit.Receive(t, f.refused, "TryWrite to be refused")
	return rig, peer, f
}

func TestOnWritableFollowsARefusalEvenOneInOpen(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for _, inOpen := range []bool{false, true} {
			_, peer, f := startFeed(t, k, inOpen)
			peer.ExpectBytes(bulk(2 * backlog))
			peer.Finish()
			assert.NoError(t, outcome(t, f.closed))
		}
	})
}

func TestHalfCloseAndShutdownWaitForOnWritable(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for _, shutdown := range []bool{false, true} {
			rig, peer, f := startFeed(t, k, false)
			if shutdown {
				go rig.Shutdown() //nolint:errcheck // the cause tells
			} else {
				peer.HalfClose()
			}
			stillWaiting(t, f.closed)
			drained(t, peer, bulk(2*backlog))
			assert.NoError(t, outcome(t, f.closed))
		}
	})
}

func TestResetEndsTheWaitForOnWritable(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, peer, f := startFeed(t, k, false)
		peer.HalfClose()
		peer.Reset()
		assert.ErrorIs(t, outcome(t, f.closed), endpoint.ErrUndelivered)
	}, testkit.Resets)
}

func TestTryWriteTakesAllOrNothingAndOwesOneOnWritable(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var calls atomic.Int32
		count := on(endpoint.EventWritable, func(_ *Conn, e Event) error { calls.Add(1); return e.Next() })
		peer, conn := k.Serve(t, Script{Protocol: behind(count)}).Connect()
		jam(t, conn)
		peer.ExpectBytes(bulk(backlog))
		settle(t, conn)
		require.Zero(t, calls.Load(), "nothing was refused")

		jam(t, conn)
		for range 3 {
			require.ErrorIs(t, conn.TryWrite([]byte("lost"), []byte("whole")), endpoint.ErrFull)
		}
		peer.ExpectBytes(bulk(backlog))
		testkit.Until(t, "OnWritable", func() bool { return calls.Load() > 0 })
		require.NoError(t, conn.TryWrite([]byte("un"), []byte("framed")))
		require.NoError(t, conn.Close())
		assert.ErrorIs(t, conn.TryWrite([]byte("late")), net.ErrClosed)
		drained(t, peer, []byte("unframed"))
		assert.EqualValues(t, 1, calls.Load())
	})
}

// lagBehind broadcasts until one member is too slow, and checks that another gets everything.
func lagBehind(t *testing.T, k Case, script Script, onSlow func(*Conn)) (*testkit.Server, *Peer, *Session) {
	group := &endpoint.Group{Limit: 256 * kiB, OnSlow: onSlow}
	script.Open = group.Join
	s := k.Serve(t, script)
	slowPeer, slow := s.Connect()
	healthy := s.Peer()
	s.Next()
	for msg := range slices.Chunk(bulk(backlog), 32*kiB) {
		require.NoError(t, group.Broadcast(msg))
		healthy.ExpectBytes(msg)
	}
	healthy.Finish()
	return s, slowPeer, slow
}

func TestSlowMemberGetsWhatWasPendingAndALastWord(t *testing.T) {
	for _, name := range []string{"it reads on", "it half-closes", "Shutdown"} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s, peer, conn := lagBehind(t, k, Script{Error: answerError}, func(c *Conn) { assert.NoError(t, say(c, "too slow")) })
				peer.Send("ignored")
				switch name {
				case "it half-closes":
					peer.HalfClose()
				case "Shutdown":
					go s.Shutdown() //nolint:errcheck // the cause tells
				}
				got, err := peer.Rest()
				require.NoError(t, err)
				got, told := bytes.CutSuffix(got, []byte("too slow"))
				assert.True(t, told)
				assert.True(t, bytes.HasPrefix(pattern(), got) && len(got)%(32*kiB) == 0, "whole broadcasts, and none skipped")
				assert.ErrorIs(t, conn.Cause(), endpoint.ErrSlowMember)
				assert.NotErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
				assert.Equal(t, []string{"open", "close"}, conn.Events())
			})
		})
	}
}

func TestSlowMemberThatNeverTakesItsLastWordStillEnds(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		for _, end := range []func(*Peer, *Session){
			func(p *Peer, _ *Session) { p.Reset() },
			func(_ *Peer, c *Session) { c.SetWriteTimeout(brief) },
		} {
			_, peer, conn := lagBehind(t, k, Script{}, func(c *Conn) { _ = write(c, bulk(miB)) })
			end(peer, conn)
			assert.ErrorIs(t, conn.Cause(), endpoint.ErrSlowMember)
			assert.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		}
	}, testkit.Resets)
}

func TestOnSlowRunsOnceAndMayUseItsGroups(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var (
			calls  atomic.Int32
			groups [2]endpoint.Group
		)
		peer, conn := k.Serve(t, Script{}).Connect()
		for i := range groups {
			g := &groups[i]
			g.Limit, g.OnSlow = kiB, func(c *Conn) { calls.Add(1); g.Leave(c) }
			require.NoError(t, g.Join(conn.Conn))
		}
		jam(t, conn)
		for i := range 6 {
			require.NoError(t, groups[i%2].Broadcast([]byte("skipped")))
		}
		drained(t, peer, bulk(backlog))
		require.ErrorIs(t, conn.Cause(), endpoint.ErrSlowMember)
		assert.EqualValues(t, 1, calls.Load())
		assert.Zero(t, groups[0].Len()+groups[1].Len())
	})
}
