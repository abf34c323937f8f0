package main

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/wharf/wharf/bench/load"
)

// coreScenarios is one echo at each GOMAXPROCS that this machine has room for. The server gets that
// many cores, and the load as many others. Where there are not enough, they share all.
func coreScenarios() (set []scenario) {
	const connsPerProc = 128
	for procs := 1; procs <= runtime.NumCPU(); procs *= 2 {
		set = append(set, scenario{
			name: fmt.Sprint(coresPrefix, procs), title: fmt.Sprint("echo with a load thread for each P, GOMAXPROCS=", procs),
			about:   fmt.Sprintf("%d connections × 512 B, driven by %d threads", connsPerProc*procs, procs),
			servers: list(wharfEcho, netGo, gnet), drive: pingPongOnThreads(procs, connsPerProc, echo(512)),
			procs: procs, cores: procs, unpinned: 2*procs > runtime.NumCPU(),
		})
	}
	return set
}

const coresPrefix = "cores/"

// pingPongOnThreads is pingPong with several threads, each with n connections. It records no latency.
func pingPongOnThreads(threads, n int, s load.Shape) driver {
	return func(t *trial) error {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads + 1))
		var all []*load.Clients
		for range threads {
			clients, err := load.New(t.target)
			if err != nil {
				return err
			}
			defer clients.Close()
			if err := clients.Open(n, s); err != nil {
				return err
			}
			all = append(all, clients)
		}
		return t.warmed(0, s, func(d time.Duration) (*load.Result, error) { return pingPongTogether(all, d) })
	}
}

func pingPongTogether(all []*load.Clients, d time.Duration) (*load.Result, error) {
	results := make([]*load.Result, len(all))
	failures := make([]error, len(all))
	var running sync.WaitGroup
	began := time.Now()
	for i, clients := range all {
		running.Go(func() { results[i], failures[i] = clients.PingPong(d) })
	}
	running.Wait()
	sum := &load.Result{Main: load.Tally{Elapsed: time.Since(began)}}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	for _, r := range results {
		sum.Main.Units += r.Main.Units
	}
	return sum, nil
}
