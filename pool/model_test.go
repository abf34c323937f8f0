package pool_test

import (
	"context"
	"flag"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wharf/wharf/pool"
)

type phase int

const (
	queued phase = iota
	running
	aside // inside Blocking
	ended
)

// puppet is a job that does whatever the test tells it, until the test closes moves.
type puppet struct {
	m     *model
	moves chan func()
	phase phase
	runs  int
}

func (j *puppet) Run() {
	j.m.update(func() {
		j.runs++
		j.phase = running
		j.m.overMax = j.m.overMax || len(j.m.in(running)) > j.m.max
	})
	defer j.m.update(func() { j.phase = ended })
	for move := range j.moves {
		move()
	}
}

func (j *puppet) standAside() {
	j.m.update(func() { j.phase = aside })
	j.m.pool.Blocking(func() { <-j.moves })
	j.m.update(func() { j.phase = running })
}

// model is what a pool should hold, judged only by what its jobs see.
type model struct {
	pool    *pool.Pool
	batches chan []pool.Job // to the leader
	stopped bool
	closed  bool
	dropped int
	panics  int

	mu      sync.Mutex
	jobs    []*puppet // those accepted
	max     int
	overMax bool
}

func (m *model) update(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *model) in(phase phase) []*puppet {
	return slices.DeleteFunc(slices.Clone(m.jobs), func(j *puppet) bool { return j.phase != phase })
}

// offer makes n jobs, and forgets them again if the pool refuses them.
func (m *model) offer(n int, give func([]pool.Job) error) error {
	jobs := make([]pool.Job, n)
	for i := range jobs {
		j := &puppet{m: m, moves: make(chan func())}
		jobs[i] = j
		m.update(func() { m.jobs = append(m.jobs, j) })
	}
	err := give(jobs)
	if err != nil {
		m.update(func() { m.jobs = m.jobs[:len(m.jobs)-n] })
	}
	return err
}

// some picks up to three jobs, so that their moves race with each other.
func (m *model) some(t *rapid.T, phase phase) []*puppet {
	jobs := rapid.Permutation(m.in(phase)).Draw(t, "order")
	return jobs[:min(len(jobs), rapid.IntRange(1, 3).Draw(t, "jobs"))]
}

func (m *model) checkRefusal(t *rapid.T, err error) {
	if m.stopped {
		require.ErrorIs(t, err, pool.ErrClosed)
	} else {
		require.NoError(t, err)
	}
}

func (m *model) actions(queueLimit int) map[string]func(*rapid.T) {
	tell := func(phase phase, move func(*puppet)) func(*rapid.T) {
		return func(t *rapid.T) {
			for _, j := range m.some(t, phase) {
				move(j)
			}
		}
	}
	return map[string]func(*rapid.T){
		"": m.check,
		"submit": func(t *rapid.T) {
			held := len(m.in(queued)) + len(m.in(running))
			err := m.offer(1, func(jobs []pool.Job) error { return m.pool.Submit(jobs[0].Run) })
			if err == nil || m.stopped || held < m.max+queueLimit {
				m.checkRefusal(t, err)
			} else {
				require.ErrorIs(t, err, pool.ErrFull)
			}
		},
		"dispatch": func(t *rapid.T) {
			for _, shard := range rapid.SliceOfN(rapid.IntRange(0, 9), 1, 3).Draw(t, "shards") {
				m.checkRefusal(t, m.offer(rapid.IntRange(0, 3).Draw(t, "batch"), func(jobs []pool.Job) error {
					return m.pool.Dispatch(shard, jobs)
				}))
			}
		},
		"lead": func(t *rapid.T) {
			n := rapid.IntRange(0, 3).Draw(t, "batch")
			_ = m.offer(n, func(jobs []pool.Job) error { m.batches <- jobs; return nil })
			if m.closed {
				m.dropped += n
			}
		},
		"resize": func(t *rapid.T) {
			limit := rapid.IntRange(1, 6).Draw(t, "max")
			m.update(func() { // holds back the jobs that it starts
				m.checkRefusal(t, m.pool.Resize(rapid.IntRange(0, limit).Draw(t, "min"), limit))
				if !m.stopped {
					m.max = limit
				}
			})
		},
		"finish":      tell(running, func(j *puppet) { close(j.moves) }),
		"panic":       tell(running, func(j *puppet) { m.panics++; j.moves <- explode }),
		"goexit":      tell(running, func(j *puppet) { m.panics++; j.moves <- runtime.Goexit }),
		"stand aside": tell(running, func(j *puppet) { j.moves <- j.standAside }),
		"come back":   tell(aside, func(j *puppet) { j.moves <- nil }),
		"time passes": func(*rapid.T) { time.Sleep(time.Second) },
		"stop":        m.maybeStop,
	}
}

// maybeStop seldom stops, so that most runs are long.
func (m *model) maybeStop(t *rapid.T) {
	switch rapid.IntRange(0, 15).Draw(t, "how") {
	case 7:
		want := len(m.in(queued)) - m.dropped
		require.Equal(t, want, m.pool.Close())
		m.dropped += want
		m.stopped, m.closed = true, true
	case 8, 9:
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		require.ErrorIs(t, m.pool.Shutdown(ctx), context.Canceled, "the leader is still there")
		m.stopped = true
	}
}

func (m *model) check(t *rapid.T) {
	synctest.Wait()
	st, waiting, busy := m.pool.Stats(), len(m.in(queued))-m.dropped, len(m.in(running))
	require.False(t, m.overMax, "a job started while Max were running")
	require.False(t, waiting > 0 && busy < m.max, "a job waits though a worker could run it")
	require.Equal(t,
		[]int{waiting, busy, len(m.in(aside)), m.dropped, m.panics},
		[]int{st.Queued, st.Running, st.Waiting, int(st.Dropped), int(st.Panics)})
	require.LessOrEqual(t, st.Idle, max(m.max-busy, 0))
	if !m.stopped {
		require.GreaterOrEqual(t, st.Workers-st.Leaders, st.Min)
	}
}

// end lets every job finish, one at a time, and waits for the pool.
func (m *model) end() error {
	close(m.batches)
	for synctest.Wait(); ; synctest.Wait() {
		if jobs := m.in(running); len(jobs) > 0 {
			close(jobs[0].moves)
		} else if jobs := m.in(aside); len(jobs) > 0 {
			close(jobs[0].moves)
		} else {
			return m.pool.Shutdown(context.Background())
		}
	}
}

func checkAgainstModel(t *rapid.T) {
	limit, queueLimit := rapid.IntRange(1, 5).Draw(t, "Max"), rapid.IntRange(1, 3).Draw(t, "QueueLimit")
	p, err := pool.New(pool.Config{
		Min:         rapid.SampledFrom([]int{pool.None, 1, limit}).Draw(t, "Min"),
		Max:         limit,
		MinSpare:    rapid.IntRange(0, 2).Draw(t, "MinSpare"),
		MaxSpare:    rapid.SampledFrom([]int{0, 2}).Draw(t, "MaxSpare"),
		Shards:      rapid.IntRange(1, 8).Draw(t, "Shards"),
		Measure:     rapid.Bool().Draw(t, "Measure"),
		IdleTimeout: time.Second,
		StallTime:   time.Second,
		QueueLimit:  queueLimit,
		Overload:    pool.Reject,
		Logger:      slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	m := &model{pool: p, max: limit, batches: make(chan []pool.Job)}
	require.NoError(t, p.Lead(1, func() ([]pool.Job, bool) {
		jobs, more := <-m.batches
		return jobs, more
	}))
	func() {
		defer func() { err = m.end() }() // also when rapid abandons the run
		t.Repeat(m.actions(queueLimit))
	}()
	require.NoError(t, err)
	require.Len(t, m.in(queued), m.dropped, "every other job ran")
	for _, j := range m.in(ended) {
		require.Equal(t, 1, j.runs)
	}
}

func TestPoolFollowsItsModel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkAgainstModel) })
}
