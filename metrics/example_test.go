package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wharf/wharf/metrics"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func ExampleNewCollector() {
	r, err := reactor.New(reactor.Config{Pool: pool.Config{Max: 200}})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	registry := prometheus.NewRegistry() // A server would hand it to promhttp.HandlerFor.
	registry.MustRegister(metrics.NewCollector(r))

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "wharf_pool_max_workers" {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: wharf_pool_max_workers 200
}
