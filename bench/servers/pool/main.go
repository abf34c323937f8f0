// Command pool runs short jobs on package pool, or with -variant on ants or on workers behind a channel.
// For each line "SUBMITTERS JOBS" that the suite sends, so many goroutines submit so many jobs each.
// The answer is "done", when the last job has run.
package main

import (
	"fmt"
	"net"
	"sync/atomic"

	"github.com/panjf2000/ants/v2"
	"golang.org/x/sync/errgroup"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/pool"
)

const (
	workers      = 200
	channelSlots = 4096 // as many as pool.Config.QueueLimit gives by default
)

type submitter = func(job func()) error

func start(variant string) (submitter, error) {
	switch variant {
	case "ants":
		p, err := ants.NewPool(workers)
		return func(job func()) error { return p.Submit(job) }, err
	case "channel":
		jobs := make(chan func(), channelSlots)
		for range workers {
			go func() {
				for job := range jobs {
					job()
				}
			}()
		}
		return func(job func()) error {
			jobs <- job
			return nil
		}, nil
	}
	p, err := pool.New(pool.Config{Max: workers})
	return p.Submit, err
}

func main() {
	work.Main(func(o work.Options) error {
		submit, err := start(o.Variant)
		if err != nil {
			return err
		}
		return work.Obey(o.Addr, func(suite net.Conn) error { return obey(suite, submit) })
	})
}

func obey(suite net.Conn, submit submitter) error {
	for {
		var submitters, jobs int
		if _, err := fmt.Fscanln(suite, &submitters, &jobs); err != nil {
			return nil // The suite has gone, or was only checking that we listen.
		}
		var left atomic.Int64
		left.Store(int64(submitters * jobs))
		job := func() {
			if left.Add(-1) == 0 {
				fmt.Fprintln(suite, "done")
			}
		}
		var running errgroup.Group
		for range submitters {
			running.Go(func() (err error) {
				for n := 0; n < jobs && err == nil; n++ {
					err = submit(job)
				}
				return err
			})
		}
		if err := running.Wait(); err != nil {
			return err
		}
	}
}
