// Scraped prints the names of a Reactor's metrics.
package main

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wharf/wharf/metrics"
	"github.com/wharf/wharf/reactor"
)

func main() {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	prometheus.MustRegister(metrics.NewCollector(r))
	families, err := prometheus.DefaultGatherer.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		fmt.Println(family.GetName())
	}
}
