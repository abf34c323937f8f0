package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func connectionTable() table[endpoint.Stats] {
	type stats = endpoint.Stats
	t := table[stats]{subsystem: "connections", labels: []string{"connector"}}
	t.gauge("open", "Connections that have not finished closing.", func(s stats) float64 { return float64(s.Open) })
	t.counter("accepted_total", "Connections accepted, dialed or adopted.", func(s stats) uint64 { return s.Accepted })
	t.counter("refused_total", "Connections turned away by a limit.", func(s stats) uint64 { return s.Refused })
	t.split(prometheus.CounterValue, "closed_total", "reason", "Connections closed, by the kind of cause.", func(s stats) map[string]uint64 {
		return byReason(s.Closed)
	})
	t.counter("received_bytes_total", "Bytes read from sockets.", func(s stats) uint64 { return s.Received })
	t.counter("sent_bytes_total", "Bytes written to sockets.", func(s stats) uint64 { return s.Sent })
	t.gauge("pending_bytes", "Output that waits for a full socket.", func(s stats) float64 { return float64(s.Pending) })
	t.counter("panics_total", "Callbacks that panicked.", func(s stats) uint64 { return s.Panics })
	return t
}

func protocolTable() table[endpoint.ProtocolStats] {
	type stats = endpoint.ProtocolStats
	t := table[stats]{subsystem: "protocol", labels: []string{"connector", "protocol"}}
	t.gauge("open", "Connections that the protocol is serving.", func(s stats) float64 { return float64(s.Open) })
	t.counter("accepted_total", "Connections that began with the protocol, or switched to it.", func(s stats) uint64 { return s.Accepted })
	t.split(prometheus.CounterValue, "closed_total", "reason", "The protocol's closed connections, by the kind of cause.", func(s stats) map[string]uint64 {
		return byReason(s.Closed)
	})
	t.counter("received_bytes_total", "Bytes read from the protocol's sockets.", func(s stats) uint64 { return s.Received })
	t.counter("sent_bytes_total", "Bytes written to the protocol's sockets.", func(s stats) uint64 { return s.Sent })
	return t
}

func byReason(closed map[endpoint.Reason]uint64) map[string]uint64 {
	named := map[string]uint64{}
	for reason, n := range closed {
		named[reason.String()] = n
	}
	return named
}

func memoryTable() table[reactor.Stats] {
	t := table[reactor.Stats]{subsystem: "memory"}
	t.gauge("buffered_bytes", "Memory held on behalf of peers.", func(s reactor.Stats) float64 { return float64(s.Buffered) })
	t.gauge("max_buffered_bytes", "The limit on that memory.", func(s reactor.Stats) float64 { return float64(s.MaxBuffered) })
	return t
}

func datagramTable() table[datagram.Stats] {
	type stats = datagram.Stats
	t := table[stats]{subsystem: "datagrams", labels: []string{"connector"}}
	t.counter("received_total", "Datagrams read from the socket.", func(s stats) uint64 { return s.Received })
	t.counter("received_bytes_total", "Bytes in the datagrams read.", func(s stats) uint64 { return s.ReceivedBytes })
	t.counter("sent_total", "Datagrams that the kernel took.", func(s stats) uint64 { return s.Sent })
	t.counter("sent_bytes_total", "Bytes in the datagrams sent.", func(s stats) uint64 { return s.SentBytes })
	t.split(prometheus.CounterValue, "dropped_total", "stage", "Datagrams never handled, by where they were lost.", func(s stats) map[string]uint64 {
		return map[string]uint64{"kernel": s.KernelDropped, "backlog": s.Dropped, "session": s.Refused}
	})
	t.counter("truncated_total", "Datagrams over the protocol's MaxSize.", func(s stats) uint64 { return s.Truncated })
	t.counter("unsent_total", "Datagrams that the kernel refused to send.", func(s stats) uint64 { return s.Unsent })
	t.counter("errors_total", "Handlers that returned an error.", func(s stats) uint64 { return s.Errors })
	t.counter("panics_total", "Handlers that panicked.", func(s stats) uint64 { return s.Panics })
	t.gauge("sessions", "Sessions that have not finished closing.", func(s stats) float64 { return float64(s.Sessions) })
	t.gauge("backlog_bytes", "Memory of the datagrams read and not yet handled.", func(s stats) float64 { return float64(s.Backlog) })
	return t
}

func setTable() table[reactor.SelectSetStats] {
	type stats = reactor.SelectSetStats
	t := table[stats]{subsystem: "selectset", labels: []string{"set"}}
	t.gauge("connections", "Open connections on the loop.", func(s stats) float64 { return float64(s.Open) })
	t.counter("cycles_total", "Times that the loop polled.", func(s stats) uint64 { return s.Loop.Cycles })
	t.counter("events_total", "Readiness events that the loop handled.", func(s stats) uint64 { return s.Loop.Events })
	return t
}

func poolTable(name string) table[pool.Stats] {
	type stats = pool.Stats
	t := table[stats]{subsystem: "pool", fixed: prometheus.Labels{"pool": name}}
	t.split(prometheus.GaugeValue, "workers", "state", "Workers. Only those running count against the maximum.", func(s stats) map[string]uint64 {
		return map[string]uint64{"idle": uint64(s.Idle), "running": uint64(s.Running), "waiting": uint64(s.Waiting), "leading": uint64(s.Leaders)}
	})
	t.gauge("min_workers", "Workers that are always kept.", func(s stats) float64 { return float64(s.Min) })
	t.gauge("max_workers", "Jobs that may run at once.", func(s stats) float64 { return float64(s.Max) })
	t.gauge("queued_jobs", "Jobs that wait for a worker.", func(s stats) float64 { return float64(s.Queued) })
	t.gauge("scheduled_jobs", "Delayed and periodic jobs that wait for their time.", func(s stats) float64 { return float64(s.Scheduled) })
	t.gauge("oldest_wait_seconds", "How long a saturated pool has kept its oldest job waiting.", func(s stats) float64 { return s.OldestWait.Seconds() })
	t.counter("jobs_started_total", "Jobs started.", func(s stats) uint64 { return s.Started })
	t.counter("jobs_rejected_total", "Jobs refused because the pool was full.", func(s stats) uint64 { return s.Rejected })
	t.counter("jobs_dropped_total", "Accepted jobs that never ran, because the pool stopped.", func(s stats) uint64 { return s.Dropped })
	t.counter("panics_total", "Jobs that panicked.", func(s stats) uint64 { return s.Panics })
	t.counter("stalls_total", "Times that a job began to wait longer than the pool's StallTime.", func(s stats) uint64 { return s.Stalls })
	t.timing("queue_wait_seconds", "Time that jobs waited for a worker.", func(s stats) pool.Timing { return s.QueueWait })
	t.timing("run_time_seconds", "Time that jobs ran.", func(s stats) pool.Timing { return s.RunTime })
	return t
}
