package endpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

type Event = endpoint.Event

// spy is a middleware that lists what it sees of one connection.
type spy struct {
	mu     sync.Mutex
	events []string
	cause  error
}

func (s *spy) see(_ *Conn, e Event) error {
	s.mu.Lock()
	s.events = append(s.events, strings.TrimSpace(fmt.Sprintf("%v %.20s", e.Kind, e.Msg)))
	if e.Kind == endpoint.EventClose {
		s.cause = e.Err
	}
	s.mu.Unlock()
	return e.Next()
}

func (s *spy) seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *spy) await(t *testing.T, event string) []string {
	t.Helper()
	testkit.Until(t, "the middleware to see "+event, func() bool { return slices.Contains(s.seen(), event) })
	return s.seen()
}

func behind(middleware ...endpoint.Middleware) endpoint.Protocol {
	return endpoint.Protocol{Codec: lines.Codec, Middleware: middleware}
}

// on is a middleware that passes every other kind of event on.
func on(kind endpoint.EventKind, m endpoint.Middleware) endpoint.Middleware {
	return func(c *Conn, e Event) error {
		if e.Kind != kind {
			return e.Next()
		}
		return m(c, e)
	}
}

func TestMiddlewareSeesEveryCallbackAndWrite(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var (
			watcher spy
			group   endpoint.Group
		)
		peer, conn := k.Serve(t, Script{Protocol: behind(watcher.see), Open: group.Join, Message: testkit.Echo}).Connect()
		peer.Exchange("hello\n")
		require.NoError(t, conn.Do(func() error { return conn.Writev([]byte("ra"), []byte("w")) }))
		peer.Expect("raw")
		require.NoError(t, conn.Go(func() error { return conn.TrySend([]byte("tried")) }))
		peer.Expect("tried\n")
		answer(t, conn.Reserve(), "reserved")
		require.NoError(t, conn.Reserve().Write())
		require.NoError(t, group.Broadcast([]byte("news")))
		peer.Expect("reserved\nnews\n")
		peer.Finish()
		require.NoError(t, conn.Cause())
		assert.Equal(t, []string{"open", "message hello", "send hello", "task", "write raw", "go", "send tried",
			"send reserved", "send news", "eof", "close"}, watcher.seen())
	})
}

func TestMiddlewareSeesEveryEndWhichTheHandlerHasNoMethodFor(t *testing.T) {
	for name, tc := range map[string]struct {
		end   func(*testkit.Rig, *Peer, *Conn)
		want  []string
		cause error
	}{
		"half-close": {func(_ *testkit.Rig, p *Peer, _ *Conn) { p.Finish() }, []string{"eof"}, nil},
		"Close":      {func(_ *testkit.Rig, _ *Peer, c *Conn) { _ = c.Close() }, nil, nil},
		"Abort":      {func(_ *testkit.Rig, _ *Peer, c *Conn) { c.Abort(errBoom) }, nil, errBoom},
		"Shutdown":   {func(r *testkit.Rig, _ *Peer, _ *Conn) { _ = r.Shutdown() }, []string{"shutdown"}, nil},
		"idle":       {func(_ *testkit.Rig, _ *Peer, c *Conn) { c.SetIdleTimeout(tick) }, []string{"idle", "error"}, endpoint.ErrIdleTimeout},
		"silence":    {func(_ *testkit.Rig, _ *Peer, c *Conn) { c.SetSilenceTimeout(tick) }, []string{"silence", "error"}, endpoint.ErrSilenceTimeout},
		"a stalled frame": {func(_ *testkit.Rig, p *Peer, c *Conn) { c.SetFrameTimeout(tick); p.Send("half") },
			[]string{"error"}, endpoint.ErrFrameTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				var watcher spy
				p, opened := behind(watcher.see), make(chan *Conn, 1)
				p.Handler = endpoint.HandlerFunc(func(c *Conn, _ []byte) error { opened <- c; return nil })
				rig := k.Start(t, reactor.Config{}, p)
				peer := rig.Peer()
				peer.Send("hi\n")
				tc.end(rig, peer, testkit.Receive(t, opened, "the message"))
				assert.Equal(t, slices.Concat([]string{"open", "message hi"}, tc.want, []string{"close"}), watcher.await(t, "close"))
				assert.ErrorIs(t, watcher.cause, tc.cause)
			})
		})
	}
}

func TestMiddlewareSeesTheCauseOfAReset(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var watcher spy
		peer, conn := k.Serve(t, Script{Protocol: behind(watcher.see)}).Connect()
		reset(t, peer, conn)
		require.Error(t, conn.Cause())
		assert.Equal(t, []string{"open", "write unread", "close"}, watcher.seen())
		assert.Equal(t, conn.Cause(), watcher.cause)
	}, testkit.Resets)
}

func TestMiddlewareSeesNoWriteAfterClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var watcher spy
		peer, conn := k.Serve(t, Script{Protocol: behind(watcher.see)}).Connect()
		delivered, lost := conn.Reserve(), conn.Reserve()
		require.NoError(t, conn.Close())
		answer(t, delivered, "in time")
		peer.Expect("in time\n")
		conn.Abort(nil)
		require.Error(t, conn.Cause())
		for _, send := range []func([]byte) error{lost.Send, conn.Reserve().Send, conn.Send, func(p []byte) error { return write(conn.Conn, p) }} {
			assert.ErrorIs(t, send([]byte("too late")), net.ErrClosed)
		}
		assert.Equal(t, []string{"open", "send in time", "close"}, watcher.seen())
	})
}

func TestCallbacksPassMiddlewareInwardsAndWritesOutwards(t *testing.T) {
	mark := func(name string) endpoint.Middleware {
		return func(_ *Conn, e Event) error {
			if e.Msg != nil {
				e.Msg = append(slices.Clip(e.Msg), name...)
			}
			return e.Next()
		}
	}
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		s := k.Serve(t, Script{Protocol: behind(mark("1"), mark("2")), Open: group.Join, Message: testkit.Echo})
		peer, conn := s.Connect()
		other, _ := s.Connect()
		peer.Send("m\n")
		peer.Expect("m1221\n")
		require.NoError(t, conn.Reserve().Write([]byte("r")))
		require.NoError(t, group.Broadcast([]byte("b")))
		peer.Expect("r21b21\n")
		other.Expect("b21\n")
	})
}

func TestMiddlewareSurvivesSetHandler(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var watcher spy
		next := shouter{make(chan error, 1)}
		peer := k.Serve(t, Script{Protocol: behind(watcher.see), Message: func(c *Conn, _ []byte) error { return c.SetHandler(next) }}).Peer()
		peer.Send("login\nhi\n")
		peer.HalfClose()
		_, _ = peer.Rest()
		require.NoError(t, outcome(t, next.closed))
		assert.Subset(t, watcher.seen(), []string{"message login", "message hi", "close"})
	})
}

func TestMiddlewareMayDropOrRefuseMessagesAndWrites(t *testing.T) {
	censor := func(_ *Conn, e Event) error {
		switch {
		case string(e.Msg) == "drop":
			return nil
		case string(e.Msg) == "refuse":
			return errBoom
		}
		return e.Next()
	}
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		peer, conn := k.Serve(t, Script{Protocol: behind(censor), Open: group.Join, Message: testkit.Echo}).Connect()
		for _, send := range []func([]byte) error{conn.Send, group.Broadcast, conn.Reserve().Send} {
			require.ErrorIs(t, send([]byte("refuse")), errBoom)
			require.NoError(t, send([]byte("drop")), "a reply that is dropped gives its place up")
		}
		peer.Send("drop\nkept\nrefuse\nlate\n")
		drained(t, peer, []byte("kept\n"))
		assert.ErrorIs(t, conn.Cause(), errBoom)
	})
}

func TestMiddlewareBehindOneThatRefusesTheConnectionSeesNothing(t *testing.T) {
	for name, refuse := range map[string]func(*Conn) error{
		"error": func(*Conn) error { return errBoom }, "Close": shut, "panic": panicking, "nil without Next": stay,
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				var outer, inner spy
				p := behind(outer.see, on(endpoint.EventOpen, func(c *Conn, _ Event) error {
					return errors.Join(c.Send([]byte("denied")), refuse(c))
				}), inner.see)
				p.Handler = endpoint.HandlerFunc(testkit.Echo)
				peer := k.Start(t, reactor.Config{}, p).Peer()
				peer.Send("let me in\n")
				drained(t, peer, []byte("denied\n"))
				require.NoError(t, peer.Raw.Close())
				assert.Equal(t, []string{"open", "send denied", "close"}, outer.await(t, "close"))
				assert.Equal(t, name == "Close", outer.cause == nil, "%v", outer.cause)
				assert.Empty(t, inner.seen())
			})
		})
	}
}

func TestHandlerGetsOnCloseWhenMiddlewareFailsAfterOpen(t *testing.T) {
	for name, fail := range map[string]func(*Conn) error{"error": func(*Conn) error { return errBoom }, "panic": panicking} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				late := on(endpoint.EventOpen, func(c *Conn, e Event) error { return errors.Join(e.Next(), fail(c)) })
				peer, conn := k.Serve(t, Script{Protocol: behind(late)}).Connect()
				peer.Finish()
				assert.ErrorContains(t, conn.Cause(), "boom")
			})
		})
	}
}

func TestMiddlewareSeesCloseAfterAFailedOpenButNotAfterAFailedHandshake(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var watcher spy
		s := k.Serve(t, Script{Protocol: behind(watcher.see), Open: func(*Conn) error { return errBoom }})
		stranger := s.Socket()
		stranger.Send("not a handshake")
		_, _ = stranger.Rest()
		s.Peer().Finish()
		require.NoError(t, stranger.Close())
		require.NoError(t, s.Shutdown())
		assert.Equal(t, []string{"open", "close"}, watcher.seen())
		assert.ErrorIs(t, watcher.cause, errBoom)
	}, overTLS)
}

func TestMiddlewareMayRecoverFromAPanic(t *testing.T) {
	survive := func(c *Conn, e Event) (err error) {
		defer func() {
			if recover() != nil {
				err = c.Send([]byte("oops"))
			}
		}()
		return e.Next()
	}
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Protocol: behind(survive), Message: func(c *Conn, _ []byte) error { return panicking(c) }}).Connect()
		peer.Send("1\n2\n")
		require.NoError(t, conn.Go(func() error { panic("kaboom") }))
		peer.Expect("oops\noops\noops\n")
		peer.Finish()
		assert.NoError(t, conn.Cause())
	})
}

func TestEachConnectionHasItsOwnValueOfEachLocal(t *testing.T) {
	var count, other endpoint.Local[int]
	counter := on(endpoint.EventMessage, func(c *Conn, e Event) error {
		count.Set(c, count.Get(c)+1)
		other.Set(c, -1)
		return e.Next()
	})
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: behind(counter), Message: func(c *Conn, _ []byte) error { return c.Send(fmt.Append(nil, count.Get(c))) }})
		a, conn := s.Connect()
		require.Zero(t, count.Get(conn.Conn))
		b := s.Peer()
		a.Send("\n\n")
		a.Expect("1\n2\n")
		b.Send("\n")
		b.Expect("1\n")
		a.Finish()
		require.NoError(t, conn.Cause())
		assert.Equal(t, 2, count.Get(conn.Conn), "it outlives the connection")
	})
}

func TestListenRefusesMiddlewareThatCannotWork(t *testing.T) {
	rig := Case{Transport: testkit.TCP}.Serve(t, Script{})
	for want, chain := range map[string][]endpoint.Middleware{
		"nil entry":        {nil},
		"the limit is 255": slices.Repeat([]endpoint.Middleware{new(spy).see}, 256),
	} {
		_, err := rig.Reactor.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo), Middleware: chain})
		assert.ErrorContains(t, err, want)
	}
}

// Not parallel, since it counts the whole process's allocations.
func TestMiddlewareCostsNoAllocationUnusedOrUsed(t *testing.T) {
	pass := func(_ *Conn, e Event) error { return e.Next() }
	for name, p := range map[string]endpoint.Protocol{"unused": behind(), "used": behind(pass, pass)} {
		t.Run(name, func(t *testing.T) {
			var group endpoint.Group
			p.IdleTimeout = time.Hour
			p.Open = func(c *Conn) (endpoint.Handler, error) {
				return endpoint.HandlerFunc(func(c *Conn, msg []byte) error {
					onStack := [2]byte{'x', '\n'} // It would be allocated if a write let its pieces escape.
					first, second := c.Reserve(), c.Reserve()
					return errors.Join(second.Send(msg), c.Writev(onStack[:1], onStack[1:]), first.Write(onStack[:]),
						c.Send(msg), c.TryWrite(onStack[:]), group.Broadcast(msg))
				}), group.Join(c)
			}
			peer := Case{Transport: testkit.TCP}.Start(t, reactor.Config{}, p).Peer()
			request, want, got := []byte("x\n"), bytes.Repeat([]byte("x\n"), 6), make([]byte, 12)
			allocations := testing.AllocsPerRun(300, func() {
				_, err := peer.Write(request)
				if err == nil {
					_, err = io.ReadFull(peer, got)
				}
				if err != nil || !bytes.Equal(got, want) {
					t.Fatalf("got %q and error %v", got, err)
				}
			})
			assert.LessOrEqual(t, allocations, 2*poolLosses())
		})
	}
}
