// Httpserver serves /plaintext and /json, with a native handler or, given -std, through an http.ServeMux.
// On SIGINT or SIGTERM it answers the requests that have arrived, and exits.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", ":8080", "`address` to listen on")
	std := flag.Bool("std", false, "serve through net/http's ServeMux")
	flag.Parse()

	var routes http1.Handler = http1.HandlerFunc(nativeRoutes)
	if *std {
		routes = http1.Std(stdRoutes())
	}
	if err := serve(*addr, routes); err != nil {
		fmt.Fprintln(os.Stderr, "httpserver:", err)
		os.Exit(1)
	}
}

func serve(addr string, routes http1.Handler) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	connector, err := r.Listen("tcp", addr, http1.Protocol(routes))
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String())
	return r.Serve(ctx)
}
