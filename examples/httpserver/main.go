// Httpserver serves /plaintext and /json, with a native handler or, given -std, through an http.ServeMux.
// It speaks HTTP/1 and HTTP/2 on one port, in the clear or, given a certificate, over TLS.
// On SIGINT or SIGTERM it answers the requests that have arrived, and exits.
package main

import (
	"context"
	"crypto/tls"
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
	certFile := flag.String("tls-cert", "", "serve TLS with this PEM certificate `file`")
	keyFile := flag.String("tls-key", "", "the certificate's PEM key `file`")
	flag.Parse()

	var routes http1.Handler = http1.HandlerFunc(nativeRoutes)
	if *std {
		routes = http1.Std(stdRoutes())
	}
	if err := serve(*addr, *certFile, *keyFile, routes); err != nil {
		fmt.Fprintln(os.Stderr, "httpserver:", err)
		os.Exit(1)
	}
}

func serve(addr, certFile, keyFile string, routes http1.Handler) error {
	var config http1.Config
	if certFile != "" || keyFile != "" {
		cert, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return fmt.Errorf("loading -tls-cert %q and -tls-key %q: %w", certFile, keyFile, err)
		}
		config.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	connector, err := r.Listen("tcp", addr, config.Protocol(routes))
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String())
	return r.Serve(ctx)
}
