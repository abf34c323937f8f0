// Command proxy forwards each TCP connection to another address, with
// back-pressure and half-close passed through in both directions.
//
//	go run ./examples/proxy -addr 127.0.0.1:9001 -to 127.0.0.1:9000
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
	"time"

	"golang.org/x/time/rate"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

const dialTimeout = 10 * time.Second

func main() {
	addr := flag.String("addr", "127.0.0.1:9001", "address to listen on")
	to := flag.String("to", "", "`host:port` to forward to (required)")
	perSecond := flag.Uint("rate", 0, "most `bytes` a second in each direction of each connection; 0 is no limit")
	flag.Parse()
	if err := run(*addr, *to, *perSecond); err != nil {
		fmt.Fprintln(os.Stderr, "proxy:", err)
		os.Exit(1)
	}
}

func run(addr, to string, perSecond uint) error {
	if _, _, err := net.SplitHostPort(to); err != nil {
		return fmt.Errorf("-to needs the host:port to forward to: %w", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	connector, err := r.Listen("tcp", addr, forward(r, to, perSecond))
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String(), "to", to)
	return r.Serve(ctx)
}

func forward(r *reactor.Reactor, to string, perSecond uint) endpoint.Protocol {
	dialer := &net.Dialer{Timeout: dialTimeout}
	// Open may block. What the client sends meanwhile waits in its socket.
	return endpoint.Protocol{Open: func(client *endpoint.Conn) (endpoint.Handler, error) {
		backend, err := r.DialWith(client.Context(), dialer, "tcp", to, endpoint.Protocol{})
		if err != nil {
			slog.Warn("cannot reach the backend", "client", client.RemoteAddr(), "err", err)
			return nil, err
		}
		if perSecond > 0 {
			endpoint.LimitInput(client, limiter(perSecond))
			endpoint.LimitOutput(client, limiter(perSecond))
		}
		return nil, endpoint.Pipe(client, backend)
	}}
}

// limiter allows bursts of a fiftieth of a second.
func limiter(perSecond uint) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), int(max(perSecond/50, 1)))
}
