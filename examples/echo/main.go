// Echo sends every byte back. On SIGINT or SIGTERM it answers what has arrived, and exits.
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

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// echo is the whole protocol. It may block, and nobody else would wait. A client
// that does not read is not read from, so memory stays bounded and no byte is lost.
func echo(c *endpoint.Conn, msg []byte) error { return c.Send(msg) }

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "echo:", err)
		os.Exit(1)
	}
}

func run() error {
	addr := flag.String("addr", ":9000", "`address` to listen on")
	busyPoll := flag.Duration("busy-poll", 0, "keep polling this long before sleeping: shorter round trips for more CPU")
	certFile := flag.String("tls-cert", "", "serve TLS with this PEM certificate `file`")
	keyFile := flag.String("tls-key", "", "the certificate's PEM key `file`")
	flag.Parse()

	protocol := endpoint.Protocol{Handler: endpoint.HandlerFunc(echo)}
	if *certFile != "" || *keyFile != "" {
		cert, err := tls.LoadX509KeyPair(*certFile, *keyFile)
		if err != nil {
			return fmt.Errorf("loading -tls-cert %q and -tls-key %q: %w", *certFile, *keyFile, err)
		}
		protocol.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{BusyPoll: *busyPoll})
	if err != nil {
		return err
	}
	defer r.Close()
	connector, err := r.Listen("tcp", *addr, protocol)
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String())
	return r.Serve(ctx)
}
