package transport

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// A net.PacketConn cannot be asked whether it is empty. Drain takes it to be once
	// quietReads reads in a row have each waited quietTime, and gives up after drainTime.
	quietReads, quietTime, drainTime = 2, 10 * time.Millisecond, 200 * time.Millisecond
	// maxPayload4 is the most that a datagram carries over IPv4.
	maxPayload4 = 65507
)

// netPackets serves any net.PacketConn, with one goroutine that blocks in its ReadFrom.
type netPackets struct {
	// Fixed.
	PacketConfig
	conn  net.PacketConn
	close func()
	done  chan struct{} // closed when the reader has returned

	// If conn is package net's own, it has calls that do not allocate, and control messages.
	udp                       *net.UDPConn
	ipv6, wildcard, connected bool

	draining atomic.Bool

	mu      sync.Mutex // held while the Receiver is called, so that no call follows stop
	stopped bool
}

func newNetPackets(conn net.PacketConn, cfg PacketConfig) *netPackets {
	return &netPackets{PacketConfig: cfg, conn: conn, close: sync.OnceFunc(func() { _ = conn.Close() }), done: make(chan struct{})}
}

func (p *netPackets) Start() error {
	_ = p.conn.SetDeadline(time.Time{}) // An adopted one may have come with a deadline.
	p.Streams.add(1)
	go p.readAll()
	return nil
}

func (p *netPackets) readAll() {
	defer p.Streams.add(-1)
	defer close(p.done)
	var (
		batch    [1]socket.Datagram
		controls socket.ControlSpace
	)
	// Room for any datagram, since systems differ in how they report one that was cut short.
	room := make([]byte, socket.MaxPayload)
	for quiet := 0; quiet < quietReads; {
		last := p.draining.Load()
		if last {
			_ = p.conn.SetReadDeadline(time.Now().Add(quietTime))
		}
		n, path, err := p.readOne(room, &controls)
		if errors.Is(err, os.ErrDeadlineExceeded) && p.draining.Load() {
			if last {
				quiet++
			}
			continue
		}
		quiet, batch[0] = 0, socket.Datagram{Data: room[:min(n, p.MaxSize)], Size: n, Path: path}
		if !p.deliver(batch[:], last, err) || errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(readRetry)
		}
	}
}

func (p *netPackets) readOne(room []byte, controls *socket.ControlSpace) (n int, path socket.Path, err error) {
	var from netip.AddrPort
	switch {
	case p.wildcard:
		var used int
		if n, used, _, from, err = p.udp.ReadMsgUDPAddrPort(room, controls.Bytes()); err == nil {
			path.Local = socket.Destination(controls.Bytes()[:used])
		}
	case p.udp != nil:
		n, from, err = p.udp.ReadFromUDPAddrPort(room)
	default:
		var addr net.Addr
		n, addr, err = p.conn.ReadFrom(room)
		if udp, ok := addr.(*net.UDPAddr); ok {
			from = udp.AddrPort()
		} else if err == nil {
			err = fmt.Errorf("the sender's address is a %T, not a *net.UDPAddr", addr)
		}
	}
	if err != nil {
		return 0, path, socket.Named(err)
	}
	path.Remote, err = socket.AddrFrom(from)
	return n, path, err
}

// deliver reports false once the reading has ended.
func (p *netPackets) deliver(batch []socket.Datagram, last bool, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.stopped:
	case err != nil:
		p.Receiver.ReadFailed(err)
	default:
		p.Receiver.Received(batch, last)
	}
	return !p.stopped
}

func (p *netPackets) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
}

func (p *netPackets) Drain() {
	if !p.draining.Swap(true) {
		_ = p.conn.SetReadDeadline(time.Now()) // If it has no deadlines, Close ends the read.
	}
	select {
	case <-p.done:
	case <-time.After(drainTime):
	}
	p.stop()
}

// Abort closes conn, since nothing else is sure to end a WriteTo. No datagram waits to be sent.
func (p *netPackets) Abort() {
	p.stop()
	p.close()
}

func (p *netPackets) Close()                      { p.close() }
func (*netPackets) Batches(int, socket.Addr) bool { return false }
func (*netPackets) Dropped() uint32               { return 0 }
func (p *netPackets) NewWriter() PacketWriter     { return &netWriter{socket: p} }

type netWriter struct {
	socket   *netPackets
	controls socket.ControlSpace
}

func (w *netWriter) Send(batch []socket.Datagram) {
	_ = w.socket.conn.SetWriteDeadline(time.Now().Add(sendTimeout))
	for i := range batch {
		d := &batch[i]
		d.Err = socket.Named(w.send(d))
		if errors.Is(d.Err, syscall.ECONNREFUSED) || errors.Is(d.Err, syscall.EHOSTUNREACH) {
			d.Err = socket.Named(w.send(d)) // That may have been news of an earlier datagram.
		}
	}
}

func (w *netWriter) send(d *socket.Datagram) (err error) {
	p, to := w.socket, d.Remote.AddrPort()
	switch {
	case len(d.Data) > socket.MaxPayload || len(d.Data) > maxPayload4 && d.Remote.Is4():
		return syscall.EMSGSIZE
	case p.udp == nil:
		_, err = p.conn.WriteTo(d.Data, net.UDPAddrFromAddrPort(to))
	case p.connected:
		if peer := p.udp.RemoteAddr().(*net.UDPAddr).AddrPort(); peer.Port() != to.Port() || peer.Addr().As16() != d.Remote.IP {
			return net.ErrWriteToConnected
		}
		_, err = p.udp.Write(d.Data)
	default:
		if source := w.controls.Source(d.Local, p.ipv6); source != nil {
			// If the system refuses the source, as it does a broadcast address, it may choose one.
			if _, _, err = p.udp.WriteMsgUDPAddrPort(d.Data, source, to); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
		}
		_, err = p.udp.WriteToUDPAddrPort(d.Data, to)
	}
	return err
}
