package endpoint_test

import (
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestHandlerErrorClosesAfterEarlierReplies(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			_ = write(c, bulk(backlog))
			return errBoom
		}}).Connect()
		peer.Send("first\nsecond\n")
		peer.ExpectBytes(bulk(backlog))
		peer.Finish()
		require.ErrorIs(t, conn.Cause(), errBoom)
		assert.Equal(t, []string{"open", "message first", "close"}, conn.Events())
	})
}

// failIn returns a script that echoes lines, with a callback that fails once armed,
// and the way to make a connection reach that callback.
func failIn(callback string, fail func(*Conn) error) (s Script, provoke func(*Peer, *Session)) {
	s = Script{Config: oneWorker, Protocol: lines, Message: testkit.Echo}
	switch callback {
	case "OnMessage":
		s.Message = func(c *Conn, msg []byte) error {
			if string(msg) == "fail" {
				return fail(c)
			}
			return c.Send(msg)
		}
		return s, func(p *Peer, _ *Session) { p.Send("fail\n") }
	case "OnEOF":
		s.EOF = fail
		return s, func(p *Peer, _ *Session) { p.HalfClose() }
	case "OnIdle":
		s.Idle = fail
		return s, func(_ *Peer, c *Session) { c.SetIdleTimeout(time.Millisecond) }
	case "Do":
		return s, func(_ *Peer, c *Session) { _ = c.Do(c.Task("task", fail)) }
	case "AfterFunc":
		return s, func(_ *Peer, c *Session) { c.AfterFunc(0, c.Task("timer", fail)) }
	}
	return s, func(_ *Peer, c *Session) { _ = c.Go(func() error { return fail(c.Conn) }) }
}

func panicking(*Conn) error { panic("kaboom") }

func exiting(*Conn) error { runtime.Goexit(); return nil }

func TestFailingCallbackCostsOnlyItsConnection(t *testing.T) {
	failures := []struct {
		name   string
		fail   func(*Conn) error
		cause  error
		logged string // a frame of the stack
	}{
		{"error", func(*Conn) error { return errBoom }, errBoom, ""},
		{"panic", panicking, endpoint.ErrPanic, "endpoint_test.panicking"},
		{"Goexit", exiting, endpoint.ErrPanic, "endpoint_test.exiting"},
	}
	for _, callback := range []string{"OnMessage", "OnEOF", "OnIdle", "Do", "AfterFunc", "Go"} {
		for _, f := range failures {
			t.Run(f.name+" in "+callback, func(t *testing.T) {
				each(t, func(t *testing.T, k Case) {
					script, provoke := failIn(callback, func(c *Conn) error { _ = say(c, "last words"); return f.fail(c) })
					s := k.Serve(t, script)
					peer, conn := s.Connect()
					other, _ := s.Connect()
					provoke(peer, conn)
					peer.Expect("last words")
					peer.ExpectEOF()
					_ = peer.Raw.Close()
					require.ErrorIs(t, conn.Cause(), f.cause)
					assert.Contains(t, s.Log.String(), f.logged)
					other.Exchange("alive\n")
				})
			})
		}
	}
}

func TestPanicInOpenCostsOnlyItsConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var first sync.Once
		s := k.Serve(t, Script{Config: oneWorker, Message: testkit.Echo, Open: func(c *Conn) error {
			first.Do(func() { _ = panicking(c) })
			return nil
		}})
		peer, conn := s.Connect()
		peer.ExpectEOF()
		if k.Dialed {
			require.ErrorIs(t, s.DialError(), endpoint.ErrPanic)
		}
		s.Peer().Exchange("alive")
		assert.Contains(t, s.Log.String(), "kaboom")
		assert.Equal(t, []string{"open"}, conn.Events())
	})
}

func TestPanicInOnErrorAndOnCloseCostsOnlyItsConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		crash := func(c *Conn, _ error) { _ = panicking(c) }
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: testkit.Echo, Error: crash, Close: crash})
		peer, conn := s.Connect()
		peer.Send(strings.Repeat("x", 2*kiB))
		peer.ExpectEOF()
		peer.Finish()
		require.ErrorIs(t, conn.Cause(), codec.ErrTooLarge)
		testkit.Until(t, "both panics", func() bool { s := s.Reactor.Stats(); return s.Panics == 2 && s.Open == 0 })
		s.Peer().Exchange("alive\n")
		assert.Equal(t, []string{"open", "error", "close"}, conn.Events())
	})
}

func TestCauseIsLoggedWhenNoOnCloseTakesIt(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Handler: endpoint.HandlerFunc(func(*Conn, []byte) error { return errBoom })})
		rig.Peer().Finish()
		testkit.Until(t, "the close", func() bool { return rig.Reactor.Stats().Closed[endpoint.ReasonOrderly] == 1 })
		assert.Empty(t, rig.Log.String())

		peer := rig.Peer()
		peer.Send("x")
		peer.Finish()
		require.NoError(t, rig.Shutdown())
		assert.Contains(t, rig.Log.String(), "boom")
	})
}
