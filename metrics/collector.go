// Package metrics exports a Reactor's Stats to Prometheus. It is a module of its own,
// so that only the programs that import it depend on client_golang.
//
//	prometheus.MustRegister(metrics.NewCollector(r))
//
// Every scrape reads the counters that a Reactor keeps anyway, so collecting adds
// nothing to a request's path. The families, each under the prefix "wharf_":
//
//	connections_*  by connector: "tcp://[::]:9000", "unix:///run/app.sock", "dialed" or "adopted"
//	protocol_*     by connector and protocol: the connections whose Protocol has a Name
//	datagrams_*    by connector: "udp://[::]:53" or "dialed"
//	memory_*       for the whole Reactor: what it holds for peers, and MaxBuffered
//	selectset_*    by set: "0", "1", ...
//	pool_*         by pool: "shared", or the name given to [NewPoolCollector]
//
// All the connectors that an address has had are added together, whether they shared it through
// SO_REUSEPORT or followed one another, so no counter falls when one stops. Of the addresses that
// are no longer served, only the latest are reported: see [reactor.Stats]. To tell several
// Reactors apart, register each through [prometheus.WrapRegistererWith].
//
// The program in the folder example serves the metrics beside pprof and the Reactor's Dump.
package metrics

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

// NewCollector reports r's connectors, its memory, its SelectSets and its shared pool.
func NewCollector(r *reactor.Reactor) prometheus.Collector {
	return &collector{
		reactor: r, conns: connectionTable(), protocols: protocolTable(), packets: datagramTable(),
		memory: memoryTable(), sets: setTable(), pool: poolTable("shared"),
	}
}

// NewPoolCollector reports a pool that is used alone, or as a connector's Executor.
// The times of its jobs are reported if its Config.Measure is set.
func NewPoolCollector(name string, p *pool.Pool) prometheus.Collector {
	return poolCollector{p, poolTable(name)}
}

type collector struct {
	reactor   *reactor.Reactor
	conns     table[endpoint.Stats]
	protocols table[endpoint.ProtocolStats]
	packets   table[datagram.Stats]
	memory    table[reactor.Stats]
	sets      table[reactor.SelectSetStats]
	pool      table[pool.Stats]
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	c.conns.describe(out)
	c.protocols.describe(out)
	c.packets.describe(out)
	c.memory.describe(out)
	c.sets.describe(out)
	c.pool.describe(out)
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	stats := c.reactor.Stats()
	conns := map[string]endpoint.Stats{"dialed": stats.Dialed, "adopted": stats.Adopted}
	for _, s := range slices.Concat(stats.Connectors, stats.StoppedConnectors) {
		s.Add(conns[label(s.Addr)])
		conns[label(s.Addr)] = s.Stats
	}
	for connector, s := range conns {
		c.conns.collect(out, s, connector)
		var renamed endpoint.Stats // Two names may give one label.
		for name, part := range s.Protocols {
			renamed.Add(endpoint.Stats{Protocols: map[string]endpoint.ProtocolStats{asUTF8(name): part}})
		}
		for protocol, part := range renamed.Protocols {
			c.protocols.collect(out, part, connector, protocol)
		}
	}
	packets := map[string]datagram.Stats{"dialed": stats.DialedPackets}
	for _, s := range slices.Concat(stats.Packets, stats.StoppedPackets) {
		s.Add(packets[label(s.Addr)])
		packets[label(s.Addr)] = s.Stats
	}
	for connector, s := range packets {
		c.packets.collect(out, s, connector)
	}
	c.memory.collect(out, stats)
	for i, s := range stats.SelectSets {
		c.sets.collect(out, s, strconv.Itoa(i))
	}
	if stats.Pool.Max > 0 { // It is 0 with another kind of Executor.
		c.pool.collect(out, stats.Pool)
	}
}

func label(addr net.Addr) string { return asUTF8(addr.Network() + "://" + addr.String()) }

// asUTF8 makes text fit for a label. A path or a name from ALPN need not be.
func asUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

type poolCollector struct {
	pool  *pool.Pool
	table table[pool.Stats]
}

func (c poolCollector) Describe(out chan<- *prometheus.Desc) { c.table.describe(out) }

func (c poolCollector) Collect(out chan<- prometheus.Metric) { c.table.collect(out, c.pool.Stats()) }
