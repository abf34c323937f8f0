// Command broker is a publish-subscribe server that speaks core NATS: CONNECT, PING, PUB, SUB
// and UNSUB, with wildcards, queue groups, and request and reply. NATS clients work with it.
//
//	go run ./examples/broker
//	printf 'SUB news.* 1\nPUB news.today 5\nhello\n' | nc localhost 4222
//
// A subscriber that falls behind is dropped, so that it reconnects, and delays nobody.
//
// It does far less than nats-server: no headers, clusters, JetStream or monitoring. It has no
// authentication, so it listens on loopback unless told otherwise.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:4222", "address to listen on")
	maxPending := flag.Int("max-pending", 64<<20, "how many `bytes` a subscriber may fall behind")
	flag.Parse()
	if err := run(*addr, *maxPending); err != nil {
		fmt.Fprintln(os.Stderr, "broker:", err)
		os.Exit(1)
	}
}

func run(addr string, maxPending int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	connector, err := r.Listen("tcp", addr, protocol(new(subjects), maxPending, 2*time.Minute))
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String())
	return r.Serve(ctx)
}
