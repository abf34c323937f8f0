// Command wharf runs those of the suite's wharf servers for which there is no example. With
// -variant leader it uses leader/follower dispatch. With -variant read or parts its echo loops on
// Read, or writes each reply in two parts. -sets gives the number of SelectSets.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/datagram"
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
	if o.Network == "udp" {
		_, err = r.ListenPacket(o.Network, o.Addr, datagram.Protocol{Handler: packets(o)})
	} else {
		err = listen(r, o)
	}
	if err != nil {
		return err
	}
	return r.Serve(context.Background())
}

func listen(r *reactor.Reactor, o work.Options) error {
	var p endpoint.Protocol
	if o.Service == "" {
		p = protocol(o)
	} else if s, err := newService(r, o); err != nil {
		return err
	} else if o.WebSocket {
		p = s.overWebSocket()
	} else {
		p = s.overLines()
	}
	if o.Cert != "" {
		cert, err := tls.LoadX509KeyPair(o.Cert, o.Key)
		if err != nil {
			return err
		}
		p.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	}
	_, err := r.Listen(o.Network, o.Addr, p)
	return err
}

func packets(o work.Options) datagram.HandlerFunc {
	if o.Service != work.Workers {
		return func(p *datagram.Packet) error { return p.Reply(p.Data) }
	}
	writers := work.Writers()
	return func(p *datagram.Packet) error {
		kept, from := bytes.Clone(p.Data), p.Peer()
		writers <- func() {
			if err := from.Send(kept); err != nil {
				slog.Error("replying", "err", err)
			}
		}
		return nil
	}
}

func protocol(o work.Options) endpoint.Protocol {
	if o.Codec == "json" {
		return endpoint.Protocol{Codec: codec.Lines(work.MaxMessage), Handler: endpoint.JSON(endpoint.SendJSON[work.Record])}
	}
	framing := map[string]endpoint.Codec{
		"lines":     codec.Lines(work.MaxMessage),
		"crlf":      codec.CRLFLines(work.MaxMessage),
		"delimiter": codec.Delimited("\x00", work.MaxMessage),
		"fixed":     codec.Fixed(work.FixedSize),
		"length":    codec.LengthPrefix(4, work.MaxMessage),
		"varint":    codec.Varint(work.MaxMessage),
		"mqtt":      codec.MQTT(work.MaxMessage),
		"split":     codec.Split(bufio.ScanLines, "\n", work.MaxMessage),
	}[o.Codec]
	if framing == nil {
		return endpoint.Protocol{Handler: echo(o.Variant)}
	}
	return endpoint.Protocol{Codec: framing, Handler: &app{o.File, work.Writers(), endpoint.Group{Codec: framing}}}
}

func echo(variant string) endpoint.HandlerFunc {
	switch variant {
	case "read":
		return func(c *endpoint.Conn, first []byte) error {
			_, err := io.Copy(c, io.MultiReader(bytes.NewReader(first), c))
			return err
		}
	case "parts":
		return func(c *endpoint.Conn, data []byte) error {
			return errors.Join(c.Send(data[:len(data)/2]), c.Send(data[len(data)/2:]))
		}
	}
	return (*endpoint.Conn).Send
}

// app is the counterpart of the peers' work.App.
type app struct {
	file    string
	writers chan<- func()
	group   endpoint.Group
}

func (a *app) OnMessage(c *endpoint.Conn, msg []byte) error {
	switch msg[0] {
	case work.Sleep:
		time.Sleep(work.SleepTime)
	case work.Compute:
		work.Burn(msg)
	case work.Async:
		kept := bytes.Clone(msg)
		a.writers <- func() {
			if err := c.Send(kept); err != nil {
				c.Abort(err)
			}
		}
		return nil
	case work.Timer:
		kept := bytes.Clone(msg)
		c.AfterFunc(work.TimerDelay, func() error { return c.Send(kept) })
		return nil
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
