// Command redisproxy spreads keys over several Redis servers. All its clients share one
// connection to each, through package client.
//
//	go run ./examples/redisproxy -backend 127.0.0.1:6379,127.0.0.1:6380
//	redis-cli -p 7379 set greeting hello
//
// It does less than twemproxy or Redis Cluster. It passes on the commands that name their keys
// and neither block nor leave state on a connection, and refuses one whose keys are on different
// backends. Changing the list of backends moves most keys. It has no authentication, so it listens
// on loopback unless told otherwise.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/wharf/wharf/reactor"
)

func main() {
	var backends []string
	addr := flag.String("addr", "127.0.0.1:7379", "address to listen on")
	timeout := flag.Duration("timeout", 5*time.Second, "how long a backend may stay mute")
	flag.Func("backend", "`addresses` of Redis servers, with commas between them; may be repeated", func(list string) error {
		for backend := range strings.SplitSeq(list, ",") {
			backend = strings.TrimSpace(backend)
			if _, _, err := net.SplitHostPort(backend); err != nil {
				return err
			}
			backends = append(backends, backend)
		}
		return nil
	})
	flag.Parse()
	if err := run(*addr, backends, *timeout); err != nil {
		fmt.Fprintln(os.Stderr, "redisproxy:", err)
		os.Exit(1)
	}
}

func run(addr string, backends []string, timeout time.Duration) error {
	if flag.NArg() > 0 { // Ignoring a backend would put keys on the wrong ones.
		return fmt.Errorf("unexpected argument %q: put commas between the backends", flag.Arg(0))
	} else if len(backends) == 0 {
		return errors.New("-backend is missing")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	var shards shards
	for _, backend := range backends {
		c, err := dial(r, backend, timeout)
		if err != nil {
			return err
		}
		defer c.Close()
		shards = append(shards, c)
	}
	connector, err := r.Listen("tcp", addr, protocol(shards))
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String())
	return r.Serve(ctx)
}
