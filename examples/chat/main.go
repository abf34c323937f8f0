// Chat is one room for people in terminals and in browsers.
//
//	go run ./examples/chat -addr 127.0.0.1:9000 -web 127.0.0.1:8080
//	nc 127.0.0.1 9000
//
// The first line is a nickname, each later one goes to everyone, and "bye"
// leaves. Without -web the page is served on a free port, which is logged.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", ":9000", "`address` for nc and telnet")
	web := flag.String("web", "", "`address` of the web page (default: a free port on the host of -addr)")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx, *addr, *web); err != nil {
		fmt.Fprintln(os.Stderr, "chat:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, addr, web string) error {
	if web == "" {
		host, _, err := net.SplitHostPort(addr)
		if err != nil {
			return err
		}
		web = net.JoinHostPort(host, "0")
	}
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()

	shared := newRoom()
	terminals, err := r.Listen("tcp", addr, terminalProtocol(shared))
	if err != nil {
		return err
	}
	browsers, err := r.Listen("tcp", web, webProtocol(shared))
	if err != nil {
		return err
	}
	page := *browsers.Addr().(*net.TCPAddr)
	if page.IP.IsUnspecified() {
		page.IP = net.IPv4(127, 0, 0, 1) // a link that a browser will open
	}
	slog.Info("listening", "addr", terminals.Addr().String())
	slog.Info("web page", "url", "http://"+page.String()+"/")
	return r.Serve(ctx)
}
