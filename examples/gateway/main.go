// Command gateway is a server of the kind that devices and apps stay connected
// to: length-prefixed frames, a login with a timeout, a lookup that blocks,
// pushes from another goroutine, and a shutdown that loses nothing.
//
//	go run ./examples/gateway
//	go run ./examples/gateway/client -token ada-token
//
// A frame is a 4-byte big-endian length and that many bytes. A client's first
// frame is its token, answered with "welcome NAME" or "denied". Each later frame
// is answered with "NAME: FRAME", and "tick N" is pushed to all who are logged in.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

var errLoginTimeout = errors.New("no login in time")

// gateway is all the plumbing there is.
func gateway(online *endpoint.Group, loginTimeout time.Duration) endpoint.Protocol {
	open := func(c *endpoint.Conn) (endpoint.Handler, error) {
		timeout := c.AfterFunc(loginTimeout, func() error { return errLoginTimeout })
		return endpoint.HandlerFunc(func(c *endpoint.Conn, token []byte) error {
			timeout.Stop()
			name, err := lookup(c.Context(), string(token)) // blocks this connection only
			if err != nil {
				return errors.Join(err, c.Send([]byte("denied")))
			}
			return errors.Join(c.SetHandler(user(name)), c.Send([]byte("welcome "+name)), online.Join(c))
		}), nil
	}
	return endpoint.Protocol{Codec: codec.LengthPrefix(4, 64<<10), Open: open}
}

// user handles the frames that follow a login.
type user string

func (u user) OnMessage(c *endpoint.Conn, request []byte) error {
	return c.Send(fmt.Appendf(nil, "%s: %s", u, request))
}

// lookup stands for a query to a database.
func lookup(ctx context.Context, token string) (name string, err error) {
	select {
	case <-time.After(20 * time.Millisecond):
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	if name, ok := map[string]string{"ada-token": "ada", "bob-token": "bob"}[token]; ok {
		return name, nil
	}
	return "", errors.New("unknown token")
}

// push stands for whatever has news for the clients: any goroutine may broadcast.
func push(ctx context.Context, online *endpoint.Group, every time.Duration) {
	for n := 1; ; n++ {
		select {
		case <-time.After(every):
		case <-ctx.Done():
			return
		}
		if err := online.Broadcast(fmt.Appendf(nil, "tick %d", n)); err != nil {
			slog.Error("push failed", "err", err)
		}
	}
}

func main() {
	addr := flag.String("addr", "127.0.0.1:9000", "address to listen on")
	loginTimeout := flag.Duration("login-timeout", 5*time.Second, "how long a client has to send its token")
	flag.Parse()
	if err := run(*addr, *loginTimeout); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

func run(addr string, loginTimeout time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	var online endpoint.Group
	connector, err := r.Listen("tcp", addr, gateway(&online, loginTimeout))
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", connector.Addr().String())
	go push(ctx, &online, 5*time.Second)
	return r.Serve(ctx)
}
