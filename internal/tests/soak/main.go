//go:build linux

// Soak runs a real server process under mixed, byte-checked traffic and hostile
// conditions, prints each figure beside its limit, and fails if one is missed.
//
//	go run ./internal/tests/soak -time 10m
//	go run ./internal/tests/soak -time 15s -dispatch leader
//	sudo go run ./internal/tests/soak -netns
//
// The time is divided into rounds of about a minute, each of which visits every
// state, so a run takes some twenty seconds at the least. A figure is the worst of all
// rounds. Traffic stays on loopback, or between two network namespaces made for it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// The program runs itself in these roles.
const (
	roleServer = "server"
	roleQuiet  = "quiet"  // the connection beside the floods
	roleRemote = "remote" // the clients, inside their namespace
)

type options struct {
	time     time.Duration
	dispatch string
	seed     uint64
	strict   bool
	netns    bool

	role      string
	dir       string
	addr      string
	namespace string // the server's
	patience  time.Duration
}

func main() {
	var o options
	flag.DurationVar(&o.time, "time", 15*time.Second, "how long to run")
	flag.StringVar(&o.dispatch, "dispatch", "queued", "the server's dispatch mode: queued or leader")
	flag.Uint64Var(&o.seed, "seed", 1, "seeds the traffic")
	flag.BoolVar(&o.strict, "strict", false, "enforce the timing figures too, which needs a quiet machine")
	flag.BoolVar(&o.netns, "netns", false, "run packet loss and a vanished peer between two network namespaces instead (needs root, ip and nft)")
	flag.StringVar(&o.role, "role", "", "internal: which child process this is")
	flag.StringVar(&o.dir, "dir", "", "internal: where the server puts its Unix socket")
	flag.StringVar(&o.addr, "addr", "", "internal: where the quiet connection goes")
	flag.StringVar(&o.namespace, "namespace", "", "internal: the server's network namespace")
	flag.DurationVar(&o.patience, "patience", 0, "internal: shortens the server's timeouts")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if _, known := o.mode(); !known {
		return fmt.Errorf("-dispatch is %q: want queued or leader", o.dispatch)
	}
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: the duration goes after -time", flag.Arg(0))
	case o.time <= 0:
		return errors.New("-time must be positive")
	case o.role == roleServer:
		return serve(ctx, o)
	case o.role == roleQuiet:
		return timeRoundTrips(o.addr)
	case o.role == roleRemote:
		return judge(ctx, o, (*soak).remote)
	case o.role != "":
		return fmt.Errorf("-role is %q, and is not for use by hand", o.role)
	case o.netns:
		return runInNamespaces(ctx, o)
	}
	return judge(ctx, o, (*soak).local)
}

// args passes the user's choices on to a child.
func (o options) args(role string) []string {
	return []string{
		"-role", role, "-time", o.time.String(), "-dispatch", o.dispatch, "-namespace", o.namespace,
		fmt.Sprint("-seed=", o.seed), fmt.Sprint("-strict=", o.strict), "-patience", o.patience.String(),
	}
}

// judge runs a plan, and prints its figures even if it broke off.
func judge(ctx context.Context, o options, plan func(*soak, context.Context) error) error {
	s := &soak{options: o}
	err := plan(s, ctx)
	s.note("replies checked", float64(s.replies.Load()), "")
	s.note("bytes checked", mib(s.checked.Load()), "MiB")
	return errors.Join(err, s.print(os.Stdout, o.strict))
}
