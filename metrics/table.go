package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wharf/wharf/pool"
)

// table is the metrics that are read from one type of Stats.
type table[S any] struct {
	subsystem string
	labels    []string // those that collect is given
	fixed     prometheus.Labels
	families  []family[S]
}

// A family reports one thing, as any number of series.
type family[S any] struct {
	desc    *prometheus.Desc
	collect func(out chan<- prometheus.Metric, stats S, labels []string)
}

func (t *table[S]) describe(out chan<- *prometheus.Desc) {
	for _, f := range t.families {
		out <- f.desc
	}
}

func (t *table[S]) collect(out chan<- prometheus.Metric, stats S, labels ...string) {
	for _, f := range t.families {
		f.collect(out, stats, labels)
	}
}

func (t *table[S]) desc(name, help string, more ...string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName("wharf", t.subsystem, name), help, slices.Concat(t.labels, more), t.fixed)
}

func (t *table[S]) gauge(name, help string, read func(S) float64) {
	t.single(prometheus.GaugeValue, name, help, read)
}

func (t *table[S]) counter(name, help string, read func(S) uint64) {
	t.single(prometheus.CounterValue, name, help, func(s S) float64 { return float64(read(s)) })
}

func (t *table[S]) single(kind prometheus.ValueType, name, help string, read func(S) float64) {
	desc := t.desc(name, help)
	t.families = append(t.families, family[S]{desc, func(out chan<- prometheus.Metric, stats S, labels []string) {
		out <- prometheus.MustNewConstMetric(desc, kind, read(stats), labels...)
	}})
}

// split adds a family with one more label, whose values are the keys that read returns.
func (t *table[S]) split(kind prometheus.ValueType, name, label, help string, read func(S) map[string]uint64) {
	desc := t.desc(name, help, label)
	t.families = append(t.families, family[S]{desc, func(out chan<- prometheus.Metric, stats S, labels []string) {
		for key, n := range read(stats) {
			out <- prometheus.MustNewConstMetric(desc, kind, float64(n), append(slices.Clip(labels), key)...)
		}
	}})
}

// timing adds a summary, which is left out while nothing has been measured.
func (t *table[S]) timing(name, help string, read func(S) pool.Timing) {
	desc := t.desc(name, help)
	t.families = append(t.families, family[S]{desc, func(out chan<- prometheus.Metric, stats S, labels []string) {
		if sum := read(stats); sum.Count > 0 {
			out <- prometheus.MustNewConstSummary(desc, sum.Count, sum.Total.Seconds(), nil, labels...)
		}
	}})
}
