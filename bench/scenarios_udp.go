package main

import (
	"encoding/binary"
	"fmt"

	"github.com/wharf/wharf/bench/load"
)

// burstScenarios answer each request with equal datagrams, as a media or file server does.
func burstScenarios() []scenario {
	usual := burstScenario("udp/burst", 16, 16, 1200)
	usual.target = "2.5× less CPU than net"
	lone := burstScenario("udp/burst-lone", 1, 16, 1200)
	return []scenario{usual, usual.onAllCores(), lone, lone.onAllCores(),
		burstScenario("udp/burst-short", 16, 8, 512), burstScenario("udp/burst-long", 16, 40, 1400)}
}

func burstScenario(name string, clients, count, size int) scenario {
	plain := theirs("burst").as("net", "-variant", "plain").blocking()
	byHand := theirs("burst").as("net-segment", "-variant", "segment").blocking()
	byHand.role = outside // It shows what the kernel allows.
	request := binary.BigEndian.AppendUint16([]byte{byte(count)}, uint16(size))
	return scenario{
		name: name, title: fmt.Sprintf("UDP bursts of %d to %d client(s)", count, clients),
		about:   fmt.Sprintf("each request is answered with %d datagrams of %d B", count, size),
		servers: list(ours("bench/servers/burst"), plain, byHand),
		network: "udp", judged: []string{cpu, rate}, unit: "datagram",
		drive: pingPong(clients, load.Shape{Request: request, Reply: load.Text(count * size), Units: float64(count)}),
	}
}
