package pool_test

import (
	"bytes"
	"context"
	"log/slog"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wharf/wharf/pool"
)

func TestMain(m *testing.M) {
	runtime.Gosched()
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) // the default pool of ants
}

type job func()

func (j job) Run() { j() }

func batch(n int, f func()) []pool.Job {
	jobs := make([]pool.Job, n)
	for i := range jobs {
		jobs[i] = job(f)
	}
	return jobs
}

// logBuffer collects what a pool logs.
type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

// fixture is a pool under test, with jobs that block until they are released.
type fixture struct {
	*pool.Pool
	t       *testing.T
	log     logBuffer
	held    chan struct{}
	release func()
}

func start(t *testing.T, cfg pool.Config) *fixture {
	t.Helper()
	f := &fixture{t: t, held: make(chan struct{})}
	f.release = sync.OnceFunc(func() { close(f.held) })
	cfg.Logger = slog.New(slog.NewTextHandler(&f.log, nil))
	var err error
	f.Pool, err = pool.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		f.Close()
		f.release()
		f.shutdown()
	})
	return f
}

// bubble runs test on a fake clock. It fails if a goroutine is left, or on deadlock.
func bubble(t *testing.T, cfg pool.Config, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, start(t, cfg)) })
}

func (f *fixture) block() { <-f.held }

func (f *fixture) submit(job func()) {
	f.t.Helper()
	require.NoError(f.t, f.Submit(job))
}

func (f *fixture) dispatch(shard int, jobs ...pool.Job) {
	f.t.Helper()
	require.NoError(f.t, f.Dispatch(shard, jobs))
}

// occupy submits n blocking jobs, and lets the pool come to rest.
func (f *fixture) occupy(n int) {
	f.t.Helper()
	for range n {
		f.submit(f.block)
	}
	synctest.Wait()
}

// rest returns the figures once nothing moves.
func (f *fixture) rest() pool.Stats {
	synctest.Wait()
	return f.Stats()
}

func (f *fixture) shutdown() {
	f.t.Helper()
	require.NoError(f.t, f.Shutdown(context.Background()))
}
