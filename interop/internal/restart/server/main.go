// Command server is the instance that the restart tests stop and start. It
// prints "began ID" for each line ID that it receives, takes a moment, and
// answers "ID CLIENT-ADDRESS PID".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", "", "address to listen on behind a balancer; without it, adopt the socket that systemd passes")
	flag.Parse()
	if err := run(*addr); err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func run(addr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	var connector *reactor.Connector
	if addr == "" {
		connector, err = inherit(r, endpoint.Protocol{Codec: codec.Lines(64), Handler: patient{answer}})
	} else {
		connector, err = r.ListenWith("tcp", addr,
			endpoint.Protocol{Codec: codec.Lines(64), Handler: endpoint.HandlerFunc(answer)},
			reactor.ConnectorConfig{Preamble: proxyproto.Preamble{Trusted: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}})
	}
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr())
	return r.Serve(ctx)
}

func inherit(r *reactor.Reactor, protocol endpoint.Protocol) (*reactor.Connector, error) {
	listeners, err := activation.Listeners()
	if err != nil {
		return nil, err
	}
	if len(listeners) != 1 || listeners[0] == nil {
		return nil, errors.New("systemd did not pass exactly one listening socket")
	}
	return r.Adopt(listeners[0], protocol)
}

func answer(c *endpoint.Conn, id []byte) error {
	fmt.Printf("began %s\n", id)
	time.Sleep(2 * time.Millisecond) // so that a shutdown finds requests in progress
	return c.Send(fmt.Appendf(nil, "%s %s %d", id, c.RemoteAddr(), os.Getpid()))
}

// patient keeps serving during a shutdown until its client leaves, so even a
// request that was still on its way is answered.
type patient struct{ endpoint.HandlerFunc }

func (patient) OnShutdown(*endpoint.Conn) error { return nil }
