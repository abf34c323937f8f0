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
	minKeepRetired     = 100 * time.Millisecond // ants wakes this often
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
	// Min workers are started at once and kept. 0: 8, or Max if that is less. None: no worker.
	Min int
	// Max is how many jobs may run at once. 0: 16384, or Min if that is more.
	Max int
	// MinSpare workers are started in one step, ahead of need and within Max,
	// whenever fewer than MinSpare are idle. 0: workers start on demand.
	MinSpare int
	// MaxSpare idle workers are kept; any more retire at once, down to Min. 0: no limit.
	MaxSpare int
	// IdleTimeout is the period of shrinking: only a worker that was idle for a
	// whole period retires. 0: 10 s. Negative: never.
	IdleTimeout time.Duration
	// ShrinkStep is how many workers may retire in one period. 0: half the excess.
	ShrinkStep int

	// QueueLimit bounds Submit and SubmitContext: the pool is full while it holds
	// Max+QueueLimit of their jobs, running or queued. 0: 4096. None: no queue.
	QueueLimit int
	// Overload says what they do then.
	Overload Overload
	// Shards is the number of queues that Dispatch and Lead choose from. Jobs leave
	// each in order. Submitted and scheduled jobs use the first. 0: GOMAXPROCS.
	Shards int

	// StallTime is how long a job may wait for a saturated pool before that is
	// reported, in the log and in Stats. 0: 5 s. Negative: no monitor.
	StallTime time.Duration
	// Measure fills in Stats.QueueWait and Stats.RunTime, for three clock reads a job.
	Measure bool
	// Logger receives panics and stalls. nil: slog.Default().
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
