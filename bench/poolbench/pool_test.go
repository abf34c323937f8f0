package poolbench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/panjf2000/ants/v2"

	"github.com/wharf/wharf/pool"
)

// channelSlots matches the default Config.QueueLimit.
const channelSlots = 4096

type submitFunc = func(job func()) error

// contenders each start an executor of at most limit workers, which ends with the benchmark.
var contenders = []struct {
	name  string
	start func(b *testing.B, limit int) submitFunc
}{
	{"wharf", func(b *testing.B, limit int) submitFunc {
		return startPool(b, pool.Config{Max: limit}).Submit
	}},
	{"ants", func(b *testing.B, limit int) submitFunc {
		p, err := ants.NewPool(limit)
		must(b, err)
		b.Cleanup(func() { must(b, p.ReleaseTimeout(time.Minute)) })
		return p.Submit
	}},
	{"channel", func(b *testing.B, limit int) submitFunc {
		jobs := make(chan func(), channelSlots)
		var workers sync.WaitGroup
		for range limit {
			workers.Go(func() {
				for job := range jobs {
					job()
				}
			})
		}
		b.Cleanup(func() { close(jobs); workers.Wait() })
		return func(job func()) error { jobs <- job; return nil }
	}},
	{"go", func(*testing.B, int) submitFunc { // no limit
		return func(job func()) error { go job(); return nil }
	}},
}

func must(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

func startPool(b *testing.B, cfg pool.Config) *pool.Pool {
	p, err := pool.New(cfg)
	must(b, err)
	b.Cleanup(func() { must(b, p.Shutdown(context.Background())) })
	return p
}

// countdown is a job that signals done on the last of its runs.
type countdown struct {
	left atomic.Int64
	done chan struct{}
}

func newCountdown() *countdown { return &countdown{done: make(chan struct{}, 1)} }

func (c *countdown) Run() {
	if c.left.Add(-1) == 0 {
		c.done <- struct{}{}
	}
}

// BenchmarkSubmit times short jobs from submission until the last has run.
func BenchmarkSubmit(b *testing.B) {
	for _, limit := range []int{8, 200, 16384} {
		for _, submitters := range []int{1, 16} {
			for _, c := range contenders {
				b.Run(fmt.Sprintf("max=%d/submitters=%d/%s", limit, submitters, c.name), func(b *testing.B) {
					flood(b, c.start(b, limit), submitters)
				})
			}
		}
	}
}

func flood(b *testing.B, submit submitFunc, submitters int) {
	count := newCountdown()
	count.left.Store(int64(b.N))
	job := count.Run
	var group sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for i := range submitters {
		group.Go(func() {
			for range (b.N + i) / submitters {
				if err := submit(job); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	if group.Wait(); !b.Failed() {
		<-count.done
	}
}

// BenchmarkDispatch times an event loop's round: queue a batch, then wait until it has run.
func BenchmarkDispatch(b *testing.B) {
	for _, size := range []int{1, 16, 256} {
		b.Run(fmt.Sprintf("batch=%d", size), func(b *testing.B) {
			p, count := startPool(b, pool.Config{}), newCountdown()
			jobs := slices.Repeat([]pool.Job{count}, size)
			b.ReportAllocs()
			for b.Loop() {
				runBatch(b, p, count, jobs)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*size), "ns/job")
		})
	}
}

// BenchmarkBlockedBatch times how long a new pool takes to start 3000 jobs that all block.
func BenchmarkBlockedBatch(b *testing.B) {
	for range b.N {
		b.StopTimer()
		p, count, release := startPool(b, pool.Config{}), newCountdown(), make(chan struct{})
		jobs := slices.Repeat([]pool.Job{blocker{count, release}}, 3000)
		b.StartTimer()
		runBatch(b, p, count, jobs)
		b.StopTimer()
		close(release)
		must(b, p.Shutdown(context.Background()))
	}
}

type blocker struct {
	started *countdown
	release chan struct{}
}

func (j blocker) Run() {
	j.started.Run()
	<-j.release
}

func runBatch(b *testing.B, p *pool.Pool, count *countdown, jobs []pool.Job) {
	count.left.Store(int64(len(jobs)))
	must(b, p.Dispatch(0, jobs))
	<-count.done
}
