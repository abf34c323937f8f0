// Command wharf runs those of the suite's wharf servers for which there is no example. With
// -variant leader it uses leader/follower dispatch, and with -variant refuse it refuses late work.
// -sets gives the number of SelectSets.
package main

import (
	"context"
	"flag"
	"os"
	"time"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() {
	var config reactor.Config
	flag.IntVar(&config.SelectSets, "sets", 0, "number of SelectSets; 0 is the library's default")
	work.Main(func(o work.Options) error { return run(config, o) })
}

func run(config reactor.Config, o work.Options) error {
	if o.Variant == "leader" {
		config.Dispatch = reactor.LeaderFollower
	}
	r, err := reactor.New(config)
	if err != nil {
		return err
	}
	p, err := protocol(r, o)
	if err != nil {
		return err
	}
	if _, err = r.Listen(o.Network, o.Addr, p); err != nil {
		return err
	}
	return r.Serve(context.Background())
}

func protocol(r *reactor.Reactor, o work.Options) (endpoint.Protocol, error) {
	lines := codec.Lines(work.MaxMessage)
	switch {
	case o.Service != "":
		s, err := newService(r, o)
		return endpoint.Protocol{Codec: lines, Open: s}, err
	case o.Lines:
		return endpoint.Protocol{Codec: lines, Handler: &app{file: o.File, refuses: o.Variant == "refuse", group: endpoint.Group{Codec: lines}}}, nil
	}
	return endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)}, nil
}

// patience is how long a Spin message may have waited before it is refused.
const patience = 10 * time.Millisecond

// app is the counterpart of the peers' work.App.
type app struct {
	file    string
	refuses bool
	group   endpoint.Group
}

func (a *app) OnMessage(c *endpoint.Conn, msg []byte) error {
	switch msg[0] {
	case work.Sleep:
		time.Sleep(work.SleepTime)
	case work.Compute:
		work.Burn(msg)
	case work.Go:
		kept := keptForGo(msg)
		return c.Go(func() error {
			work.Burn(kept)
			return c.Send(kept)
		})
	case work.Spin:
		if a.refuses && waited(c) > patience {
			return c.Send(append([]byte{work.Refused}, msg[1:]...))
		}
		work.KeepBusy()
	case work.Join:
		if err := a.group.Join(c); err != nil {
			return err
		}
	case work.Broadcast:
		return a.group.Broadcast(msg)
	case work.File:
		return a.sendFile(c)
	}
	return c.Send(msg)
}

func (a *app) sendFile(c *endpoint.Conn) error {
	f, err := os.Open(a.file)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return c.SendFile(f, 0, info.Size())
}
