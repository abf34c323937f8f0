// Command kv is an in-memory key-value server that speaks the Redis protocol,
// on the codec in examples/resp. It knows PING, ECHO, GET, SET, DEL, INCR and QUIT.
//
//	go run ./examples/kv
//	redis-cli set greeting hello
//
// It does far less than Redis. It runs nothing inside MULTI, or after SELECT of a
// database other than 0. It has no authentication and no bound on what it stores,
// so it listens on loopback unless told otherwise.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:6379", "address to listen on")
	flag.Parse()
	if err := run(*addr); err != nil {
		fmt.Fprintln(os.Stderr, "kv:", err)
		os.Exit(1)
	}
}

func run(addr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	connector, err := r.Listen("tcp", addr, protocol())
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String())
	return r.Serve(ctx)
}
