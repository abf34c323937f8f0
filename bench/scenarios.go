package main

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/wharf/wharf/bench/load"
	"github.com/wharf/wharf/bench/servers/work"
)

// scenario is one load, put on several servers in turn.
type scenario struct {
	name     string
	title    string   // what the work is, in a few plain words
	about    string   // its sizes and counts
	servers  []server // wharf first
	drive    driver
	judged   []string // the metrics that get ratios, headline first; by default rate and CPU
	unit     string   // what rate, CPU and allocations are counted in; by default "request"
	tool     string   // the program that drive needs
	network  string   // by default "tcp"
	tls      bool
	proxied  bool   // the backend echoes; otherwise it never reads
	backend  server // if it has a name, what {to} stands for; it shares the load's core
	unpinned bool
	procs    int
	cores    int // the server's, if it is pinned; by default 1
}

var byCPU = []string{cpu, rate}

func scenarios() []scenario {
	return slices.Concat(appScenarios(), httpScenarios(), callScenarios(), loadScenarios(), echoScenarios(), coreScenarios(),
		memoryScenarios(), transportScenarios())
}

func echo(size int) load.Shape { return load.Echo(load.Text(size)) }

// line is an echo of 64 bytes and a line's end, which asks for the work named by op.
func line(op byte) load.Shape { return load.Echo(fmt.Appendf(nil, "%c%s\n", op, load.Text(63))) }

// slow has its figures kept apart from the other connections'.
func slow(s load.Shape) load.Shape {
	s.Slow = true
	return s
}

// numbered is one client's lines in flight. No two are equal, so a reply that goes astray is noticed.
func numbered(client, depth int) load.Shape {
	requests := make([]load.Shape, depth)
	for i := range requests {
		requests[i] = load.Echo(fmt.Appendf(nil, "r%04d %03d %s\n", client, i, load.Text(58)))
	}
	return load.Batch(requests)
}

// order tells a server that makes its own load how much to make.
func order(units int, words ...any) load.Shape {
	return load.Shape{Request: fmt.Appendln(nil, words...), Reply: []byte("done\n"), Units: float64(units)}
}

func lines(servers ...server) []server { return with(servers, "-lines") }

// variants is wharf's server, and the peers that are in the same program.
func variants(own server, names ...string) []server {
	servers := list(own)
	for _, name := range names {
		other := server{role: peer, blocks: true, pkg: own.pkg}
		servers = append(servers, other.as(name, "-addr", "{addr}", "-variant", name))
	}
	return servers
}

// appScenarios put the larger examples, and package client, beside the programs that people use for the same work.
func appScenarios() []scenario {
	callers := with(variants(ours("bench/servers/redisclient"), "go-redis", "rueidis"), "-to", "{to}")
	return []scenario{
		{name: "nats/64x1", title: "NATS broker", about: "64 publishers with a subscriber each, in bursts of 50 × 100 B",
			servers: list(ours("examples/broker"), natsServer), drive: natsPairs(64, 50, 100), judged: byCPU, unit: "delivery"},
		{name: "redisproxy/P16", title: "Redis proxy, 16 in flight", about: "redis-benchmark -t set,get -P 16",
			servers: list(ours("examples/redisproxy").as("wharf", "-backend", "{to}"), twemproxy), backend: redis,
			drive: redisBenchmark(load.RESP(load.Text(64)), 16), tool: "redis-benchmark", judged: byCPU, unit: "command"},
		{name: "client/256x64B", title: "Redis client, 256 callers", about: "each GETs 64 B from redis-server, and checks it",
			servers: callers, backend: redis, drive: ordered(order(256*20, 256, 20, 64)), judged: byCPU, unit: "call"},
		{name: "client/1x64B", title: "Redis client, one caller", about: "it GETs 64 B from redis-server, and checks it",
			servers: callers, backend: redis, drive: ordered(order(500, 1, 500, 64)), judged: byCPU, unit: "call"},
	}
}

func httpScenarios() []scenario {
	h2load := func(name, title string, servers []server, l httpLoad) scenario {
		return scenario{name: name, title: title, about: l.String(), servers: servers, drive: l.drive, tool: "h2load", judged: byCPU}
	}
	hello := wrk(load.HTTP("/plaintext", greeting))
	routes := ours("bench/servers/http")
	std := list(routes.as("wharf", "-variant", "wharf-std"), netHTTP)
	rpc := variants(ours("bench/servers/grpc").as("wharf", "-variant", "wharf"), "grpc-go", "net/http")
	call := grpcMessage(64)
	sockets := list(ours("examples/wsecho"), gws)
	return []scenario{
		{name: "http/wrk", title: "HTTP with a native handler", about: "wrk, 128 connections",
			servers: list(wharfHTTP, fasthttp, floor.as("floor", "http")), drive: hello, tool: "wrk", judged: byCPU},
		{name: "http/wrk-std", title: "HTTP with an http.Handler", about: "wrk, 128 connections, http.ServeMux",
			servers: list(wharfHTTP.as("wharf", "-std"), netHTTP), drive: hello, tool: "wrk", judged: byCPU},
		h2load("http/200kB", "HTTP responses of 200 kB", list(routes.as("wharf", "-variant", "wharf"), fasthttp),
			httpLoad{http1: true, conns: 64, streams: 1, path: "/bytes/200000", reply: 200_000}),
		h2load("http2/32-std", "HTTP/2 with an http.Handler, 32 in flight", std,
			httpLoad{conns: 32, streams: 32, path: "/plaintext", reply: len(greeting)}),
		h2load("http2/upload", "HTTP/2 uploads of 1 MB", std,
			httpLoad{conns: 8, streams: 4, path: "/upload", send: load.Text(1_000_000), reply: len(greeting)}),
		h2load("grpc/32", "unary gRPC through connect-go, 32 in flight", rpc,
			httpLoad{grpc: true, conns: 32, streams: 32, path: "/bench.Echo/Echo", send: call, reply: len(call)}),
		{name: "websocket/echo", title: "WebSocket echo", about: "256 connections × 512 B",
			servers: sockets, drive: pingPong(256, load.WebSocket(load.Text(512)))},
		{name: "deflate/echo-100kB", title: "compressed WebSocket echo of 100 kB", about: "64 connections × 100 kB of JSON",
			servers: sockets, drive: compressedEcho(64, 100_000)},
	}
}

// In callScenarios a message is written by someone other than the handler that read the request.
func callScenarios() []scenario {
	service := func(name string) []server { return with(list(wharf, netGo), "-service", name, "-to", "{to}") }
	inAnyOrder := func(depth int) driver {
		return pingPongEach(64, func(client int) load.Shape { return numbered(client, depth).InAnyOrder() })
	}
	ends := variants(ours("bench/servers/peers").recent(), "net", "net/rpc", "grpc-go")
	news := load.Echo([]byte("Breaking: 32 bytes of good news\n"))
	return []scenario{
		{name: "rpc/32", title: "pipelined RPC, 32 in flight", about: "64 connections × 32 lines of 69 B, each answered from c.Go",
			servers: service(work.RPC), drive: inAnyOrder(32), judged: byCPU, unit: "line"},
		{name: "mux/200", title: "multiplexing proxy, 200 in flight", about: "128 connections × 200 lines of 69 B, over one backend connection",
			servers: service(work.Mux), proxied: true, judged: byCPU, unit: "line",
			drive: pingPongEach(128, func(client int) load.Shape { return numbered(client, 200) })},
		{name: "do/16", title: "replies through c.Do, 16 in flight", about: "64 connections × 16 lines of 69 B, posted by 4 goroutines",
			servers: service(work.Do), drive: inAnyOrder(16), judged: byCPU, unit: "line"},
		{name: "broadcast/1000", title: "broadcast to 1,000 members", about: "bursts of 100 × 32 B, one call a message",
			servers: lines(wharf, netGo), drive: fanout(1000, line(work.Join), news, 100), unit: "delivery"},
		{name: "peers/64x64B", title: "calls both ways, 64 in flight", about: "each end calls the other with 64 B; CPU is of both ends",
			servers: ends, drive: orderCalls(64, 64, 0), judged: byCPU, unit: "call"},
		{name: "peers/bulk", title: "a call beside a 1 GiB transfer", about: "one caller at each end, while one end sends pieces of 64 KiB",
			servers: ends, drive: orderCalls(1, 64, 1<<30), judged: []string{p99, p50}, unit: "call", unpinned: true},
	}
}

// loadScenarios go from a server that is nearly idle to one that cannot keep up.
func loadScenarios() []scenario {
	late := line(work.Spin)
	late.Refusal = line(work.Refused).Reply
	capacity := float64(time.Second / work.SpinTime)
	return []scenario{
		// gnet can cost twice as much here when it has a loop for every P, so it runs with one.
		{name: "light/procs-2", title: "light load, GOMAXPROCS=2", about: "5,000 evenly spaced requests/s of 16 B, over 5,000 connections",
			servers: list(wharfEcho, netGo, gnet.as("gnet-one-loop", "-variant", "one-loop"), floor),
			drive:   paced(5000, echo(16), 5000, load.Evenly), procs: 2, judged: []string{cpu}},
		{name: "go/random", title: "replies from c.Go, random arrivals", about: "8,000 requests/s over 256 connections, 500 hashes each",
			servers: lines(wharf, netGo), drive: paced(256, line(work.Go), 8000, load.Randomly), judged: []string{p50, p99}},
		{name: "go/busy", title: "replies from c.Go, every P computing", about: "8 connections, beside 32 whose handlers compute for 200 µs",
			servers: lines(wharf, netGo), drive: mixed(8, line(work.Go), 32, slow(line(work.Spin))), judged: []string{p50, p99}},
		{name: "blocking/mix", title: "quick requests beside blocking ones",
			about:   "8 of 64 connections sleep 5 ms a request; rate and latency are the other 56's",
			servers: lines(wharf, wharfLeader, netGo, netPool, gnetAnts), drive: mixed(56, line('a'), 8, slow(line(work.Sleep))),
			judged: []string{rate, p99, slowRate}},
		{name: "compute", title: "handlers that compute", about: "64 connections, 500 hashes a request",
			servers: lines(wharf, netGo, gnetAnts), drive: pingPong(64, line(work.Compute))},
		{name: "overload", title: "a second at twice the capacity, late work refused",
			about:   "random arrivals over 500 connections, 200 µs of work each; a reply is in time within 50 ms",
			servers: with(lines(wharf, netGo), "-variant", "refuse"), drive: overload(500, late, 2*capacity), judged: []string{inTime}},
	}
}

func echoScenarios() []scenario {
	flooded := list(wharfEcho, netGo, nbio) // The floor ignores short writes, so it sits out a flood.
	return []scenario{
		{name: "echo/256", title: "echo, 256 connections", about: "512 B each",
			servers: list(wharfEcho, netGo, gnet, floor), drive: pingPong(256, echo(512))},
		{name: "echo/1", title: "one connection's round trip", about: "512 B",
			servers: list(wharfEcho, wharfEcho.as("wharf-busy-poll", "-busy-poll", "100us"), netGo, nbio, floor),
			drive:   pingPong(1, echo(512)), judged: []string{p50}},
		{name: "echo/1-unpinned", title: "one connection's round trip, unpinned", about: "512 B",
			servers: list(wharfEcho, netGo, floor), drive: pingPong(1, echo(512)), judged: []string{p50}, unpinned: true},
		{name: "churn", title: "short-lived connections", about: "connect, one exchange, reset",
			servers: list(wharfEcho, netGo, gnet, netpoll, floor), drive: churn(echo(16)), judged: byCPU, unit: "connection"},
		{name: "pipeline/160", title: "pipelined lines, 160 in flight", about: "64 connections × 160 lines of 64 B",
			servers: lines(wharf, netGo, nbio, floor), drive: pingPong(64, line('a').Pipelined(160))},
		{name: "flood", title: "echo of a flood", about: "100 connections writing as fast as they can",
			servers: flooded, drive: flood(100), judged: []string{rate, peak}, unit: "MiB"},
		{name: "flood/tcpkali", title: "echo of tcpkali's flood", about: "tcpkali, 100 connections",
			servers: flooded, drive: tcpkali(100), tool: "tcpkali", judged: []string{rate, peak}, unit: "MiB"},
		{name: "pool", title: "the worker pool alone", about: "16 goroutines submit empty jobs to 200 workers",
			servers: variants(ours("bench/servers/pool"), "channel", "ants"), drive: ordered(order(16*10000, 16, 10000)),
			judged: []string{rate}, unit: "job", unpinned: true},
	}
}

const coresPrefix = "cores/"

// coreScenarios is one echo at each GOMAXPROCS that this machine has room for. The server gets that
// many cores, and the load as many others. Where there are not enough, they share all.
func coreScenarios() (set []scenario) {
	const connsPerProc = 128
	for procs := 1; procs <= runtime.NumCPU(); procs *= 2 {
		set = append(set, scenario{
			name: fmt.Sprint(coresPrefix, procs), title: fmt.Sprint("echo, GOMAXPROCS=", procs),
			about:   fmt.Sprintf("%d connections × 512 B, driven by %d threads", connsPerProc*procs, procs),
			servers: list(wharfEcho, netGo, gnet), drive: pingPongOnThreads(procs, connsPerProc, echo(512)),
			procs: procs, cores: procs, unpinned: 2*procs > runtime.NumCPU(),
		})
	}
	return set
}

var (
	secure   = with(list(wharfEcho, netGo.as("crypto/tls")), certificate...)
	proxies  = with(list(ours("examples/proxy"), netGo.as("io.Copy")), "-to", "{to}")
	portable = list(ours("bench/servers/portable"), netGo)
)

func memoryScenarios() []scenario {
	each := []string{perConn}
	return []scenario{
		{name: "idle/10000", title: "10,000 idle connections", about: "after 512 B each",
			servers: list(wharfEcho, netGo, gnet), drive: idle(10000, echo(512)), judged: each},
		{name: "tls/idle", title: "2,000 idle TLS connections", about: "after 512 B each",
			servers: secure, tls: true, drive: idle(2000, echo(512)), judged: each},
		{name: "portable/idle", title: "10,000 idle connections without epoll", about: "after 512 B each",
			servers: portable, drive: idle(10000, echo(512)), judged: each},
		{name: "proxy/stalled", title: "TCP proxy, stalled backend", about: "one connection floods a backend that never reads",
			servers: proxies, drive: stalled, judged: []string{growth}},
	}
}

func fileContent() []byte { return load.Text(1 << 20) }

func transportScenarios() []scenario {
	download := line(work.File)
	download.Reply = fileContent()
	const count, size = 16, 1200
	burst := load.Shape{Request: binary.BigEndian.AppendUint16([]byte{count}, size), Reply: load.Text(count * size), Units: count}
	return []scenario{
		{name: "udp/burst", title: "UDP replies in bursts", about: "16 clients; each request is answered with 16 datagrams of 1,200 B",
			servers: variants(ours("bench/servers/burst"), "net"), network: "udp", drive: pingPong(16, burst), judged: byCPU, unit: "datagram"},
		{name: "proxy/bulk", title: "TCP proxy, in bulk", about: "8 connections × 1 MiB",
			servers: proxies, proxied: true, drive: pingPong(8, echo(1<<20).InMiB()), unit: "MiB"},
		{name: "sendfile", title: "sending files", about: "16 connections fetch a 1 MiB file",
			servers: with(lines(wharf, netGo, nbio), "-file", "{dir}/file"), drive: pingPong(16, download), judged: byCPU, unit: "MiB"},
		{name: "tls/handshake", title: "TLS handshakes", about: "full TLS 1.3 handshakes with ECDSA P-256, one at a time",
			servers: secure, tls: true, drive: churn(echo(16)), unit: "connection"},
		{name: "unix", title: "echo over Unix sockets", about: "256 connections × 512 B",
			servers: with(list(wharf, netGo, nbio), "-network", "unix"), network: "unix", drive: pingPong(256, echo(512))},
		{name: "portable/256", title: "echo without epoll", about: "256 connections × 512 B",
			servers: portable, drive: pingPong(256, echo(512))},
	}
}
