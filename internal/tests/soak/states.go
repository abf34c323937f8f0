//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// noSpin measures the CPU that the server uses with nothing to do. A spin lasts, so
// the collector's work after the last state does not count if a later look is clean.
func (s *soak) noSpin(state string) {
	const window = 400 * time.Millisecond
	load := s.server.load(window)
	for tries := 2; load > spinLimit && tries > 0; tries-- {
		load = s.server.load(window)
	}
	s.atMost("CPU "+state, load, spinLimit, "%")
}

// idle holds connections that have drained a full socket, and ones inside a frame.
func (s *soak) idle() {
	all, halfway := s.gather(150, s.server.Doors), s.gather(30, s.server.Doors)
	defer all.reset()
	defer halfway.reset()
	all[:min(len(all), 3)].each(func(c *client) error { return c.exchange(c.next(opFetch, 8<<20)) })
	all.each((*client).ping)
	halfway.each(func(c *client) error { return c.write([]byte{0, 0, 0}) })
	s.noSpin("with idle connections")
	all.each((*client).ping)
}

// neverRead has 1,000 clients send until they stall. A few then read after all, and must get everything.
func (s *soak) neverRead() {
	const clients, relenting = 1000, 30
	all := s.gather(clients, s.server.Narrow, bufferSizes(32<<10)...)
	defer all.reset()
	all.each((*client).ping)

	var over atomic.Bool
	relent := make(chan struct{})
	late, deaf := all[:min(len(all), relenting)], all[min(len(all), relenting):]
	waitLate := late.start(func(c *client) error { return floodAndCheck(c, over.Load, relent) })
	waitDeaf := deaf.start(func(c *client) error { return c.floodUnheard(over.Load) })
	s.server.untilStill()
	s.noSpin("with 1,000 clients that never read")
	s.atMost("resident memory with 1,000 clients that never read", s.server.resident(), 256, "MiB")
	s.note("output pending for them", mib(s.server.status().Pending), "MiB")
	for _, d := range s.server.Doors {
		began := time.Now()
		s.visit(d, (*client).ping)
		s.within("a fresh client beside them", time.Since(began), 100*time.Millisecond)
	}
	over.Store(true)
	close(relent)
	deaf.reset()
	waitDeaf()
	waitLate()
}

// stalledPipes fills pipes both ways. A few clients then read after all, and must get everything.
// The rest reset, and nothing may be left of their pipes.
func (s *soak) stalledPipes() {
	const clients, relenting = 90, 9
	all := s.gather(clients, s.server.Piped, bufferSizes(32<<10)...)
	all.each((*client).ping)

	var over atomic.Bool
	relent := make(chan struct{})
	late, deaf := all[:min(len(all), relenting)], all[min(len(all), relenting):]
	waitLate := late.start(func(c *client) error { return floodAndCheck(c, over.Load, relent) })
	waitDeaf := deaf.start(func(c *client) error { return c.floodUnheard(over.Load) })
	s.server.untilStill()
	s.noSpin("with pipes that are full both ways")
	s.atMost("memory held for each of those pipes and its backend", mib(s.server.status().Buffered)/clients, 2, "MiB")
	over.Store(true)
	close(relent)
	deaf.reset()
	waitDeaf()
	waitLate()
	late.reset()
	s.server.until(settleTime, func() bool { return s.server.status().Open == 0 })
	s.none("connections left of those pipes 10 s after their resets", s.server.status().Open)
}

// hoard has clients send most of a large frame each, half as much again as MaxBuffered together.
// The server must serve a modest client meanwhile, close those that keep others waiting, and
// then serve a large frame whole.
func (s *soak) hoard() {
	before, filler := s.server.status(), make([]byte, largestBody*15/16)
	all, modest := s.gather(int(before.MaxBuffered*3/2)/len(filler), s.server.Doors), s.gather(3, s.server.Doors)
	defer all.reset()
	defer modest.reset()
	var sending sync.WaitGroup
	for _, c := range all {
		sending.Go(func() { _ = errors.Join(c.write(c.next(opEcho, 0).appendFrame(nil, largestBody)), c.write(filler)) }) // It may be cut off.
	}
	var sent atomic.Bool
	go func() { sending.Wait(); sent.Store(true) }()
	s.server.until(stuckAfter, func() bool {
		modest.each((*client).ping)
		s.atMost("resident memory beside hoarders, as a part of MaxBuffered", 100*s.server.resident()/mib(before.MaxBuffered), 125, "%")
		return sent.Load()
	})
	modest.each(func(c *client) error { return c.exchange(c.next(opEcho, largestBody/2)) })
	closed := s.server.status().Closed[endpoint.ReasonMemory] - before.Closed[endpoint.ReasonMemory]
	s.atMost("hoarders that were left open", 100*(1-float64(closed)/float64(len(all))), 67, "%")
}

// floodAndCheck floods until stop, and checks the replies from when begin is closed.
func floodAndCheck(c *client, stop func() bool, begin <-chan struct{}) (err error) {
	batches, sent := make(chan []head, 1024), make(chan error, 1)
	go func() {
		defer close(batches)
		sent <- c.flood(stop, func(batch []head) { batches <- batch })
	}()
	<-begin
	for batch := range batches {
		if err == nil {
			err = c.receive(batch...)
		}
	}
	return errors.Join(err, <-sent)
}

// floods times a quiet connection's round trips beside four that send flat out.
func (s *soak) floods() {
	all := s.gather(4, s.server.Doors)
	defer all.reset()
	var over atomic.Bool
	now := make(chan struct{})
	close(now)
	wait := all.start(func(c *client) error { return floodAndCheck(c, over.Load, now) })
	defer wait()
	defer over.Store(true)

	// In this process it would wait behind the flooding clients for Go's scheduler.
	cmd, err := selfCommand("", append(s.args(roleQuiet), "-addr", s.server.Doors[0].Addr))
	if !s.check(err) {
		return
	}
	cmd.Stderr = os.Stderr
	var p99 time.Duration
	out, err := cmd.Output()
	if s.check(err) && s.check(json.Unmarshal(out, &p99)) {
		s.within("p99 of a quiet connection beside four floods", p99, 20*time.Millisecond)
	}
}

// timeRoundTrips is the quiet connection's process. It prints their 99th percentile.
func timeRoundTrips(addr string) error {
	if to, err := netip.ParseAddrPort(addr); err != nil || !to.Addr().IsLoopback() {
		return fmt.Errorf("-addr is %q: want a loopback address", addr)
	}
	c, err := new(soak).dial(door{Network: "tcp", Addr: addr})
	if err != nil {
		return err
	}
	defer c.Close()
	var trips []time.Duration
	for end := time.Now().Add(1500 * time.Millisecond); len(trips) == 0 || time.Now().Before(end); time.Sleep(time.Millisecond) {
		began := time.Now()
		if err := c.ping(); err != nil {
			return err
		}
		trips = append(trips, time.Since(began))
	}
	slices.Sort(trips)
	return json.NewEncoder(os.Stdout).Encode(trips[len(trips)*99/100])
}

// pastTheLimit declares frames that are just allowed and never come, and sends ones that are not allowed.
func (s *soak) pastTheLimit() {
	before := s.server.resident()
	promising, excessive := s.gather(90, s.server.Doors), s.gather(9, s.server.Doors)
	defer promising.reset()
	defer excessive.reset()
	promising.each(func(c *client) error {
		return c.write(c.next(opEcho, largestBody).appendFrame(nil, largestBody))
	})
	excessive.each((*client).ping)

	began, filler := time.Now(), bytes.Repeat([]byte{'x'}, 16<<20)
	var senders sync.WaitGroup
	excessive.each(func(c *client) error {
		if err := c.write(c.next(opEcho, 0).appendFrame(nil, largestBody+1)); err != nil {
			return err
		}
		senders.Go(func() { _, _ = c.Write(filler) }) // The server may stop taking it.
		return c.expectEOF()
	})
	s.within("refusing a frame past the limit", time.Since(began), 500*time.Millisecond)
	senders.Wait()
	s.atMost("memory for 2.8 GiB declared and 144 MiB refused", s.server.resident()-before, 32, "MiB")
}

// outOfDescriptors lowers the running server's limit, so that accept fails.
func (s *soak) outOfDescriptors() {
	s.server.until(settleTime, func() bool { return s.server.status().Open == 0 })
	served := s.gather(6, s.server.Doors)
	defer served.reset()
	served.each((*client).ping)

	lines := s.server.log.lines.Load()
	restore := sync.OnceFunc(s.server.limitDescriptors(s.baseline.descriptors + len(served) + 4))
	defer restore()
	waiting := s.gather(90, s.server.Doors)
	defer waiting.reset()
	wait := waiting.start((*client).ping)
	s.noSpin("out of descriptors")
	served.each((*client).ping)
	if open := s.server.status().Open; open >= len(served)+len(waiting) {
		s.server.observed(fmt.Errorf("the lowered limit let in all %d connections", open))
	}
	s.atMost("log lines out of descriptors", float64(s.server.log.lines.Load()-lines), 15, "")

	began := time.Now()
	restore()
	wait()
	s.within("serving the backlog once the limit is raised", time.Since(began), time.Second)
}

// burst echoes the largest messages, and then small ones on the same connections.
func (s *soak) burst() {
	all := s.gather(6, s.server.Doors)
	defer all.reset()
	all.each(func(c *client) error { return c.exchange(c.next(opEcho, largestBody)) })
	s.note("resident memory just after a burst", s.server.resident(), "MiB")
	var excess float64
	took := s.server.until(settleTime, func() bool {
		all.each((*client).ping)
		excess = s.server.resident() - s.baseline.resident
		return excess <= memoryMargin
	})
	s.atMost("resident memory within 10 s of it, over the baseline", excess, memoryMargin, "MiB")
	s.note("time for that", took.Seconds(), "s")
}
