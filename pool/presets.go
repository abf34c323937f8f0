package pool

import (
	"cmp"
	"math"
	"runtime"
	"time"
)

// Jetty is modelled on Jetty's QueuedThreadPool: 8 to 200 workers behind a
// queue, of which one retires for each idle minute.
func Jetty() Config {
	return Config{Min: 8, Max: 200, IdleTimeout: time.Minute, ShrinkStep: 1}
}

// Tomcat is modelled on Tomcat's spare-thread pool: up to 200 workers, started
// 5 at a time ahead of need, with at most 50 idle. It has no queue, so
// submitters wait when it is full.
func Tomcat() Config {
	return Config{Min: 5, Max: 200, MinSpare: 5, MaxSpare: 50, IdleTimeout: -1, QueueLimit: None}
}

// Fixed has exactly n workers behind a queue. New refuses an n below 1.
func Fixed(n int) Config {
	return Config{Min: n, Max: cmp.Or(n, -1)} // 0 would ask for the default
}

// Cached starts a worker for every job that finds none idle, without limit, and
// retires all that were idle for a minute.
func Cached() Config {
	return Config{Min: None, Max: math.MaxInt, IdleTimeout: time.Minute, ShrinkStep: math.MaxInt, QueueLimit: None}
}

// Single runs jobs one at a time, strictly in the order they were accepted.
func Single() Config {
	return Config{Min: 1, Max: 1, Shards: 1}
}

// Size returns the Max that keeps every core busy when each job computes for
// service and is blocked for wait: GOMAXPROCS × (1 + wait/service), rounded up
// and at most math.MaxInt32. A service time under a nanosecond counts as one.
func Size(wait, service time.Duration) int {
	perCore := 1 + float64(max(wait, 0))/float64(max(service, 1))
	return int(min(math.Ceil(float64(runtime.GOMAXPROCS(0))*perCore), math.MaxInt32))
}
