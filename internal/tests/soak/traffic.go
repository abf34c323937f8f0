//go:build linux

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A visit is the life of one connection in the mixed traffic.
type visit func(c *client, random *rand.Rand) error

// mix runs every kind of visit over every door for d, each again and again with pauses.
func (s *soak) mix(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	var visitors sync.WaitGroup
	for _, door := range slices.Concat(s.server.Doors, s.server.Piped) {
		for _, visit := range []visit{converse, converse, pipeline, halfClose, readLast, resetMidway, trickle, sendUrgent, pingOnce} {
			s.streams++
			random := rand.New(rand.NewPCG(s.seed, s.streams))
			visitors.Go(func() {
				for ; ctx.Err() == nil; nap(random, 200*time.Millisecond) {
					s.visit(door, func(c *client) error { return visit(c, random) })
				}
			})
		}
	}
	visitors.Wait()
}

// nap sleeps for up to d.
func nap(random *rand.Rand, d time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(d)))) }

// someSize favours no order of magnitude up to 1<<bits.
func someSize(random *rand.Rand, bits int) int { return random.IntN(1 << random.IntN(bits+1)) }

func pingOnce(c *client, _ *rand.Rand) error { return c.ping() }

func converse(c *client, random *rand.Rand) (err error) {
	ops := []op{opEcho, opEcho, opSleep, opGo, opTimer, opFetch, opStream}
	for n := random.IntN(60); n > 0 && err == nil; n-- {
		err = c.exchange(c.next(ops[random.IntN(len(ops))], someSize(random, 18)))
		nap(random, 10*time.Millisecond)
	}
	return err
}

// someRequests returns requests whose replies come in order.
func someRequests(c *client, random *rand.Rand, most, bits int) []head {
	ops := []op{opEcho, opEcho, opEcho, opSleep, opFetch, opStream}
	requests := make([]head, 1+random.IntN(most))
	for i := range requests {
		requests[i] = c.next(ops[random.IntN(len(ops))], someSize(random, bits))
	}
	return requests
}

func pipeline(c *client, random *rand.Rand) error {
	return c.exchange(someRequests(c, random, 100, 16)...)
}

func halfClose(c *client, random *rand.Rand) error {
	requests := append(someRequests(c, random, 8, 10), c.next(opFetch, someSize(random, 23)))
	if err := errors.Join(c.send(requests...), c.closeWrite()); err != nil {
		return err
	}
	nap(random, 50*time.Millisecond)
	if err := c.receive(requests...); err != nil {
		return err
	}
	return c.expectEOF()
}

// readLast has the server close with output pending and input unread.
func readLast(c *client, random *rand.Rand) error {
	last := c.next(opLast, someSize(random, 23))
	if err := c.send(last, c.next(opEcho, someSize(random, 15))); err != nil {
		return err
	}
	nap(random, 50*time.Millisecond)
	if err := c.receive(last); err != nil {
		return err
	}
	return c.expectEOF()
}

// resetMidway leaves inside a request, with replies on their way.
func resetMidway(c *client, random *rand.Rand) error {
	defer c.reset()
	var requests []byte
	for _, h := range append(someRequests(c, random, 4, 12), c.next(opFetch, someSize(random, 23)), c.next(opStream, 1000)) {
		requests = h.appendRequest(requests)
	}
	err := c.write(requests[:len(requests)-random.IntN(1100)%len(requests)])
	nap(random, 2*time.Millisecond)
	return err
}

func trickle(c *client, random *rand.Rand) error {
	requests := someRequests(c, random, 2, 5)
	for _, h := range requests {
		for _, b := range h.appendRequest(nil) {
			if err := c.write([]byte{b}); err != nil {
				return err
			}
			nap(random, 8*time.Millisecond)
		}
	}
	return c.receive(requests...)
}

// sendUrgent puts a byte of urgent data inside a request. It is no part of the
// stream, but a read stops short at it.
func sendUrgent(c *client, random *rand.Rand) error {
	tcp, ok := c.socket.(*net.TCPConn)
	if err := c.ping(); err != nil || !ok {
		return err
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return err
	}
	// The server sleeps over the first request, so that the rest is all there when it reads.
	first, second := c.next(opSleep, 8), c.next(opEcho, someSize(random, 12))
	request := second.appendRequest(nil)
	cut := random.IntN(len(request))
	if err := errors.Join(c.send(first), c.write(request[:cut])); err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.Send(int(fd), []byte{'!'}, unix.MSG_OOB|unix.MSG_NOSIGNAL) })
	if err := errors.Join(closed, err, c.write(request[cut:])); err != nil {
		return err
	}
	return c.receive(first, second)
}
