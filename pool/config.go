package pool

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"time"
)

// None asks for zero in Config.Min and Config.QueueLimit, where 0 means the default.
const None = math.MinInt32

const (
	defaultMin         = 8
	defaultMax         = 16384
	defaultQueueLimit  = 4096
	defaultIdleTimeout = 10 * time.Second
	defaultStallTime   = 5 * time.Second
	minKeepRetired     = 100 * time.Millisecond // because ants wakes at this interval to expire goroutines
	maxShards          = 1 << 16
)

// Overload says what Submit does when the pool is full.
type Overload int

const (
	// Wait holds the submitter back until there is room.
	Wait Overload = iota
	// Reject returns ErrFull at once.
	Reject
)

// Config describes a Pool. The zero value is ready for production.
type Config struct {
	// Min workers are started at once and kept. 0 means 8, or Max if that is less. None means no
	// worker.
	Min int
	// Max is how many jobs may run at once. 0 means 16384, or Min or MinSpare if that is more.
	// In reactor.Config.Pool it means no limit.
	Max int
	// MinSpare starts workers ahead of need. Whenever fewer than MinSpare are idle, that many more
	// are started, within Max. 0 means that workers start on demand.
	MinSpare int
	// MaxSpare is how many idle workers are kept. Any more retire at once, down to Min. 0 means no
	// limit.
	MaxSpare int
	// IdleTimeout is how often the pool shrinks. Only a worker that was idle for a whole such
	// period retires. 0 means 10 s, and a negative value means never.
	IdleTimeout time.Duration
	// ShrinkStep is how many workers may retire in one period. 0 means half of those that could.
	ShrinkStep int

	// QueueLimit bounds Submit and SubmitContext. The pool is full while it holds Max+QueueLimit of
	// their jobs, running or queued. 0 means 4096, and None means no queue.
	QueueLimit int
	// Overload says what Submit and SubmitContext do when the pool is full.
	Overload Overload
	// Shards is the number of queues that Dispatch and Lead choose from. Jobs leave each queue in
	// order. Submitted and scheduled jobs use the first. 0 means GOMAXPROCS.
	Shards int

	// StallTime is how long a job may wait for a saturated pool before that is reported, in the log
	// and in Stats. 0 means 5 s, and a negative value turns the reports off.
	StallTime time.Duration
	// Measure fills in Stats.QueueWait and Stats.RunTime. It costs three clock reads for each job.
	Measure bool
	// Logger receives panics and stalls. nil means slog.Default().
	Logger *slog.Logger
}

// resolve checks c and replaces each default and None by the number it stands for.
func (c Config) resolve() (Config, error) {
	c.Max = cmp.Or(c.Max, max(defaultMax, c.Min, c.MinSpare))
	c.Min = countOr(c.Min, min(defaultMin, max(c.Max, 0)))
	c.MaxSpare = cmp.Or(c.MaxSpare, math.MaxInt)
	c.QueueLimit = countOr(c.QueueLimit, defaultQueueLimit)
	c.Shards = cmp.Or(c.Shards, runtime.GOMAXPROCS(0))
	c.IdleTimeout = cmp.Or(c.IdleTimeout, defaultIdleTimeout)
	c.StallTime = cmp.Or(c.StallTime, defaultStallTime)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, c.check()
}

// keepRetired is how long ants keeps the goroutine of a retired worker for the next one.
func (c Config) keepRetired() time.Duration {
	if c.IdleTimeout < 0 {
		return defaultIdleTimeout
	}
	return max(c.IdleTimeout, minKeepRetired)
}

func countOr(n, fallback int) int {
	if n == None {
		return 0
	}
	return cmp.Or(n, fallback)
}

func (c Config) check() error {
	for _, field := range []struct {
		name         string
		value, least int
	}{
		{"Max", c.Max, 1},
		{"Min", c.Min, 0},
		{"MinSpare", c.MinSpare, 0},
		{"MaxSpare", c.MaxSpare, 0},
		{"ShrinkStep", c.ShrinkStep, 0},
		{"QueueLimit", c.QueueLimit, 0},
		{"Shards", c.Shards, 0},
	} {
		if field.value < field.least {
			return fmt.Errorf("pool: Config.%s is %d, must be at least %d", field.name, field.value, field.least)
		}
	}
	switch {
	case c.Min > c.Max:
		return fmt.Errorf("pool: Config.Min (%d) exceeds Config.Max (%d)", c.Min, c.Max)
	case c.MinSpare > c.MaxSpare:
		return fmt.Errorf("pool: Config.MinSpare (%d) exceeds Config.MaxSpare (%d)", c.MinSpare, c.MaxSpare)
	case c.Shards > maxShards:
		return fmt.Errorf("pool: Config.Shards is %d, must be at most %d", c.Shards, maxShards)
	case c.Overload != Wait && c.Overload != Reject:
		return fmt.Errorf("pool: Config.Overload is %d, must be Wait or Reject", c.Overload)
	}
	return nil
}
