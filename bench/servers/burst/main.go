// Burst answers each datagram with several of one size. The request's first byte says how many, and
// the next two how large. It runs on wharf, or with -variant net on net, with a call for each datagram.
package main

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"

	"github.com/wharf/wharf/bench/load"
	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/reactor"
)

func main() {
	text := load.Text(64 << 10)
	work.Main(func(o work.Options) error {
		if o.Variant == "" {
			return onWharf(o.Addr, text)
		}
		return onNet(o.Addr, text)
	})
}

// answer returns the part of text that a request asks for, and the size of its datagrams.
func answer(request, text []byte) (reply []byte, size int) {
	if len(request) < 3 {
		return text[:1], 1 // The suite asks whether the server is up.
	}
	size = int(binary.BigEndian.Uint16(request[1:]))
	return text[:int(request[0])*size], size
}

func onWharf(addr string, text []byte) error {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	burst := func(p *datagram.Packet) (err error) {
		for reply, size := answer(p.Data, text); len(reply) > 0 && err == nil; reply = reply[size:] {
			err = p.Reply(reply[:size])
		}
		return err
	}
	if _, err := r.ListenPacket("udp", addr, datagram.Protocol{Handler: datagram.HandlerFunc(burst)}); err != nil {
		return err
	}
	return r.Serve(context.Background())
}

func onNet(addr string, text []byte) error {
	c, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)))
	if err != nil {
		return err
	}
	if err := c.SetReadBuffer(4 << 20); err != nil {
		return err
	}
	failed := make(chan error)
	for range runtime.GOMAXPROCS(0) {
		go func() { failed <- serve(c, text) }()
	}
	return <-failed
}

func serve(c *net.UDPConn, text []byte) error {
	request := make([]byte, 64<<10)
	for {
		n, from, err := c.ReadFromUDPAddrPort(request)
		if err != nil {
			return err
		}
		for reply, size := answer(request[:n], text); len(reply) > 0; reply = reply[size:] {
			if _, err = c.WriteToUDPAddrPort(reply[:size], from); err != nil {
				return err
			}
		}
	}
}
