package main

import (
	"fmt"

	"github.com/wharf/wharf/bench/load"
	"github.com/wharf/wharf/bench/servers/work"
)

// service is a kind of server in which a reply is not written by the handler that read the request.
// Its peer is package net with a writer goroutine for each connection.
type service struct {
	name, title string
	about       string
	clients     int
	anyOrder    bool
	proxied     bool
}

// transport is how clients reach a service. Backends are always reached by plain lines.
type transport struct {
	suffix, title string
	args          []string
	tls           bool
	echo          func(msg []byte) load.Shape
}

var plain = transport{echo: func(msg []byte) load.Shape { return load.Echo(work.FramingOf("lines").Wrap(msg)) }}

// lineSize includes the line's end, which a WebSocket message leaves out.
const lineSize = 69

// numbered makes a message that no other client or request has, so that a reply that goes astray is noticed.
func numbered(op byte, client, request, size int) []byte {
	msg := fmt.Appendf(nil, "%c%0*d %03d ", op, work.TopicSize, client, request)
	return append(msg, load.Text(size-len(msg))...)
}

// batch is one client's requests in flight.
func (tr transport) batch(op byte, client, depth, size int) load.Shape {
	requests := make([]load.Shape, depth)
	for i := range requests {
		requests[i] = tr.echo(numbered(op, client, i, size-1))
	}
	return load.Batch(requests)
}

func (sv service) scenario(depth int, tr transport) scenario {
	return scenario{
		name:    fmt.Sprint(sv.name, "/", depth, tr.suffix),
		title:   fmt.Sprintf("%s, %d in flight%s", sv.title, depth, tr.title),
		about:   fmt.Sprintf("%d × %d lines of %d B, %s", sv.clients, depth, lineSize, sv.about),
		servers: with(list(wharf, netGo), append([]string{"-service", sv.name, "-to", "{to}"}, tr.args...)...),
		judged:  []string{cpu, rate}, unit: "line", tls: tr.tls, proxied: sv.proxied,
		drive: pingPongEach(sv.clients, func(client int) load.Shape {
			s := tr.batch('r', client, depth, lineSize)
			if sv.anyOrder {
				return s.InAnyOrder()
			}
			return s
		}),
	}
}

func serviceScenarios() []scenario {
	rpc := service{name: work.RPC, title: "pipelined RPC", about: "each answered from c.Go", clients: 64, anyOrder: true}
	mux := service{name: work.Mux, title: "multiplexing proxy", about: "over one backend connection", clients: 128, proxied: true}
	relay := service{name: work.Relay, title: "relay", about: "each client with its own backend connection", clients: 64, proxied: true}
	workers := service{name: work.Workers, title: "replies from workers", about: "sent by 4 goroutines behind a channel",
		clients: 64, anyOrder: true}
	do := service{name: work.Do, title: "replies through c.Do", about: "posted by 4 goroutines behind a channel", clients: 64, anyOrder: true}
	transports := []transport{plain,
		{suffix: "-tls", title: ", over TLS", args: certificate, tls: true, echo: plain.echo},
		{suffix: "-ws", title: ", over WebSocket", args: []string{"-websocket"}, echo: load.WebSocket}}

	set := []scenario{rpc.scenario(32, plain)}
	for _, sv := range []service{rpc, mux, relay} {
		for _, tr := range transports {
			for _, depth := range []int{1, 16, 200} {
				sc := sv.scenario(depth, tr)
				set = append(set, sc, sc.onAllCores())
			}
		}
	}
	targets := map[string]string{"rpc/32": "1.5× net", "mux/16": "1.2× net", "mux/1": "1.15× net", "relay/16": "1.2× net"}
	for i, sc := range set {
		set[i].target, set[i].short = targets[sc.name], targets[sc.name] != ""
	}
	return append(set, roundTrip(relay), roundTrip(relay).onAllCores(), workers.scenario(16, plain), do.scenario(16, plain),
		brokerScenario(64, 1), brokerScenario(4, 50),
		scenario{name: "udp/workers", title: "UDP replies from workers, 16 in flight",
			about:   "16 sockets × 16 datagrams of 69 B, sent back by 4 goroutines behind a channel",
			servers: with(list(wharf, netGo), "-network", "udp", "-service", work.Workers), network: "udp", judged: []string{cpu, rate},
			drive: pingPongEach(16, func(client int) load.Shape { return plain.batch('r', client, 16, lineSize).InAnyOrder() })})
}

// roundTrip shows what batching costs a request that nothing can join.
func roundTrip(relay service) scenario {
	relay.clients = 1
	sc := relay.scenario(1, plain)
	sc.name, sc.title, sc.about = "relay/round-trip", "one relayed request's round trip", "one client, one line at a time"
	sc.judged, sc.target = []string{p50, cpu}, "level with net"
	return sc
}

// onAllCores is sc with the server and the load sharing all cores.
func (sc scenario) onAllCores() scenario {
	sc.name, sc.title, sc.unpinned = sc.name+"-unpinned", sc.title+", unpinned", true
	return sc
}

func brokerScenario(publishers, members int) scenario {
	const burst, size = 50, 100
	return scenario{name: fmt.Sprintf("broker/%dx%d", publishers, members),
		title:   fmt.Sprintf("broker, %d groups of %d", publishers, members),
		about:   fmt.Sprintf("each group's publisher sends bursts of %d × %d B", burst, size),
		servers: with(list(wharf, netGo), "-service", work.Broker), judged: []string{cpu, rate}, unit: "delivery",
		drive: publish(publishers, members,
			func(topic int) load.Shape { return plain.batch(work.Join, topic, 1, size) },
			func(topic int) load.Shape { return plain.batch(work.Broadcast, topic, burst, size) }),
	}
}
