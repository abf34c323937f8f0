package main

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/wharf/wharf/bench/load"
	"github.com/wharf/wharf/bench/servers/work"
)

// scenario is one load, put on several servers in turn.
type scenario struct {
	name     string
	title    string // what the work is, in a few plain words
	about    string // its sizes and counts
	target   string // what wharf aims for; by default, that no Go peer is ahead
	servers  []server
	drive    driver   // nil for the pool, whose figures come from Go benchmarks
	judged   []string // the metrics that get ratios, headline first; by default rate and CPU
	rivals   []string // the peers that the target names, if not the best
	unit     string   // what rate, CPU and allocations are counted in; by default "request"
	short    bool     // in the set that runs without flags
	once     bool     // too slow to repeat, and steady enough not to
	tenTimes string   // the scenario that has a tenth of this one's scale
	tool     string   // the program that drive needs
	network  string   // by default "tcp"
	tls      bool
	proxied  bool   // the backend echoes; otherwise it never reads
	backend  server // if it has a name, what {to} stands for; it shares the load's core
	unpinned bool
	procs    int
	cores    int // the server's, if it is pinned; by default 1
}

// framed is an echo of a 64-byte message that asks for the work named by op.
func framed(codec string, op byte) load.Shape {
	msg := load.Text(work.FixedSize)
	msg[0] = op
	return load.Echo(work.FramingOf(codec).Wrap(msg))
}

func echo(size int) load.Shape { return load.Echo(load.Text(size)) }

func scenarios() []scenario {
	return slices.Concat(echoScenarios(), workScenarios(), serviceScenarios(), lightScenarios(), coreScenarios(), codecScenarios(),
		transportScenarios(), protocolScenarios(), httpScenarios(), compressionScenarios(), appScenarios(), peerScenarios(), portableScenarios(), burstScenarios())
}

func echoScenarios() []scenario {
	// The floor ignores short writes, so it sits out the loads that cause them.
	libraries := list(wharfEcho, netGo, gnet, gnetAnts, nbio, netpoll)
	all := append(slices.Clip(libraries), floor)
	const ahead, lean = "1.2× the best peer, 0.93 of the floor", "half the best peer's memory; under 0.1% of a core"
	return []scenario{
		{name: "echo/256", title: "echo, 256 connections",
			about: "256 connections × 512 B", short: true, servers: all, drive: pingPong(256, echo(512)),
			target: ahead + "; no allocation"},
		{name: "echo/1", title: "one connection's round trip",
			about: "one connection's round trip, 512 B", short: true, drive: pingPong(1, echo(512)),
			servers: slices.Insert(slices.Clone(all), 1, wharfEcho.as("wharf-busy-poll", "-busy-poll", "100us")),
			judged:  []string{p50, rate}, target: "within 5% of the best peer; half its time with BusyPoll"},
		{name: "echo/1-unpinned", title: "one connection's round trip, unpinned",
			about: "as echo/1, server and load sharing all cores", servers: all, drive: pingPong(1, echo(512)),
			judged: []string{p50}, unpinned: true},
		{name: "echo/1000", title: "echo, 1,000 connections",
			about: "1,000 connections × 512 B", servers: all, drive: pingPong(1000, echo(512)), target: ahead},
		{name: "echo/10000", title: "echo, 10,000 connections",
			about: "10,000 connections × 512 B", short: true, servers: all, drive: pingPong(10000, echo(512)),
			tenTimes: "echo/1000", target: "ahead of every peer, 0.95 of the floor"},
		{name: "echo/16B", title: "echo of 16 B",
			about: "256 connections × 16 B", servers: all, drive: pingPong(256, echo(16)), target: ahead},
		{name: "echo/5000B", title: "echo of 5,000 B", about: "64 connections × 5,000 B, just over the first size of a read", servers: all,
			drive: pingPong(64, echo(5000)), target: ahead},
		{name: "echo/styles", title: "echo by Read, or in two writes",
			about:   "64 connections × 512 B; wharf loops on Read, or writes each reply in two parts",
			servers: list(wharf.as("wharf-read", "-variant", "read"), wharf.as("wharf-parts", "-variant", "parts"), netGo, netpoll),
			drive:   pingPong(64, echo(512))},
		{name: "echo/16KiB", title: "echo of 16 KiB",
			about: "256 connections × 16 KiB", servers: all, drive: pingPong(256, echo(16<<10)), target: ahead},
		{name: "echo/1MiB", title: "echo of 1 MiB", about: "16 connections × 1 MiB", short: true, servers: libraries, unit: "MiB",
			drive: pingPong(16, echo(1<<20).InMiB())},
		{name: "echo/unpinned", title: "echo, unpinned", about: "256 connections × 512 B, server and load sharing all cores", servers: all,
			drive: pingPong(256, echo(512)), unpinned: true},
		{name: "echo/procs-16", title: "echo, GOMAXPROCS=16", about: "as echo/unpinned, with GOMAXPROCS=16", servers: libraries,
			drive: pingPong(256, echo(512)), unpinned: true, procs: 16},
		{name: "echo/syscalls", title: "system calls of an echo",
			about: "256 connections × 512 B under strace", servers: all, drive: traced(256, echo(512)),
			tool: "strace", once: true, judged: []string{syscalls}, target: "2 a request, plus a share of the poll"},
		{name: "latency", title: "latency at a fixed rate",
			about: "50,000 requests/s offered to 256 connections, timed from when each was due", short: true,
			servers: all, drive: paced(256, echo(512), 50000), judged: []string{p99, p50}},
		{name: "churn", title: "short-lived connections",
			about: "connect, one exchange, reset", short: true, servers: all, drive: churn(echo(16)),
			unit: "connection", judged: []string{cpu, rate}, target: "no more CPU than gnet", rivals: []string{"gnet"}},
		{name: "flood", title: "echo of a flood",
			about: "100 connections writing as fast as they can", short: true, servers: libraries, drive: flood(100),
			unit: "MiB", judged: []string{rate, peak}, target: "the best rate, in a fifth of gnet-ants' and netpoll's memory",
			rivals: []string{"gnet-ants", "netpoll"}},
		{name: "flood/tcpkali", title: "echo of tcpkali's flood",
			about: "tcpkali, 100 connections", servers: libraries, drive: tcpkali(100), tool: "tcpkali",
			unit: "MiB", judged: []string{rate, peak}, target: "under 32 MiB"},
		{name: "idle/10000", title: "10,000 idle connections",
			about: "10,000 idle connections", short: true, servers: libraries, drive: idle(10000, echo(512)),
			judged: []string{perConn}, target: lean},
		{name: "idle/18000", title: "18,000 idle connections",
			about: "18,000 idle connections", once: true, servers: libraries, drive: idle(18000, echo(512)),
			judged: []string{perConn}, target: lean},
	}
}

// lightScenarios measure what it costs to wake up for one request.
func lightScenarios() (set []scenario) {
	// gnet can cost twice as much here when it has a loop for every P, so it also runs with one.
	servers := list(wharfEcho, netGo, gnet, gnet.as("gnet-one-loop", "-variant", "one-loop"), floor)
	for _, procs := range []int{1, 2, 8} {
		set = append(set, scenario{name: fmt.Sprint("light/procs-", procs), title: fmt.Sprint("light load, GOMAXPROCS=", procs),
			about: "5,000 evenly spaced requests/s of 16 B, over 5,000 connections", servers: servers,
			drive: paced(5000, echo(16), 5000), procs: procs, judged: []string{cpu}, target: "level with the better gnet"})
	}
	return set
}

func workScenarios() []scenario {
	lines := func(servers ...server) []server { return with(servers, "-codec", "lines") }
	quick, sleepy := framed("lines", 'a'), framed("lines", work.Sleep)
	slow := sleepy
	slow.Slow = true
	mix := mixed(56, quick, 8, slow)
	models := lines(wharf, wharfLeader, netGo, netPool)
	pushers := lines(wharf, netGo, gnet, nbio, netpoll)
	groups := lines(wharf, netGo, gnet.slow(), nbio.slow())
	join, news := framed("lines", work.Join), load.Echo([]byte("Breaking: 32 bytes of good news\n"))
	return []scenario{
		{name: "blocking/mix", title: "quick requests beside blocking ones",
			about: "8 of 64 connections sleep 5 ms a request; rate and latency are the other 56's", short: true,
			servers: lines(wharf, netGo, gnet, gnetAnts, nbioPool, netpoll), drive: mix,
			judged: []string{rate, p99, slowRate}, target: "1.2× the best peer, with no worse p99 or slow rate"},
		{name: "blocking/all", title: "every handler blocks", about: "1,000 connections all sleep 5 ms a request",
			servers: lines(wharf, netGo, gnetAnts, nbioPool, netpoll), drive: pingPong(1000, sleepy)},
		{name: "compute", title: "handlers that compute", about: "64 connections, 500 hashes a request",
			servers: lines(wharf, netGo, gnet, gnetAnts, nbio, netpoll), drive: pingPong(64, framed("lines", work.Compute))},
		{name: "async", title: "replies from other goroutines, 1 in flight",
			about: "256 connections answered from other goroutines", servers: pushers,
			drive: pingPong(256, framed("lines", work.Async))},
		{name: "timers/1000", title: "replies from 1,000 timers", about: "1,000 connections answered from 10 ms timers", servers: pushers,
			drive: pingPong(1000, framed("lines", work.Timer)), judged: []string{cpu, rate}},
		{name: "timers/10000", title: "replies from 10,000 timers",
			about: "10,000 connections answered from 10 ms timers", servers: pushers,
			drive: pingPong(10000, framed("lines", work.Timer)), judged: []string{cpu, rate}, tenTimes: "timers/1000"},
		{name: "broadcast/1000", title: "broadcast to 1,000 members",
			about: "bursts of 100 × 32 B to 1,000 members, one call a message", short: true, servers: groups,
			drive: fanout(1000, join, news, 100), unit: "delivery"},
		{name: "broadcast/10000", title: "broadcast to 10,000 members",
			about: "bursts of 100 × 32 B to 10,000 members, one call a message", servers: groups,
			drive: fanout(10000, join, news, 100), unit: "delivery", tenTimes: "broadcast/1000", target: "2× the best peer"},
		{name: "models/quick", title: "threading models, no blocking",
			about: "128 connections, no blocking", servers: models, drive: pingPong(128, quick)},
		{name: "models/mix", title: "threading models, some blocking", about: "as blocking/mix", servers: models, drive: mix},
		{name: "models/blocking", title: "threading models, all blocking",
			about: "128 connections all sleep 5 ms a request", servers: models, drive: pingPong(128, sleepy)},
		{name: "models/churn", title: "threading models, short-lived connections",
			about: "connect, one exchange, reset", servers: models, drive: churn(quick), unit: "connection",
			judged: []string{cpu, rate}},
		{name: "models/crowd", title: "threading models, 1,000 connections",
			about: "1,000 connections, more than net-pool's 200 workers", servers: models,
			drive: pingPong(1000, quick)},
		{name: "pool", title: "the worker pool alone",
			about: "the Go benchmarks in poolbench", short: true, unit: "job", unpinned: true, judged: []string{rate},
			target: "2× ants; no allocation", rivals: []string{"ants"}},
	}
}

func codecScenarios() []scenario {
	all := func(codec string) []server {
		return with(list(wharf, netGo, gnet, nbio, netpoll, floor), "-codec", codec)
	}
	frame := func(size int) driver {
		return pingPong(64, load.Echo(work.FramingOf("length").Wrap(load.Text(size))).InMiB())
	}
	set := []scenario{
		{name: "pipeline/16", title: "pipelined lines, 16 in flight",
			about: "64 connections × 16 lines of 64 B", short: true, servers: all("lines"),
			drive: pingPong(64, framed("lines", 'a').Pipelined(16))},
		{name: "pipeline/160", title: "pipelined lines, 160 in flight", about: "64 connections × 160 lines of 64 B", servers: all("lines"),
			drive: pingPong(64, framed("lines", 'a').Pipelined(160)), tenTimes: "pipeline/16"},
		{name: "frame/10KiB", title: "frames of 10 KiB",
			about: "64 connections, length-prefixed", servers: all("length"), drive: frame(10 << 10), unit: "MiB"},
		{name: "frame/100KiB", title: "frames of 100 KiB",
			about: "64 connections, length-prefixed", servers: all("length"), drive: frame(100 << 10), unit: "MiB",
			tenTimes: "frame/10KiB"},
	}
	for _, codec := range []string{"lines", "crlf", "delimiter", "fixed", "length", "varint", "mqtt", "split"} {
		set = append(set, scenario{name: "codec/" + codec, title: "the " + codec + " codec", about: "64 connections × 16 frames of 64 B",
			servers: with(list(wharf, gnet, nbio), "-codec", codec), drive: pingPong(64, framed(codec, 'a').Pipelined(16)),
			target: "no peer ahead; no allocation"})
	}
	record := load.Echo(fmt.Appendf(nil, `{"id":1,"text":"%s"}`+"\n", load.Text(46)))
	return append(set, scenario{name: "codec/json", title: "JSON lines", about: "64 connections × 16 JSON lines of 64 B, decoded and encoded",
		servers: with(list(wharf, gnet, nbio), "-codec", "json"), drive: pingPong(64, record.Pipelined(16))})
}

func transportScenarios() []scenario {
	secure := with(list(wharfEcho, netGo.as("crypto/tls")), certificate...)
	proxies := with(list(ours("examples/proxy"), netGo.as("io.Copy"), haproxy), "-to", "{to}")
	download := framed("lines", work.File)
	download.Reply = fileContent()
	const copies = "at least io.Copy"
	return []scenario{
		{name: "tls/echo", title: "echo over TLS", about: "TLS 1.3, 256 connections × 512 B", short: true, tls: true, servers: secure,
			drive: pingPong(256, echo(512)), target: "1.15× crypto/tls"},
		{name: "tls/handshake", title: "TLS handshakes",
			about: "full TLS 1.3 handshakes with ECDSA P-256, one at a time", tls: true, servers: secure,
			drive: churn(echo(16)), unit: "connection", target: "at least crypto/tls"},
		{name: "tls/idle", title: "idle TLS connections",
			about: "4,000 idle TLS connections, after 512 B each", tls: true, once: true, servers: secure,
			drive: idle(4000, echo(512)), judged: []string{perConn}, target: "half crypto/tls's memory"},
		{name: "tls/idle-64KiB", title: "idle TLS connections, after 64 KiB",
			about: "2,000 idle TLS connections, after 64 KiB each", tls: true, once: true, servers: secure,
			drive: idle(2000, echo(64<<10)), judged: []string{perConn}},
		{name: "unix", title: "echo over Unix sockets", about: "Unix sockets, 256 connections × 512 B", network: "unix",
			servers: with(list(wharf, netGo, gnet, nbio, netpoll), "-network", "unix"), drive: pingPong(256, echo(512))},
		{name: "udp", title: "UDP echo", about: "64 sockets × 512 B datagrams", short: true, network: "udp",
			servers: with(list(wharf, netGo, gnet), "-network", "udp"), drive: pingPong(64, echo(512)), target: "1.3× the best peer"},
		{name: "proxy/round-trip", title: "TCP proxy, small requests",
			about: "64 connections × 512 B; the backend shares the load's core", short: true,
			proxied: true, servers: proxies, drive: pingPong(64, echo(512)), target: copies},
		{name: "proxy/bulk", title: "TCP proxy, in bulk",
			about: "8 connections × 1 MiB; the backend shares the load's core", proxied: true,
			servers: proxies, drive: pingPong(8, echo(1<<20).InMiB()), unit: "MiB", target: copies},
		{name: "proxy/stalled", title: "TCP proxy, stalled backend",
			about: "one connection floods a backend that never reads", servers: proxies,
			drive: stalled, judged: []string{growth}, target: "under 1 MiB"},
		{name: "dial", title: "TCP proxy, short-lived connections",
			about: "churn through the proxy: an accept and a dial per connection", proxied: true, servers: proxies,
			drive: churn(echo(16)), unit: "connection", judged: []string{cpu, rate}},
		{name: "sendfile", title: "sending files", about: "16 connections fetch a 1 MiB file", unit: "MiB", drive: pingPong(16, download),
			servers: with(list(wharf, netGo, nbio), "-codec", "lines", "-file", "{dir}/file"), judged: []string{cpu, rate}},
	}
}

func fileContent() []byte { return load.Text(1 << 20) }

func protocolScenarios() []scenario {
	hello, message := load.HTTP("/plaintext", "Hello, World!"), load.WebSocket(load.Text(512))
	native, std := list(wharfHTTP, fasthttp, floor.as("floor", "http")), list(wharfHTTP.as("wharf-std", "-std"), netHTTP)
	sockets, stores := list(ours("examples/wsecho"), gws, gorilla, coder), list(ours("examples/kv"), redcon, redis)
	stored, byCPU := load.RESP(bytes.Repeat([]byte("v"), 64)), []string{cpu, rate}
	set := []scenario{
		{name: "http/wrk", title: "HTTP", about: "wrk, 128 connections, native handler", short: true, servers: native, drive: wrk(hello, 1),
			tool: "wrk", judged: byCPU, target: "a third of fasthttp's overhead above the floor"},
		{name: "http/wrk-pipelined", title: "pipelined HTTP, 16 in flight",
			about: "wrk, 128 connections × 16 requests, native handler", short: true, servers: native,
			drive: wrk(hello, 16), tool: "wrk", judged: byCPU, target: "a third of fasthttp's overhead above the floor"},
		{name: "http/wrk-std", title: "HTTP with an http.Handler",
			about: "wrk, 128 connections, http.ServeMux", short: true, servers: std, drive: wrk(hello, 1),
			tool: "wrk", judged: byCPU, target: "2× net/http"},
		{name: "http/idle", title: "idle HTTP connections",
			about: "10,000 idle keep-alive connections", once: true, servers: append(std, wharfHTTP, fasthttp),
			drive: idle(10000, hello), judged: []string{perConn}, target: "a twentieth of fasthttp's memory", rivals: []string{"fasthttp"}},
		{name: "websocket/echo", title: "WebSocket echo",
			about: "256 connections × 512 B", short: true, servers: sockets, drive: pingPong(256, message),
			target: "1.2× the best peer"},
		{name: "websocket/idle", title: "idle WebSockets",
			about: "10,000 idle WebSockets", once: true, servers: sockets, drive: idle(10000, message),
			judged: []string{perConn}, target: "a tenth of the best peer's memory"},
		{name: "kv/get", title: "Redis GETs, 16 in flight", about: "50 connections × 16 GETs of 64 B, every reply checked", servers: stores,
			drive: pingPong(50, stored.Pipelined(16)), unit: "command", judged: byCPU},
		{name: "kv/get-20kB", title: "Redis GETs of 20 kB", about: "50 connections, one GET of 20,000 B at a time", servers: stores,
			drive: pingPong(50, load.RESP(load.Text(20000))), unit: "command", judged: byCPU},
	}
	for _, depth := range []int{16, 48, 64} {
		set = append(set, scenario{name: fmt.Sprint("kv/P", depth), title: fmt.Sprintf("Redis SETs and GETs, %d in flight", depth),
			about: fmt.Sprint("redis-benchmark -t set,get -P ", depth), short: depth == 16,
			servers: stores, drive: redisBenchmark(stored, depth), tool: "redis-benchmark",
			unit: "command", judged: byCPU, target: "half redcon's CPU"})
	}
	return set
}
