// Command broker is a publish-subscribe server that speaks core NATS: CONNECT, PING, PUB, SUB
// and UNSUB, with wildcards, queue groups, and request and reply. NATS clients work with it.
//
//	go run ./examples/broker
//	printf 'SUB news.* 1\nPUB news.today 5\nhello\n' | nc localhost 4222
//
// With -ws ADDR it serves the same subjects over WebSocket too, for browsers and ws:// URLs.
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
	"net"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:4222", "address to listen on")
	wsAddr := flag.String("ws", "", "`address` to listen on for WebSocket clients; none by default")
	maxPending := flag.Int("max-pending", 64<<20, "how many `bytes` a subscriber may fall behind")
	flag.Parse()
	if err := run(*addr, *wsAddr, *maxPending); err != nil {
		fmt.Fprintln(os.Stderr, "broker:", err)
		os.Exit(1)
	}
}

func run(addr, wsAddr string, maxPending int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	nats := protocol(new(subjects), maxPending, 2*time.Minute)
	connector, err := r.Listen("tcp", addr, nats)
	if err != nil {
		return err
	}
	if wsAddr != "" {
		web, err := r.Listen("tcp", wsAddr, overWebSocket(nats))
		if err != nil {
			return err
		}
		slog.Info("listening for WebSocket", "addr", web.Addr().String())
	}
	slog.Info("listening", "addr", connector.Addr().String())
	return r.Serve(ctx)
}

// overWebSocket serves p on any path. Of web pages, only those of this machine may connect: with no
// authentication, any site that its user visits could otherwise read every subject.
func overWebSocket(p endpoint.Protocol) endpoint.Protocol {
	upgrader := websocket.Upgrader{AllowOrigin: isLocal}
	return http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		_, _ = upgrader.Switch(w, r, p) // A refusal has been answered.
	}))
}

func isLocal(origin string) bool {
	u, err := url.Parse(origin)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}
