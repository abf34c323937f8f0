//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

const serverName = "soak.test"

// door is one of the server's connectors.
type door struct {
	Network, Addr string
	TLS           bool
}

// greeting is the server's first line of output.
type greeting struct {
	Doors []door // TCP, TLS and Unix
	// Narrow is the same with fixed socket buffers. Left to grow, those of a thousand
	// stalled connections would take all the kernel's TCP memory.
	Narrow []door
	// Piped are proxies, each of which joins one transport to the narrow door of the next.
	Piped       []door
	Web         []door // HTTP, in the clear and with TLS
	Certificate []byte
}

// status is its answer to each line of input. A pipe works when no descriptor is free.
type status struct {
	endpoint.Stats
	Buffered, MaxBuffered int64
	Goroutines            int
	CPU                   time.Duration
}

func (o options) mode() (mode reactor.Dispatch, known bool) {
	mode, known = map[string]reactor.Dispatch{"queued": reactor.Queued, "leader": reactor.LeaderFollower}[o.dispatch]
	return mode, known
}

// serve is the child process. It fails if it has seen the Contract broken.
func serve(ctx context.Context, o options) error {
	mode, _ := o.mode()
	// Spare workers retire quickly, so that the goroutines can be counted between rounds.
	r, err := reactor.New(reactor.Config{Dispatch: mode, Pool: pool.Config{IdleTimeout: 100 * time.Millisecond}})
	if err != nil {
		return err
	}
	var books ledger
	hello, err := listen(r, o, &books)
	if err != nil {
		return errors.Join(err, r.Close())
	}
	ctx, orphaned := context.WithCancel(ctx)
	go func() {
		defer orphaned()
		out := json.NewEncoder(os.Stdout)
		_ = out.Encode(hello)
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			if in.Text() == askCollect {
				debug.FreeOSMemory()
				continue
			}
			var used unix.Rusage
			_ = unix.Getrusage(unix.RUSAGE_SELF, &used)
			stats := r.Stats()
			_ = out.Encode(status{stats.Stats, stats.Buffered, stats.MaxBuffered, runtime.NumGoroutine(), time.Duration(used.Utime.Nano() + used.Stime.Nano())})
		}
	}()
	if err := r.Serve(ctx); err != nil {
		return err
	}
	if unclosed, wrong, panics := books.open.Load(), books.wrong.Load(), r.Stats().Panics; unclosed != 0 || wrong != 0 || panics != 0 {
		return fmt.Errorf("the server had %d more opens than closes, %d wrong messages or callbacks, and %d panics", unclosed, wrong, panics)
	}
	return nil
}

func listen(r *reactor.Reactor, o options, books *ledger) (hello greeting, err error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return hello, err
	}
	template := &x509.Certificate{DNSNames: []string{serverName}, NotAfter: time.Now().Add(o.time + 24*time.Hour)}
	if hello.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, public, private); err != nil {
		return hello, err
	}
	secure := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{hello.Certificate}, PrivateKey: private}}}

	certificate, err := x509.ParseCertificate(hello.Certificate)
	if err != nil {
		return hello, err
	}

	serve := books.newSession
	open := func(network, addr string, config *tls.Config, options ...socketOption) door {
		c, failure := r.ListenWith(network, addr, endpoint.Protocol{
			Codec: codec.LengthPrefix(prefixSize, messageLimit), Open: serve, TLS: config,
			FrameTimeout: o.patience, WriteTimeout: o.patience,
		}, reactor.ConnectorConfig{Control: setOptions(options)})
		err = errors.Join(err, failure)
		if failure != nil {
			return door{}
		}
		return door{network, c.Addr().String(), config != nil}
	}
	host := "127.0.0.1:0"
	if o.namespace != "" {
		host = serverIP + ":0"
	}
	var probes []socketOption
	if o.patience > 0 {
		probes = []socketOption{
			{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 1}, {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 1}, {unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 3},
		}
	}
	hello.Doors = []door{open("tcp", host, nil, probes...), open("tcp", host, secure, probes...)}
	if o.namespace == "" {
		local, narrow := open("unix", filepath.Join(o.dir, "socket"), nil), bufferSizes(128<<10)
		hello.Doors = append(hello.Doors, local)
		hello.Narrow = []door{open("tcp", host, nil, narrow...), open("tcp", host, secure, narrow...), local}
		web, failure := listenHTTP(r, secure, books)
		hello.Web, err = web, errors.Join(err, failure)
		for i, front := range []struct {
			network, addr string
			config        *tls.Config
		}{{"unix", filepath.Join(o.dir, "proxy"), nil}, {"tcp", host, nil}, {"tcp", host, secure}} {
			serve = pipeTo(r, hello.Narrow[i], trusting(certificate))
			hello.Piped = append(hello.Piped, open(front.network, front.addr, front.config, narrow...))
		}
	}
	return hello, err
}

func trusting(certificate *x509.Certificate) *tls.Config {
	config := &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(certificate)
	return config
}

// pipeTo returns the Open of a proxy.
func pipeTo(r *reactor.Reactor, to door, trust *tls.Config) func(*endpoint.Conn) (endpoint.Handler, error) {
	var p endpoint.Protocol
	if to.TLS {
		p.TLS = trust
	}
	dialer := &net.Dialer{Control: setOptions(bufferSizes(128 << 10))}
	return func(c *endpoint.Conn) (endpoint.Handler, error) {
		backend, err := r.DialWith(c.Context(), dialer, to.Network, to.Addr, p)
		if err != nil {
			return nil, err
		}
		return pipeEnd{}, errors.Join(endpoint.Pipe(c, backend), backend.SetHandler(pipeEnd{}))
	}
}

// pipeEnd keeps the causes of the resets that the clients make out of the log.
type pipeEnd struct{ endpoint.Handler }

func (pipeEnd) OnClose(*endpoint.Conn, error) {}

type socketOption struct{ level, name, value int }

func bufferSizes(size int) []socketOption {
	return []socketOption{{unix.SOL_SOCKET, unix.SO_SNDBUF, size}, {unix.SOL_SOCKET, unix.SO_RCVBUF, size}}
}

func setOptions(options []socketOption) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) {
			for _, o := range options {
				err = errors.Join(err, unix.SetsockoptInt(int(fd), o.level, o.name, o.value))
			}
		})
		return errors.Join(closed, err)
	}
}

// ledger is what the server's side of the checks has found.
type ledger struct{ open, wrong atomic.Int64 }

func (l *ledger) newSession(*endpoint.Conn) (endpoint.Handler, error) {
	l.open.Add(1)
	return &session{books: l}, nil
}

func (l *ledger) check(err error) error {
	if err != nil {
		l.wrong.Add(1)
		slog.Error("soak: the server's check failed", "err", err)
	}
	return err
}

type session struct {
	books  *ledger
	tag    uint64
	closed bool
}

func (s *session) OnClose(*endpoint.Conn, error) {
	if s.closed {
		_ = s.books.check(errors.New("a second OnClose"))
	}
	s.closed = true
	s.books.open.Add(-1)
}

func (s *session) OnMessage(c *endpoint.Conn, msg []byte) error {
	h, err := s.accept(msg)
	if s.books.check(err) != nil {
		return err
	}
	switch h.op {
	case opSleep:
		time.Sleep(time.Millisecond)
	case opGo:
		return c.Go(func() error { return c.Send(msg) })
	case opTimer:
		kept := bytes.Clone(msg)
		c.AfterFunc(time.Millisecond, func() error { return c.Send(kept) })
		return nil
	case opFetch, opLast, opStream:
		return s.stream(c, h)
	}
	return c.Send(msg)
}

func (s *session) accept(msg []byte) (head, error) {
	h, err := parseHead(msg)
	switch {
	case err != nil:
		return h, err
	case s.closed:
		return h, errors.New("a message after OnClose")
	case h.tag != s.tag+1 && (s.tag != 0 || uint32(h.tag) != 1):
		return h, fmt.Errorf("request %#x came after %#x", h.tag, s.tag)
	}
	s.tag = h.tag
	return h, h.checkBody(msg[headSize:], 0)
}

// stream takes any body that follows the frame, and answers, both in pieces.
func (s *session) stream(c *endpoint.Conn, h head) error {
	const pieceSize = 16 << 10
	piece := make([]byte, 0, pieceSize)
	for at := 0; h.op == opStream && at < h.size; at += pieceSize {
		piece = piece[:min(pieceSize, h.size-at)]
		if _, err := io.ReadFull(c, piece); err != nil {
			return err
		}
		if err := s.books.check(h.checkBody(piece, at)); err != nil {
			return err
		}
	}
	_, err := c.Write(h.appendFrame(piece[:0], h.size))
	for at := 0; err == nil && at < h.size; at += pieceSize {
		_, err = c.Write(h.appendBody(piece[:0], at, min(at+pieceSize, h.size)))
	}
	if err == nil && h.op == opLast {
		return c.Close()
	}
	return err
}
