// Burst answers each datagram with several of one size. The request's first byte says how many, and
// the next two how large. The -variant chooses the server: wharf, net with a call for each
// datagram, or net with UDP_SEGMENT set by hand.
package main

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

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
		return onNet(o.Addr, text, o.Variant == "segment")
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

func onNet(addr string, text []byte, segment bool) error {
	c, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)))
	if err != nil {
		return err
	}
	if err := c.SetReadBuffer(4 << 20); err != nil {
		return err
	}
	failed := make(chan error)
	for range runtime.GOMAXPROCS(0) {
		go func() { failed <- serve(c, text, segment) }()
	}
	return <-failed
}

func serve(c *net.UDPConn, text []byte, segment bool) error {
	request := make([]byte, 64<<10)
	control := make([]byte, unix.CmsgSpace(2))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
	header.Level, header.Type = unix.IPPROTO_UDP, unix.UDP_SEGMENT
	header.SetLen(unix.CmsgLen(2))
	for {
		n, from, err := c.ReadFromUDPAddrPort(request)
		if err != nil {
			return err
		}
		reply, size := answer(request[:n], text)
		if segment {
			binary.NativeEndian.PutUint16(control[unix.CmsgLen(0):], uint16(size))
			_, _, err = c.WriteMsgUDPAddrPort(reply, control, from)
		} else {
			for ; len(reply) > 0 && err == nil; reply = reply[size:] {
				_, err = c.WriteToUDPAddrPort(reply[:size], from)
			}
		}
		if err != nil {
			return err
		}
	}
}
