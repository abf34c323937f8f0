// Wsecho sends every WebSocket message back, on any path, and accepts compression.
//
//	go run ./examples/wsecho -addr 127.0.0.1:9001
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

func protocol() endpoint.Protocol {
	upgrader := &websocket.Upgrader{Compress: true, MaxMessage: 16 << 20}
	echo := websocket.HandlerFunc(func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
		return c.Send(kind, msg)
	})
	return http1.Protocol(upgrader.Handler(echo))
}

func main() {
	addr := flag.String("addr", ":9001", "`address` to listen on")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx, *addr); err != nil {
		fmt.Fprintln(os.Stderr, "wsecho:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, addr string) error {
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
