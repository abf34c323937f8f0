// Command net runs the suite's servers on package net: a goroutine per connection, or with
// -variant pool a fixed pool of 200 that each serve one connection at a time. With -service, each
// connection also has a writer goroutine.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() { work.Main(run) }

func run(o work.Options) error {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // it costs time at every accept
	l, err := config.Listen(context.Background(), o.Network, o.Addr)
	if err != nil {
		return err
	}
	if o.Cert != "" {
		cert, err := tls.LoadX509KeyPair(o.Cert, o.Key)
		if err != nil {
			return err
		}
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{cert}})
	}
	app := work.NewApp(o)
	handle := func(c net.Conn) { serve(c, app) }
	if o.Service != "" {
		s, err := newService(o)
		if err != nil {
			return err
		}
		handle = s.serve
	} else if o.To != "" {
		handle = func(c net.Conn) { proxy(c, o.To) }
	}
	start := func(c net.Conn) { go handle(c) }
	if o.Variant == "pool" {
		accepted := make(chan net.Conn)
		for range 200 {
			go func() {
				for c := range accepted {
					handle(c)
				}
			}()
		}
		start = func(c net.Conn) { accepted <- c }
	}
	for {
		c, err := l.Accept()
		if err != nil {
			return err
		}
		start(c)
	}
}

func serve(c net.Conn, app *work.App) {
	defer c.Close()
	session := app.Open(&conn{Conn: c})
	for buf := make([]byte, 1024); ; {
		n, err := c.Read(buf)
		if err != nil {
			return
		}
		if out := session.Feed(buf[:n]); len(out) > 0 {
			if _, err := c.Write(out); err != nil {
				return
			}
		}
		// Growing on demand suits both the idle and the bulk scenarios.
		if n == len(buf) && n < 64<<10 {
			buf = make([]byte, 4*n)
		}
	}
}

type conn struct {
	net.Conn
	outbox chan []byte // a group member's
}

func (c *conn) Push(frame []byte) {
	if c.outbox != nil {
		c.outbox <- frame
	} else if _, err := c.Write(frame); err != nil {
		c.Close()
	}
}

// Join starts the member's writer, which sends all that is queued in one write.
func (c *conn) Join() {
	c.outbox = make(chan []byte, 128)
	go func() {
		w := bufio.NewWriter(c.Conn)
		for frame := range c.outbox {
			if _, err := w.Write(frame); err != nil || len(c.outbox) == 0 && w.Flush() != nil {
				c.Close()
			}
		}
	}()
}

func (c *conn) SendFile(f *os.File) error {
	_, err := io.Copy(c.Conn, f)
	return err
}

// proxy copies between bare TCP connections, so that io.Copy splices.
func proxy(client net.Conn, to string) {
	defer client.Close()
	backend, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer backend.Close()
	pass := func(dst, src net.Conn) {
		if _, err := io.Copy(dst, src); err != nil || dst.(*net.TCPConn).CloseWrite() != nil {
			dst.Close()
		}
	}
	done := make(chan struct{})
	go func() { pass(client, backend); close(done) }()
	pass(backend, client)
	<-done
}
