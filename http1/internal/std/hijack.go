package std

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/exchange"
)

// Native returns the exchange behind a ResponseWriter of ours, through any middleware, or else nil.
func Native(w http.ResponseWriter) *exchange.Exchange {
	for {
		switch t := w.(type) {
		case connWriter:
			return t.native()
		case streamWriter:
			return t.native()
		case interface{ Unwrap() http.ResponseWriter }:
			w = t.Unwrap()
		case http.Hijacker:
			if inner := probe(w, t); inner != nil {
				return inner.native()
			}
			return nil
		default:
			return nil
		}
	}
}

func (w *writer) native() *exchange.Exchange {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.res == nil {
		return nil
	}
	return w.x
}

// probeKey is in the header only during probe. It is not a token, so no message can hold it.
const probeKey, probeAnswer = "\x00native", "here"

// A probeResult is the error by which Hijack names its writer, having hijacked nothing.
type probeResult struct{ writer *writer }

func (probeResult) Error() string { return "http1: Hijack was called only to find the ResponseWriter" }

// probe finds the writer behind a wrapper that cannot be unwrapped. First Header must show that it is one of ours,
// and in HTTP/1: any other server would take the call of Hijack seriously, and HTTP/2 has no Hijack to pass it to.
func probe(w http.ResponseWriter, hijacker http.Hijacker) *writer {
	header, answer := w.Header(), []string{""}
	if header == nil {
		return nil
	}
	header[probeKey] = answer
	defer delete(header, probeKey)
	w.Header()
	if answer[0] != probeAnswer {
		return nil
	}
	_, _, err := hijacker.Hijack()
	result, _ := errors.AsType[probeResult](err)
	return result.writer
}

// Header also answers probe.
func (w connWriter) Header() http.Header {
	if answer := w.header[probeKey]; answer != nil {
		answer[0] = probeAnswer
	}
	return w.writer.Header()
}

// Hijack returns the bare *net.TCPConn, *net.UnixConn or *tls.Conn. What had arrived is in the reader's buffer.
// Only behind a proxy's preamble is the result a wrapper, which keeps the client's address.
func (w connWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	res := w.res
	switch {
	case res == nil:
		return nil, nil, errHandlerEnded
	case w.header[probeKey] != nil:
		return nil, nil, probeResult{w.writer}
	case w.exported || res.Err != nil:
		if err := res.Send(nil, false); err != nil {
			return nil, nil, err
		}
	}
	x := w.x
	x.WithdrawContinue()
	w.body.stop()
	w.ctx.Detach()
	conn, buffered, err := kit.DetachBuffered(x.Conn)
	if err != nil {
		w.ctx.End()
		return nil, nil, err
	}
	if _, secure := conn.(*tls.Conn); !secure && x.Conn.Preamble() != nil {
		conn = proxiedConn{conn, x.Conn.LocalAddr(), x.Conn.RemoteAddr()}
	}
	_ = kit.Disown(x.Conn) // It fails only outside a callback, where there is none to wait for.
	w.mu.Lock()
	w.hijacked = conn
	w.mu.Unlock()
	x.Wire.(exchange.Owner).HandOver() // No other has a connWriter.

	early := slices.Concat(x.Body.Arrived, buffered)
	reader := bufio.NewReaderSize(io.MultiReader(bytes.NewReader(early), hijackedInput{conn, w.ctx}), max(len(early), 4<<10))
	_, _ = reader.Peek(len(early)) // cannot fail or wait
	return conn, bufio.NewReadWriter(reader, bufio.NewWriter(conn)), nil
}

type proxiedConn struct {
	net.Conn
	local, remote net.Addr
}

func (c proxiedConn) LocalAddr() net.Addr  { return c.local }
func (c proxiedConn) RemoteAddr() net.Addr { return c.remote }

// CloseWrite is what a tunnel needs to pass a half-close on.
func (c proxiedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// hijackedInput ends the request's context when a read fails, as in net/http.
type hijackedInput struct {
	conn net.Conn
	ctx  *exchange.Context
}

func (in hijackedInput) Read(p []byte) (int, error) {
	n, err := in.conn.Read(p)
	if err != nil {
		in.ctx.End()
	}
	return n, err
}
