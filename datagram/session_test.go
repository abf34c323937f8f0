//go:build !wine

package datagram_test

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

var errAsked = errors.New("asked to fail")

// sessions makes counters, and tells of their opening and closing.
type sessions struct {
	opened chan *datagram.Session
	closed chan error
	gate   *testkit.Gate
	t      *testing.T
}

func newSessions(t *testing.T) *sessions {
	return &sessions{make(chan *datagram.Session, 1024), make(chan error, 1024), testkit.NewGate(t), t}
}

func (all *sessions) protocol() datagram.Protocol {
	return datagram.Protocol{Open: func(s *datagram.Session) (datagram.Handler, error) {
		all.opened <- s
		return &counter{all: all, session: s}, nil
	}}
}

func (all *sessions) next() *datagram.Session { return testkit.Receive(all.t, all.opened, "Open") }
func (all *sessions) cause() error            { return testkit.Receive(all.t, all.closed, "OnClose") }

// counter answers each datagram with its number, unless that is a command.
type counter struct {
	all     *sessions
	session *datagram.Session
	count   int
}

func (c *counter) OnPacket(p *datagram.Packet) error {
	switch string(p.Data) {
	case "close":
		return c.session.Close()
	case "error":
		return errAsked
	case "panic":
		panic("boom")
	case "error in Go":
		return p.Go(func() error { return errAsked })
	case "slow":
		return p.Go(func() error {
			c.all.gate.Wait()
			return echo(p)
		})
	case "block":
		c.all.gate.Wait()
	}
	c.count++
	return c.session.Send([]byte(strconv.Itoa(c.count)))
}

func (c *counter) OnShutdown(s *datagram.Session) error     { return s.Send([]byte("bye")) }
func (c *counter) OnClose(_ *datagram.Session, cause error) { c.all.closed <- cause }

func saying(s *datagram.Session, word string) func() error {
	return func() error { return s.Send([]byte(word)) }
}

func TestEachSenderHasItsOwnSession(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		all := newSessions(t)
		s := serve(t, cfg, all.protocol())
		ann, bob := s.client(), s.client()
		ann.send("a", "b")
		ann.expect("1", "2")
		bob.send("a")
		bob.expect("1")
		session := all.next()
		assert.Equal(t, ann.addr(), session.RemoteAddr())
		assert.Equal(t, s.addr(), session.LocalAddr())
		assert.Equal(t, 2, s.Stats().Sessions)
		assert.Positive(t, s.reactor.Stats().Buffered)

		ann.send("c", "close", "a")
		ann.expect("3", "1")
		require.NoError(t, all.cause())
		assert.ErrorIs(t, session.Send(nil), net.ErrClosed)
		assert.ErrorIs(t, session.Do(saying(session, "late")), net.ErrClosed)
		assert.False(t, session.AfterFunc(0, saying(session, "late")).Stop())
	})
}

func TestAFailureClosesOneSessionAndIsItsCause(t *testing.T) {
	all := newSessions(t)
	s := serve(t, reactor.Config{}, all.protocol())
	client := s.client()
	for word, want := range map[string]error{"error": errAsked, "error in Go": errAsked, "panic": endpoint.ErrPanic} {
		client.send(word)
		assert.ErrorIs(t, all.cause(), want)
	}
	testkit.Until(t, "the memory", func() bool { return s.reactor.Stats().Buffered == 0 })
	assert.Zero(t, s.Stats().Sessions)
}

func TestOnCloseWaitsForCallsOfGo(t *testing.T) {
	all := newSessions(t)
	client := serve(t, reactor.Config{}, all.protocol()).client()
	client.send("slow", "close", "a")
	expectWaiting(t, all.closed)
	all.gate.Open()
	require.NoError(t, all.cause())
	client.expect("slow", "1")
}

func TestOpenThatTurnsASenderAwayCostsOneDatagram(t *testing.T) {
	for _, open := range []func(*datagram.Session) (datagram.Handler, error){
		func(*datagram.Session) (datagram.Handler, error) { return nil, errAsked },
		func(s *datagram.Session) (datagram.Handler, error) { return nil, s.Close() },
		func(*datagram.Session) (datagram.Handler, error) { panic("boom") },
		func(*datagram.Session) (datagram.Handler, error) { return streamHandler{echo}, nil },
	} {
		var calls atomic.Int64
		s := serve(t, reactor.Config{}, datagram.Protocol{Open: func(s *datagram.Session) (datagram.Handler, error) {
			calls.Add(1)
			return open(s)
		}})
		s.client().send("a", "b")
		testkit.Until(t, "the refusals", func() bool { return s.Stats().Refused == 2 })
		assert.EqualValues(t, 2, calls.Load())
		assert.Zero(t, s.reactor.Stats().Buffered)
	}
}

// streamHandler has the OnClose of a connection.
type streamHandler struct{ datagram.HandlerFunc }

func (streamHandler) OnClose(*endpoint.Conn, error) {}

func TestSettingsForSessionsNeedOpen(t *testing.T) {
	s := start(t, reactor.Config{})
	for _, p := range []datagram.Protocol{
		{Handler: datagram.HandlerFunc(echo), IdleTimeout: time.Second},
		{Handler: datagram.HandlerFunc(echo), MaxSessions: 1},
		{Handler: datagram.HandlerFunc(echo), Open: newSessions(t).protocol().Open},
		{Handler: new(counter)},
	} {
		_, err := s.reactor.ListenPacket("udp", "127.0.0.1:0", p)
		assert.ErrorContains(t, err, "Protocol.Open")
	}
	s.listen("udp", "127.0.0.1:0", datagram.Protocol{Handler: streamHandler{echo}}).client().exchange("served")
}

func TestMaxSessionsTurnsAwayOnlyNewSenders(t *testing.T) {
	all := newSessions(t)
	p := all.protocol()
	p.MaxSessions = 1
	s := serve(t, reactor.Config{}, p)
	ann, bob := s.client(), s.client()
	ann.send("a")
	ann.expect("1")
	bob.send("a")
	testkit.Until(t, "the refusal", func() bool { return s.Stats().Refused == 1 })
	ann.send("b", "close")
	ann.expect("2")
	testkit.Until(t, "the place", func() bool { return s.Stats().Sessions == 0 })
	bob.send("b")
	bob.expect("1")
	s.awaitLog("MaxSessions")
}

func TestSessionsStayWithinMaxBuffered(t *testing.T) {
	s := serve(t, reactor.Config{MaxBuffered: 16 << 10}, newSessions(t).protocol())
	first := s.client()
	first.send("a")
	for i := range 40 {
		s.awaitReceived(i + 1)
		s.awaitIdle()
		s.client().send("a")
	}
	first.send("b")
	first.expect("1", "2")
	assert.Positive(t, s.Stats().Refused)
	assert.Less(t, s.reactor.Stats().Buffered, int64(16<<10))
}

func TestAQuietSessionClosesWhateverItSends(t *testing.T) {
	all := newSessions(t)
	p := all.protocol()
	p.IdleTimeout = 10 * time.Millisecond
	serve(t, reactor.Config{}, p).client().send("slow")
	session := all.next()
	assert.Never(t, func() bool { return session.Send(nil) != nil }, 40*time.Millisecond, time.Millisecond, "work is not idleness")
	began := time.Now()
	all.gate.Open()
	testkit.Until(t, "the close", func() bool { return session.Send(nil) != nil })
	assert.ErrorIs(t, all.cause(), endpoint.ErrIdleTimeout)
	assert.GreaterOrEqual(t, time.Since(began), p.IdleTimeout)
}

type pinger struct{ datagram.HandlerFunc }

func (pinger) OnIdle(s *datagram.Session) error { return s.Send([]byte("ping")) }

func TestOnIdleIsCalledInPlaceOfClosing(t *testing.T) {
	open := func(*datagram.Session) (datagram.Handler, error) { return pinger{echo}, nil }
	client := serve(t, reactor.Config{}, datagram.Protocol{Open: open, IdleTimeout: time.Millisecond}).client()
	client.send("hello")
	client.expect("hello", "ping", "ping", "ping")
}

func TestTimersAndDoRunInOrderWithDatagrams(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		all := newSessions(t)
		s := serve(t, cfg, all.protocol())
		client := s.client()
		client.send("block", "a")
		session := all.next()
		s.awaitReceived(2)
		var stopped *datagram.Timer
		require.NoError(t, session.Do(func() error {
			assert.True(t, stopped.Stop(), "it is due, and has not run")
			return session.Send([]byte("do"))
		}))
		stopped = session.AfterFunc(0, saying(session, "stopped"))
		moved := session.AfterFunc(time.Hour, saying(session, "timer"))
		client.send("b")
		s.awaitReceived(3)
		all.gate.Open()
		client.expect("1", "2", "do", "3")
		moved.Reset(time.Millisecond)
		client.expect("timer")
		assert.False(t, moved.Stop())
	})
}

func TestShutdownFinishesWorkThenNotifiesThenCloses(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		all := newSessions(t)
		s := serve(t, cfg, all.protocol())
		idle, busy := s.client(), s.client()
		idle.send("a")
		idle.expect("1")
		session := all.next()
		session.AfterFunc(time.Hour, saying(session, "never"))
		busy.send("slow")
		all.next()

		stopped := s.beginShutdown()
		expectWaiting(t, stopped)
		require.NoError(t, session.Do(saying(session, "still open")))
		all.gate.Open()
		require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
		idle.expect("still open", "bye")
		busy.expect("slow", "bye")
		require.Len(t, all.closed, 2)
		assert.NoError(t, errors.Join(all.cause(), all.cause()))
		assert.Zero(t, s.reactor.Stats().Buffered)
	})
}

func TestShutdownDoesNotWaitForTimersThatKeepFiring(t *testing.T) {
	all := newSessions(t)
	s := serve(t, reactor.Config{}, all.protocol())
	s.client().send("a")
	session := all.next()
	var tick func() error
	tick = func() error {
		session.AfterFunc(0, tick)
		return nil
	}
	require.NoError(t, tick())
	require.NoError(t, testkit.Receive(t, testkit.Async(func() error { return s.Shutdown(t.Context()) }), "Shutdown"))
	assert.NoError(t, all.cause())
}

func TestShutdownDoesNotWaitForCallsOfDoThatKeepComingFromOutside(t *testing.T) {
	all := newSessions(t)
	s := serve(t, reactor.Config{}, all.protocol())
	s.client().send("a")
	session := all.next()
	running, next := make(chan struct{}), make(chan struct{})
	untilNext := func() error {
		running <- struct{}{}
		<-next
		return nil
	}
	require.NoError(t, session.Do(untilNext))
	<-running
	go func() { // Each call is queued before the one ahead of it returns.
		defer close(next)
		for t.Context().Err() == nil && session.Do(untilNext) == nil {
			next <- struct{}{}
			<-running
		}
	}()
	require.NoError(t, testkit.Receive(t, testkit.Async(func() error { return s.Shutdown(t.Context()) }), "Shutdown"))
	assert.NoError(t, all.cause())
}

func TestShutdownWaitsForTheCallsOfDoThatItsWorkMakes(t *testing.T) {
	all := newSessions(t)
	s := serve(t, reactor.Config{}, all.protocol())
	c := s.client()
	c.send("a")
	c.expect("1")
	session := all.next()
	steps := make(chan struct{})
	var step func() error
	step = func() error {
		if _, more := <-steps; more {
			return session.Do(step)
		}
		return session.Send([]byte("last"))
	}
	require.NoError(t, session.Do(step))
	stopped := s.beginShutdown()
	for range 3 {
		expectWaiting(t, stopped)
		steps <- struct{}{}
	}
	close(steps)
	require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	c.expect("last", "bye")
}

func TestOnCloseFollowsAnAbort(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		all := newSessions(t)
		s := serve(t, cfg, all.protocol())
		client := s.client()
		client.send("slow", "a")
		client.expect("1")
		require.NoError(t, s.reactor.Close())
		all.gate.Open()
		assert.ErrorIs(t, all.cause(), endpoint.ErrAborted)
	})
}

func TestAnExecutorThatRefusesCannotKeepASessionFromClosing(t *testing.T) {
	var full atomic.Bool
	all := newSessions(t)
	s := start(t, reactor.Config{})
	s.of(s.reactor.ListenPacketWith("udp", "127.0.0.1:0", all.protocol(), reactor.PacketConfig{Executor: executor(func(job func()) error {
		if full.Load() {
			return errAsked
		}
		go job()
		return nil
	})}))
	client := s.client()
	client.send("a")
	s.awaitReceived(1)
	s.awaitIdle()
	full.Store(true)
	require.NoError(t, within(testkit.Patience, s.Shutdown))
	client.expect("1", "bye")
	assert.NoError(t, all.cause())
}

func TestEverySessionClosesOnceHoweverStopsAndTrafficRace(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		for round := range 20 {
			all := newSessions(t)
			all.gate.Open()
			s := serve(t, cfg, all.protocol())
			var racing sync.WaitGroup
			for range 4 {
				s.client().send("a", "slow", "close", "error in Go", "b", "error", "slow", "c")
				racing.Go(func() {
					if session, err := s.reactor.DialPacket(t.Context(), "udp", fmt.Sprint(s.addr()), all.protocol()); err == nil {
						session.AfterFunc(0, saying(session, "close"))
					}
				})
			}
			racing.Go(func() { assert.NoError(t, within(testkit.Patience, s.reactor.Shutdown)) })
			if round%2 == 0 {
				assert.NoError(t, s.reactor.Close())
			}
			racing.Wait()
			assert.Len(t, all.closed, len(all.opened))
			assert.Zero(t, s.reactor.Stats().Buffered)
		}
	})
}
