package main

import (
	"fmt"
	"net"
	"time"
)

// peerScenarios measure two ends that call each other. One process has both, and the load only tells it when.
func peerScenarios() []scenario {
	other := theirs("peers").blocking()
	servers := list(ours(other.pkg))
	servers[0].noBaseline = true
	for _, variant := range []string{"net", "net/rpc", "grpc-go"} {
		servers = append(servers, other.as(variant, "-variant", variant))
	}
	calls := func(callers, size int, target string) scenario {
		return scenario{name: fmt.Sprintf("peers/%dx%dB", callers, size), title: fmt.Sprintf("calls both ways, %d in flight, %d B", callers, size),
			about:   fmt.Sprintf("%d goroutines at each end call the other with %d B, and check the echo; CPU is of both ends", callers, size),
			servers: servers, judged: []string{cpu, rate}, unit: "call", target: target, drive: orderCalls(callers, size, 0)}
	}
	main := calls(64, 64, "1.2× net, 2× net/rpc, 4× grpc-go")
	return []scenario{main, main.onAllCores(), calls(1, 64, ""), calls(16, 1000, ""), calls(256, 16<<10, ""),
		{name: "peers/bulk", title: "a call beside a bulk transfer", about: "one caller at each end, while one end sends 1 GiB in pieces of 64 KiB",
			servers: servers, judged: []string{p99, p50}, unit: "call", target: "a p99 under 10 ms", unpinned: true, drive: orderCalls(1, 64, 1<<30)}}
}

// orderCalls has the calls last as long as a transfer of bulk bytes, or else for the trial's time.
func orderCalls(callers, size, bulk int) driver {
	return func(t *trial) error {
		conn, err := net.Dial("tcp", t.target.Addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		order := func(d time.Duration, bulk int) (calls float64, err error) {
			var perSecond, median, tail float64
			_ = conn.SetDeadline(time.Now().Add(d + time.Minute))
			fmt.Fprintln(conn, callers, size, bulk, int64(d))
			_, err = fmt.Fscanln(conn, &calls, &perSecond, &median, &tail)
			t.sample[rate] = perSecond
			t.sample[p50], t.sample[p99] = median, tail
			return calls, err
		}
		if _, err = order(t.warmUp(), 0); err != nil {
			return err
		}
		return t.metered(func() (float64, error) { return order(t.duration, bulk) })
	}
}
