package stress

import (
	"flag"
	"log/slog"
	"os"
	"slices"
	"strings"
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

	began     time.Time
	stopBegan time.Duration
}

func (p *play) now() time.Duration { return time.Since(p.began) + 1 }

var patterns = testkit.Pattern(1, largest+8<<10)

func (p *play) run(t testing.TB) (sessions []*session) {
	p.began = time.Now()
	next := make(chan *session, 1)
	rig := p.Start(t, reactor.Config{SelectSets: p.sets, Pool: pool.Config{Max: p.workers}, Logger: slog.New(slog.DiscardHandler)}, endpoint.Protocol{
		Codec: codec.LengthPrefix(4, 4+largest), OutputLimit: p.outputLimit, GoLimit: p.goLimit,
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
	require.NoError(t, <-stopped)
	require.NoError(t, rig.Shutdown())

	for _, s := range sessions {
		if s.judge(); len(s.violations) > 0 {
			t.Fatalf("%s", s.story())
		}
	}
	stats, closed := rig.Reactor.Stats(), uint64(0)
	for _, n := range stats.Closed {
		closed += n
	}
	require.Zero(t, stats.Open, "open connections")
	require.Zero(t, stats.Pending, "pending bytes")
	require.EqualValues(t, len(sessions), closed, "closed connections")
	return sessions
}

func (p *play) interrupt(rig *testkit.Rig) error {
	if p.stop == "" {
		return nil
	}
	wait(p.stopDelay)
	if p.stopBegan = p.now(); p.stop == "Close" {
		return rig.Reactor.Close()
	}
	return rig.Shutdown()
}
