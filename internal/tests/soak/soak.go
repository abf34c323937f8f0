//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	roundTime = time.Minute
	// statesTime is about what a round needs besides its mixed traffic.
	statesTime = 20 * time.Second
	// settleTime is how long the server has to give back what it used.
	settleTime = 10 * time.Second

	memoryMargin = 64 // MiB over the baseline
	memoryDrift  = 32 // MiB from the first round's end to a later one's
	spinLimit    = 5  // percent of a core
)

// soak is one run. Only its counters are for more than one goroutine.
type soak struct {
	options
	report
	server   *process
	trust    *tls.Config
	baseline usage
	streams  uint64 // of random numbers

	dialed                   atomic.Uint64
	replies, checked, failed atomic.Int64
}

type usage struct {
	descriptors, goroutines int
	resident                float64
}

// local is the plan on loopback.
func (s *soak) local(ctx context.Context) error {
	return s.withServer(ctx, s.options, func() {
		rounds, began := max(s.time/roundTime, 1), time.Now()
		var first float64
		for round := time.Duration(1); round <= rounds; round++ {
			mixed := max(time.Until(began.Add(s.time/rounds*round))-statesTime, 2*time.Second)
			for _, state := range []func(){
				func() { s.mixWithStops(ctx, mixed) },
				s.idle, s.pastTheLimit, s.floods, s.multiplexed, s.neverRead, s.stalledPipes, s.outOfDescriptors, s.hoard, s.burst, s.settle,
			} {
				if ctx.Err() != nil || s.server.err != nil {
					return
				}
				state()
			}
			resident := s.server.resident()
			first = cmp.Or(first, resident)
			if round > 1 {
				s.atMost("resident memory at rest, over the first round's", resident-first, memoryDrift, "MiB")
			}
			slog.Info("round finished", "round", int(round), "of", int(rounds), "at", time.Since(began).Round(time.Second),
				"residentMiB", int(resident), "replies", s.replies.Load(), "failures", s.failed.Load())
			// After the hoarders the next collection may be gigabytes away, and the next round would
			// measure the garbage of the soak's own handlers.
			s.server.collect()
		}
	})
}

// withServer starts a server, runs plan against it, and ends it with SIGTERM.
func (s *soak) withServer(ctx context.Context, o options, plan func()) (err error) {
	if s.server, err = startServer(o); err != nil {
		return err
	}
	defer s.server.discard()
	certificate, err := x509.ParseCertificate(s.server.Certificate)
	if err != nil {
		return err
	}
	s.trust = trusting(certificate)
	s.baseline = s.usage()
	s.note("resident memory at the start", s.baseline.resident, "MiB")

	plan()
	if ctx.Err() == nil && s.server.err == nil {
		s.terminate()
	}
	s.none("connections with a wrong, lost or misdelivered byte", int(s.failed.Load()))
	s.note("connections made", float64(s.dialed.Load()), "")
	return cmp.Or(ctx.Err(), s.server.err)
}

func (s *soak) usage() usage {
	return usage{s.server.descriptors(), s.server.status().Goroutines, s.server.resident()}
}

// check counts a client's failure, and reports whether there was none.
func (s *soak) check(err error) bool {
	if err != nil && s.failed.Add(1) <= 20 {
		slog.Error("a client failed", "err", err)
	}
	return err == nil
}

// visit runs f on a connection of its own.
func (s *soak) visit(d door, f func(*client) error) {
	if c, err := s.dial(d); s.check(err) {
		defer c.Close()
		s.check(f(c))
	}
}

// crowd is connections that act together.
type crowd []*client

// gather dials n connections over the doors in turn.
func (s *soak) gather(n int, doors []door, options ...socketOption) (all crowd) {
	for i := range n {
		c, err := s.dial(doors[i%len(doors)], options...)
		if !s.check(err) {
			break
		}
		all = append(all, c)
	}
	return all
}

// start runs f for all at once, and returns what waits for that.
func (all crowd) start(f func(*client) error) (wait func()) {
	var running sync.WaitGroup
	for _, c := range all {
		running.Go(func() { c.soak.check(f(c)) })
	}
	return running.Wait
}

func (all crowd) each(f func(*client) error) { all.start(f)() }

func (all crowd) reset() {
	for _, c := range all {
		c.reset()
	}
}

// mixWithStops suspends the server every few seconds of mixed traffic.
func (s *soak) mixWithStops(ctx context.Context, d time.Duration) {
	var traffic sync.WaitGroup
	defer traffic.Wait()
	traffic.Go(func() { s.mix(ctx, d) })
	const period, stop = 2 * time.Second, 300 * time.Millisecond
	for n := d / period; n > 0 && ctx.Err() == nil; n-- {
		s.note("CPU under mixed traffic", s.server.load(period-2*stop), "%")
		s.server.signal(syscall.SIGSTOP)
		time.Sleep(stop)
		s.server.signal(syscall.SIGCONT)
		time.Sleep(stop)
	}
}

// settle checks that a server with no clients has given everything back.
func (s *soak) settle() {
	var now usage
	s.server.until(settleTime, func() bool {
		now = s.usage()
		return now.descriptors <= s.baseline.descriptors && now.goroutines <= s.baseline.goroutines &&
			now.resident <= s.baseline.resident+memoryMargin && s.server.status().Open == 0
	})
	status := s.server.status()
	s.none("connections open at rest", status.Open)
	s.none("bytes pending at rest", int(max(status.Pending, -status.Pending)))
	s.none("bytes counted against MaxBuffered at rest", int(status.Buffered))
	s.none("descriptors at rest, over the baseline", now.descriptors-s.baseline.descriptors)
	s.none("goroutines at rest, over the baseline", now.goroutines-s.baseline.goroutines)
	s.atMost("resident memory at rest, over the baseline", now.resident-s.baseline.resident, memoryMargin, "MiB")
}

// terminate sends SIGTERM while requests are unread and replies are pending. All must be answered.
func (s *soak) terminate() {
	all := s.gather(24, s.server.Doors)
	defer all.reset()
	var asked sync.WaitGroup
	asked.Add(len(all))
	signalled := make(chan struct{})
	wait := all.start(func(c *client) error {
		defer c.Close()
		err := c.ping()
		first, second := c.next(opFetch, 6<<20), c.next(opEcho, 100)
		if err == nil {
			err = c.send(first, second)
		}
		asked.Done()
		<-signalled
		if err == nil {
			err = c.receive(first, second)
		}
		if err != nil {
			return err
		}
		return c.expectEOF()
	})
	asked.Wait()
	s.server.untilStill()
	began := time.Now()
	s.server.signal(syscall.SIGTERM)
	time.Sleep(100 * time.Millisecond) // The drain begins with nobody reading.
	close(signalled)
	wait()
	_ = s.server.wait() // The exit code says it.
	s.within("from SIGTERM to exit", time.Since(began), 5*time.Second)
	s.none("the server's exit code, which covers its own checks", int(uint8(s.server.cmd.ProcessState.ExitCode())))
	left, err := os.ReadDir(s.server.dir)
	s.server.observed(err)
	s.none("socket files left behind", len(left))
}
