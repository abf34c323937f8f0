package http1

import (
	"bufio"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/wharf/wharf/endpoint/kit"
)

// Native returns the other face of a ResponseWriter that comes from [Std]. It looks through middleware that has an
// Unwrap method, or that passes Header and Hijack on. Fields set on w.Header() are sent with the Response's own,
// also by [Response.Upgrade].
func Native(w http.ResponseWriter) (*Response, *Request, bool) {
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
			return nil, nil, false
		default:
			return nil, nil, false
		}
	}
}

func (w *stdWriter) native() (*Response, *Request, bool) {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.res == nil {
		return nil, nil, false
	}
	return w.res, &w.res.x.req, true
}

// probeKey is in the header only during probe. It is not a token, so no message can hold it.
const probeKey, probeAnswer = "\x00native", "here"

// A probeResult is the error by which Hijack names its writer, having hijacked nothing.
type probeResult struct{ writer *stdWriter }

func (probeResult) Error() string { return "http1: Hijack was called only to find the ResponseWriter" }

// probe finds the writer behind a wrapper that cannot be unwrapped. First Header must show that it is one of ours,
// and in HTTP/1: any other server would take the call of Hijack seriously, and HTTP/2 has no Hijack to pass it to.
func probe(w http.ResponseWriter, hijacker http.Hijacker) *stdWriter {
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
	return w.stdWriter.Header()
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
		return nil, nil, probeResult{w.stdWriter}
	case w.exported || res.err != nil:
		if err := res.send(nil, false); err != nil {
			return nil, nil, err
		}
	}
	x := res.x.wire.(*textExchange) // No other makes a connWriter.
	x.withdrawContinue()
	w.body.stop()
	w.ctx.detached.Store(true)
	conn, buffered, err := kit.DetachBuffered(x.conn)
	if err != nil {
		w.ctx.end()
		return nil, nil, err
	}
	if _, secure := conn.(*tls.Conn); !secure && x.conn.Preamble() != nil {
		conn = proxiedConn{conn, x.conn.LocalAddr(), x.conn.RemoteAddr()}
	}
	_ = kit.Disown(x.conn) // It fails only outside a callback, where there is none to wait for.
	w.mu.Lock()
	w.hijacked = conn
	w.mu.Unlock()
	x.handOver()

	early := slices.Concat(x.req.body.arrived, buffered)
	reader := bufio.NewReaderSize(&hijackedInput{early, conn, w.ctx}, max(len(early), 4<<10))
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

// hijackedInput is what had arrived before Hijack, and then the connection.
type hijackedInput struct {
	early []byte
	conn  net.Conn
	ctx   *requestContext
}

func (in *hijackedInput) Read(p []byte) (int, error) {
	if len(in.early) > 0 {
		n := copy(p, in.early)
		if in.early = in.early[n:]; len(in.early) == 0 {
			in.early = nil
		}
		return n, nil
	}
	n, err := in.conn.Read(p)
	if err != nil {
		in.ctx.end() // as in net/http
	}
	return n, err
}
