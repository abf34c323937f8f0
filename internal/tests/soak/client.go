//go:build linux

package main

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// stuckAfter is how long anything may take before that counts as lost.
const stuckAfter = 25 * time.Second

// client is one connection. One goroutine may send while another receives.
type client struct {
	net.Conn
	soak   *soak
	socket net.Conn // beneath any TLS
	door   door

	asked   uint64 // the last tag
	out, in []byte
}

// dial connects. A TLS handshake waits for the first request.
func (s *soak) dial(d door, options ...socketOption) (*client, error) {
	dialer := net.Dialer{Timeout: stuckAfter, KeepAlive: -1, Control: setOptions(options)}
	socket, err := dialer.Dial(d.Network, d.Addr)
	if err != nil {
		return nil, err
	}
	c := &client{Conn: socket, soak: s, socket: socket, door: d, asked: s.dialed.Add(1) << 32}
	if d.TLS {
		c.Conn = tls.Client(socket, s.trust)
	}
	return c, nil
}

func (c *client) next(op op, size int) head {
	c.asked++
	return head{op, c.asked, size}
}

func (c *client) write(p []byte) error {
	_ = c.SetDeadline(time.Now().Add(stuckAfter))
	_, err := c.Write(p)
	return err
}

// send writes requests in one call.
func (c *client) send(requests ...head) error {
	c.out = c.out[:0]
	for _, h := range requests {
		c.out = h.appendRequest(c.out)
	}
	return c.write(c.out)
}

// receive checks every byte of the replies to requests.
func (c *client) receive(requests ...head) error {
	for _, h := range requests {
		if err := c.receiveOne(h); err != nil {
			return fmt.Errorf("%+v: the reply to %+v: %w", c.door, h, err)
		}
		c.soak.replies.Add(1)
		c.soak.checked.Add(int64(h.size))
	}
	return nil
}

func (c *client) receiveOne(h head) error {
	got, err := c.read(prefixSize + headSize)
	if err != nil {
		return err
	}
	if !bytes.Equal(got, h.appendFrame(nil, h.size)) {
		return fmt.Errorf("its head is %x", got)
	}
	for at := 0; err == nil && at < h.size; at += len(got) {
		if got, err = c.read(min(h.size-at, 64<<10)); err == nil {
			err = h.checkBody(got, at)
		}
	}
	return err
}

func (c *client) read(n int) ([]byte, error) {
	if len(c.in) < n {
		c.in = make([]byte, n)
	}
	_ = c.SetReadDeadline(time.Now().Add(stuckAfter))
	_, err := io.ReadFull(c, c.in[:n])
	return c.in[:n], err
}

// exchange reads while it writes, as a client must that pipelines much.
func (c *client) exchange(requests ...head) error {
	sent := make(chan error, 1)
	go func() { sent <- c.send(requests...) }()
	err := c.receive(requests...)
	return errors.Join(err, <-sent)
}

func (c *client) ping() error {
	h := c.next(opEcho, 64)
	if err := c.send(h); err != nil {
		return err
	}
	return c.receive(h)
}

func (c *client) expectEOF() error {
	switch _, err := c.read(1); {
	case err == nil:
		return fmt.Errorf("%+v: a byte came after the last reply", c.door)
	case !errors.Is(err, io.EOF):
		return fmt.Errorf("%+v: waiting for the end of the stream: %w", c.door, err)
	}
	return nil
}

func (c *client) closeWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// reset drops the connection without a farewell.
func (c *client) reset() {
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.socket.Close()
}

// flood sends echo requests flat out until stop says so, and reports each batch first.
func (c *client) flood(stop func() bool, sending func([]head)) error {
	for !stop() {
		batch := make([]head, 16)
		for i := range batch {
			batch[i] = c.next(opEcho, 4000)
		}
		sending(batch)
		if err := c.send(batch...); err != nil {
			return err
		}
	}
	return nil
}

// floodUnheard is flood for a client that never reads. The server must keep it until stop says so.
func (c *client) floodUnheard(stop func() bool) error {
	err := c.flood(stop, func([]head) {})
	if !stop() {
		return fmt.Errorf("%+v: a stalled client was dropped: %w", c.door, err)
	}
	return nil
}
