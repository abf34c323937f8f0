// Example is an echo server that can be looked into. On a second address, which is
// loopback unless -admin says otherwise, it serves:
//
//	/metrics       for Prometheus
//	/debug/conns   every live connection, the stuck ones first
//	/debug/pprof/  profiles and stacks
//
// Those pages have no password, and show clients' addresses and the program's insides.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	_ "net/http/pprof" // adds its pages to http.DefaultServeMux
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/metrics"
	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", ":9000", "`address` to echo on")
	admin := flag.String("admin", "127.0.0.1:6060", "`address` for the metrics, the dump and pprof")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx, slog.Default(), *addr, *admin); err != nil {
		fmt.Fprintln(os.Stderr, "example:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, log *slog.Logger, addr, admin string) error {
	r, err := reactor.New(reactor.Config{Logger: log})
	if err != nil {
		return err
	}
	defer r.Close()
	connector, err := r.Listen("tcp", addr, endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)})
	if err != nil {
		return err
	}

	// On net/http, so that the pages still answer when every worker of r is stuck.
	listener, err := net.Listen("tcp", admin)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: pages(r), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()

	log.Info("listening", "addr", connector.Addr().String(), "admin", listener.Addr().String())
	return r.Serve(ctx)
}

func pages(r *reactor.Reactor) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(r))
	mux := http.NewServeMux()
	// The default registry has the runtime's and the process's metrics.
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{registry, prometheus.DefaultGatherer}, promhttp.HandlerOpts{}))
	mux.Handle("/debug/pprof/", http.DefaultServeMux)
	mux.HandleFunc("GET /debug/conns", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_ = r.Dump(w) // It fails only if the client has gone.
	})
	return mux
}
