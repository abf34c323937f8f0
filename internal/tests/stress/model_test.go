package stress

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) {
	// The command line, parsed later, overrides these. A race seldom survives shrinking.
	for name, value := range map[string]string{"seed": "1", "checks": "60", "shrinktime": "1s", "nofailfile": "true"} {
		if _, given := os.LookupEnv("RAPID_" + strings.ToUpper(name)); !given {
			_ = flag.Set("rapid."+name, value)
		}
	}
	testkit.Main(m)
}

func TestModelOfAConnection(t *testing.T) { testkit.Each(t, checkModel) }

func checkModel(t *testing.T, k testkit.Case) {
	rapid.Check(t, func(rt *rapid.T) {
		// The cases share a seed, and this gives each its own scenarios.
		for range slices.Index(testkit.Cases(), k) {
			rapid.Uint64().Draw(rt, "skip")
		}
		(&play{scenario: drawScenario(rt), Case: k}).run(trial{t, rt})
	})
}

// trial lets testkit fail, and clean up after, one of rapid's checks. Errors are fatal,
// because rapid keeps no other message of a failure that it cannot repeat.
type trial struct {
	testing.TB
	check *rapid.T
}

func (t trial) Cleanup(f func())                  { t.check.Cleanup(f) }
func (t trial) Errorf(format string, args ...any) { t.check.Fatalf(format, args...) }
func (t trial) Fatalf(format string, args ...any) { t.check.Fatalf(format, args...) }
func (t trial) FailNow()                          { t.check.FailNow() }

// play is one run of a scenario.
type play struct {
	scenario
	testkit.Case
	fatal syscall.Errno // what system calls may fail with, once arm has been called
	arm   func()

	room          endpoint.Group
	opens, closes atomic.Int64 // as the middleware saw them

	began     time.Time
	stopBegan time.Duration
}

func (p *play) now() time.Duration { return time.Since(p.began) + 1 }

var patterns = testkit.Pattern(1, largest+8<<10)

func (p *play) run(t testing.TB) (sessions []*session) {
	p.began = time.Now()
	p.room.Limit = math.MaxInt
	var middleware []endpoint.Middleware
	if p.middleware {
		middleware = append(middleware, p.passOn)
	}
	next := make(chan *session, 1)
	cfg := reactor.Config{SelectSets: p.sets, Pool: pool.Config{Max: p.workers}, MaxBuffered: p.maxBuffered, Logger: slog.New(slog.DiscardHandler)}
	rig := p.Start(t, cfg, endpoint.Protocol{
		Codec: codec.LengthPrefix(4, 4+largest), OutputLimit: p.outputLimit, GoLimit: p.goLimit, Middleware: middleware,
		Open: func(c *endpoint.Conn) (endpoint.Handler, error) { return (<-next).onOpen(c) },
	})
	for i, l := range p.lives {
		s := &session{
			life: l, play: p, pattern: patterns[i<<10:], acted: newRecords(len(l.actions)), handled: newRecords(len(l.messages)),
			opened: make(chan struct{}), closed: make(chan struct{}), drained: make(chan struct{}),
		}
		next <- s
		s.peer = rig.Peer()
		testkit.Receive(t, s.opened, "Open")
		if s.patience > 0 { // Not in Open, where a timeout could reset a peer that is still dialing.
			s.conn.SetFrameTimeout(s.patience)
			s.conn.SetWriteTimeout(s.patience)
		}
		s.goroutines.Go(s.speak)
		s.goroutines.Go(s.listen)
		for _, actions := range l.actors {
			s.goroutines.Go(func() { _ = s.perform(actions) })
		}
		sessions = append(sessions, s)
	}
	if p.arm != nil {
		p.arm()
	}

	checkMemory := watchMemory(t, rig.Reactor, p.watched, p.memorySlack())
	stopped := testkit.Async(func() error { return p.interrupt(rig) })
	for _, s := range sessions {
		ended := testkit.Async(func() bool {
			<-s.closed
			s.goroutines.Wait()
			return true
		})
		select {
		case <-ended:
		case <-time.After(testkit.Patience - time.Second): // before the peer's deadline moves things on
			t.Fatalf("it hangs, with %+v\n%s", rig.Reactor.Conns(), s.story())
		}
	}
	if err := <-stopped; err != nil {
		// Only Close, or an impatient connection's timeout, may give up on output, and the cause says so too.
		require.ErrorIs(t, err, endpoint.ErrUndelivered)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
		require.True(t, slices.ContainsFunc(sessions, func(s *session) bool {
			return (s.patience > 0 || strings.Contains(err.Error(), "Close")) && errors.Is(s.cause, endpoint.ErrUndelivered)
		}), "no connection lost output, but: %v", err)
	}
	require.NoError(t, rig.Shutdown())
	checkMemory()

	for _, s := range sessions {
		s.judge()
		if len(s.violations) > 0 {
			t.Fatalf("%s", s.story())
		}
	}
	stats, closed := rig.Reactor.Stats(), uint64(0)
	for _, n := range stats.Closed {
		closed += n
	}
	require.Zero(t, p.room.Len(), "members")
	if p.middleware {
		require.EqualValues(t, [2]int{len(sessions), len(sessions)}, [2]int{int(p.opens.Load()), int(p.closes.Load())}, "opens and closes in the middleware")
	}
	require.EqualValues(t, len(sessions), closed, "closed connections")
	return sessions
}

func (p *play) interrupt(rig *testkit.Rig) error {
	if p.stop == "" {
		return nil
	}
	wait(p.stopDelay)
	p.stopBegan = p.now()
	if p.stop == "Close" {
		return rig.Reactor.Close()
	}
	return rig.Shutdown()
}

func (p *play) passOn(_ *endpoint.Conn, e endpoint.Event) error {
	switch e.Kind {
	case endpoint.EventOpen:
		p.opens.Add(1)
	case endpoint.EventClose:
		p.closes.Add(1)
	}
	return e.Next()
}

// memorySlack is what a connection may hold besides its pending output: its input, in buffers
// that have doubled, and a large write that has almost left.
func (p *play) memorySlack() (slack int64) {
	for _, l := range p.lives {
		input := 0
		for _, m := range l.messages {
			input += m.size
		}
		slack = max(slack, int64(4*input+4*l.sizeCap))
	}
	return slack
}

// watchMemory returns a check for when r has stopped: that nothing is left, and, if sample
// is set, that no connection was seen to hold much more than its pending output and the slack.
func watchMemory(t testing.TB, r *reactor.Reactor, sample bool, slack int64) (check func()) {
	const buffers = 768 << 10 // for reading, for encrypting, and for a batch
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	excessive := testkit.Async(func() (found []endpoint.ConnInfo) {
		for ; sample && ctx.Err() == nil && found == nil; time.Sleep(500 * time.Microsecond) {
			for _, c := range r.Conns() {
				if c.Buffered > 4*c.Pending+slack+buffers {
					found = append(found, c)
				}
			}
		}
		return found
	})
	return func() {
		stop()
		require.Empty(t, <-excessive, "memory must stay near the bytes pending")
		stats := r.Stats()
		require.Zero(t, stats.Open, "open connections")
		require.Zero(t, stats.Pending, "pending bytes")
		require.Zero(t, stats.Buffered, "bytes of memory")
	}
}
