package transport

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// A net.PacketConn cannot be asked whether it is empty. ReadLast takes it to be once
	// quietReads reads in a row have each waited quietTime, and gives up after LastReadTime.
	quietReads, quietTime = 2, 10 * time.Millisecond
	// LastReadTime is how long the last reads of such a connection may take.
	LastReadTime = 200 * time.Millisecond
	// maxFailedReads ends them sooner if every read fails at once, as on a closed connection.
	maxFailedReads = 10_000
	// maxPayload4 is the most that a datagram carries over IPv4.
	maxPayload4 = 65507
)

// netPackets serves any net.PacketConn through its own methods.
type netPackets struct {
	// Fixed.
	net.PacketConn
	PacketConfig
	udp   *net.UDPConn // if it is package net's own, which has control messages and does not allocate
	close func() error

	// Reader only.
	batch    [1]socket.Datagram
	room     [socket.MaxPayload]byte // Systems differ in how they report a datagram that was cut short.
	controls socket.ControlSpace
}

func newNetPackets(conn net.PacketConn, cfg PacketConfig) *netPackets {
	udp, _ := conn.(*net.UDPConn)
	return &netPackets{PacketConn: conn, PacketConfig: cfg, udp: udp, close: sync.OnceValue(conn.Close)}
}

func (p *netPackets) Read() error { return p.read(false) }

func (p *netPackets) ReadLast() {
	end := time.Now().Add(LastReadTime)
	for quiet, failed := 0, 0; quiet < quietReads && failed < maxFailedReads && time.Now().Before(end); {
		deadline := time.Now().Add(quietTime)
		_ = p.SetReadDeadline(deadline) // It has worked for the Read before.
		switch err := p.read(true); {
		case err == nil:
			quiet = 0
		case time.Now().Before(deadline): // A wrapper may refuse one datagram, and have more behind it.
			failed++
		default:
			quiet++
		}
	}
}

func (p *netPackets) read(last bool) error {
	n, controls, from, err := p.readFrom()
	if err != nil {
		return socket.Named(err)
	}
	remote, err := socket.AddrFrom(from)
	if err != nil {
		return err
	}
	p.batch[0] = socket.Datagram{Data: p.room[:n], Path: socket.Path{Remote: remote, Local: socket.Destination(p.controls.Bytes()[:controls])}}
	p.Receiver(p.batch[:], last)
	return nil
}

func (p *netPackets) readFrom() (n, controls int, from netip.AddrPort, err error) {
	if p.udp != nil {
		n, controls, _, from, err = p.udp.ReadMsgUDPAddrPort(p.room[:], p.controls.Bytes())
		return n, controls, from, err
	}
	n, addr, err := p.ReadFrom(p.room[:])
	udp, ok := addr.(*net.UDPAddr)
	if !ok && err == nil {
		err = fmt.Errorf("the sender's address is a %T, not a *net.UDPAddr", addr)
	}
	return n, 0, udp.AddrPort(), err
}

// Abort closes the connection, since nothing else is sure to end a WriteTo. No datagram waits to be sent.
func (p *netPackets) Abort()                      { _ = p.close() }
func (p *netPackets) Close() error                { return p.close() }
func (*netPackets) Batches(int, socket.Addr) bool { return false }
func (*netPackets) Dropped() uint32               { return 0 }
func (p *netPackets) NewWriter() PacketWriter     { return &netWriter{socket: p} }

type netWriter struct {
	socket   *netPackets
	controls socket.ControlSpace
}

func (w *netWriter) Send(batch []socket.Datagram) {
	_ = w.socket.SetWriteDeadline(time.Now().Add(sendTimeout))
	for i := range batch {
		d := &batch[i]
		d.Err = socket.Named(w.send(d))
		for retries := 0; mayBeNews(d.Err) && retries < newsRetries; retries++ {
			d.Err = socket.Named(w.send(d))
		}
	}
}

func (w *netWriter) send(d *socket.Datagram) (err error) {
	p, to := w.socket, d.Remote.AddrPort()
	switch {
	case len(d.Data) > socket.MaxPayload || len(d.Data) > maxPayload4 && d.Remote.Is4():
		return syscall.EMSGSIZE
	case p.udp == nil:
		_, err = p.WriteTo(d.Data, net.UDPAddrFromAddrPort(to))
	case p.udp.RemoteAddr() != nil:
		if peer := p.udp.RemoteAddr().(*net.UDPAddr).AddrPort(); peer.Port() != to.Port() || peer.Addr().As16() != d.Remote.IP {
			return net.ErrWriteToConnected
		}
		_, err = p.udp.Write(d.Data)
	default:
		ipv6 := len(p.LocalAddr().(*net.UDPAddr).IP) == net.IPv6len
		if source := w.controls.Source(d.Local, ipv6); source != nil {
			// If the system refuses the source, as it does a broadcast address, it may choose one.
			if _, _, err = p.udp.WriteMsgUDPAddrPort(d.Data, source, to); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
		}
		_, err = p.udp.WriteToUDPAddrPort(d.Data, to)
	}
	return err
}
