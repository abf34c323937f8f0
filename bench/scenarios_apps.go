package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/wharf/wharf/bench/load"
)

var (
	natsServer = server{name: "nats-server", role: peer, blocks: true, program: "nats-server", args: []string{"-a", "127.0.0.1", "-p", "{port}"}}
	twemproxy  = server{name: "twemproxy (C)", role: outside, program: "nutcracker",
		args:   []string{"-c", "{dir}/config", "--stats-addr", "127.0.0.2", "--stats-port", "{port}"},
		config: "pool:\n  listen: {addr}\n  redis: true\n  preconnect: true\n  servers:\n    - {to}:1\n"}
)

// appScenarios put the larger examples, and package client, beside the programs that people use for the same work.
func appScenarios() []scenario {
	return slices.Concat(natsScenarios(), redisProxyScenarios(), clientScenarios())
}

// natsClient connects, sends ops, and waits until the server has taken them.
func natsClient(ops string) load.Shape {
	return load.Shape{
		Hello:   load.Greeting{Send: `CONNECT {"verbose":false}` + "\r\n" + ops + "PING\r\n", Prefix: "INFO ", Suffix: "PONG\r\n"},
		Unasked: []byte("PING\r\n"),
	}
}

// natsTraffic is some publishers, each with its own subscribers and subjects.
type natsTraffic struct{ publishers, subscribers, subjects, burst, size int }

func (n natsTraffic) drive(t *trial) error {
	topics := make([]load.Topic, n.publishers)
	for i := range topics {
		burst, pattern := load.Shape{Units: float64(n.burst)}, fmt.Sprintf("bench.%d.0", i)
		if n.subjects > 1 {
			pattern = fmt.Sprintf("bench.%d.*", i)
		}
		for k := range n.burst {
			subject := fmt.Sprintf("bench.%d.%d", i, k%n.subjects)
			burst.Request = fmt.Appendf(burst.Request, "PUB %s %d\r\n%s\r\n", subject, n.size, load.Text(n.size))
			burst.Reply = fmt.Appendf(burst.Reply, "MSG %s 1 %d\r\n%s\r\n", subject, n.size, load.Text(n.size))
		}
		publisher := i * (1 + n.subscribers)
		topics[i] = load.Topic{Shape: burst, Publisher: publisher, First: publisher + 1, Members: n.subscribers}
		if err := errors.Join(t.clients.Open(1, natsClient("")), t.clients.Open(n.subscribers, natsClient("SUB "+pattern+" 1\r\n"))); err != nil {
			return err
		}
	}
	return t.topics(topics)
}

// idleSubscribers gives each a subject of its own.
func idleSubscribers(n int) driver {
	return func(t *trial) error {
		return t.idle(n, func(count int) error {
			for i := range count {
				if err := t.clients.Open(1, natsClient(fmt.Sprintf("SUB device.%d-%d 1\r\n", count, i))); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func natsScenarios() []scenario {
	servers := list(ours("examples/broker"), natsServer)
	traffic := func(name, title, target string, n natsTraffic) scenario {
		return scenario{name: "nats/" + name, title: "NATS broker, " + title, target: target, short: target != "",
			about: fmt.Sprintf("%d publishers to %d subscribers each, %d B in bursts of %d over %d subjects",
				n.publishers, n.subscribers, n.size, n.burst, n.subjects),
			servers: servers, drive: n.drive, judged: []string{cpu, rate}, unit: "delivery"}
	}
	return []scenario{
		traffic("64x1", "one subscriber each", "2× nats-server", natsTraffic{64, 1, 1, 50, 100}),
		traffic("4x50", "50 subscribers each", "2× nats-server", natsTraffic{4, 50, 1, 50, 100}),
		traffic("single", "one message at a time", "", natsTraffic{64, 1, 1, 1, 100}),
		traffic("wildcards", "subjects that take turns", "", natsTraffic{16, 5, 10, 200, 30}),
		traffic("16KiB", "large messages", "", natsTraffic{8, 8, 1, 8, 16 << 10}),
		{name: "nats/idle", title: "NATS broker, idle subscribers", about: "10,000 idle subscribers, each to a subject of its own", once: true,
			servers: servers, drive: idleSubscribers(10000), judged: []string{perConn}, target: "a tenth of nats-server's memory"},
	}
}

func redisProxyScenarios() []scenario {
	proxy := func(name, title, about, target string, drive driver) scenario {
		return scenario{name: "redisproxy/" + name, title: "Redis proxy, " + title, about: about + "; redis-server shares the load's core",
			servers: list(ours("examples/redisproxy").as("wharf", "-backend", "{to}"), twemproxy), backend: redis, rivals: []string{twemproxy.name},
			drive: drive, tool: "redis-benchmark", judged: []string{cpu, rate}, unit: "command", target: target}
	}
	stored := load.RESP(load.Text(64))
	return []scenario{
		proxy("P1", "1 in flight", "redis-benchmark -t set,get", "1.5× twemproxy", redisBenchmark(stored, 1)),
		proxy("P16", "16 in flight", "redis-benchmark -t set,get -P 16", "2× twemproxy", redisBenchmark(stored, 16)),
		proxy("get-200", "200 in flight", "50 connections × 200 GETs of 64 B, every reply checked", "ahead of twemproxy",
			pingPong(50, stored.Pipelined(200))),
		proxy("get-20kB", "large values", "50 connections, one GET of 20,000 B at a time", "ahead of twemproxy",
			pingPong(50, load.RESP(load.Text(20000)))),
	}
}

// clientScenarios measure a program that calls redis-server. The load only tells it when.
func clientScenarios() []scenario {
	caller := theirs("redisclient").blocking()
	servers := list(ours(caller.pkg))
	for _, variant := range []string{"go-redis", "go-redis-256", "rueidis", "rueidis-delay"} {
		servers = append(servers, caller.as(variant, "-variant", variant))
	}
	servers = with(servers, "-to", "{to}")
	calls := func(goroutines, each, size int, target string) scenario {
		order := load.Shape{Request: fmt.Appendln(nil, goroutines, each, size), Reply: []byte("done\n"), Units: float64(goroutines * each)}
		return scenario{name: fmt.Sprintf("client/%dx%dB", goroutines, size),
			title:   fmt.Sprintf("Redis client, %d at once, %d B", goroutines, size),
			about:   fmt.Sprintf("%d goroutines each GET %d B from redis-server, and check it", goroutines, size),
			servers: servers, backend: redis, rivals: []string{"go-redis", "go-redis-256"}, judged: []string{cpu, rate}, unit: "call", target: target,
			drive: func(t *trial) error {
				err := pingPong(1, order)(t)
				for _, ofWholeOrders := range []string{p50, p99, p999} {
					delete(t.sample, ofWholeOrders)
				}
				return err
			}}
	}
	return []scenario{calls(256, 50, 64, "2× go-redis; ahead of rueidis"), calls(1, 500, 64, ""), calls(16, 100, 20000, "")}
}
