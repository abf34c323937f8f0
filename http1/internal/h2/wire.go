package h2

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

var errHeadAnswered = errors.New("http1: the answer to HEAD has ended with its header")

var dialect = exchange.Dialect{StdBuffer: 4 << 10, StrictTrailers: true, FramesBody: true, SharesConn: true}

// A wire carries an exchange on a Stream, which supplies some of the methods.
type wire struct {
	exchange.Exchange
	*Stream
	writeBy     kit.WriteDeadline
	hasDeadline atomic.Bool // writeBy has been set

	text  []byte // the request's head
	taken int64  // of its body
}

func (x *wire) release() {
	srv := x.conn.srv
	if x.hasDeadline.Load() {
		x.hasDeadline.Store(false)
		x.writeBy.Set(time.Time{}, nil)
	}
	x.Stream, x.text = nil, exchange.Recycle(x.text)
	x.taken = 0
	x.End()
	srv.wires.Put(x)
}

// linked is the Handler that makes an exchange of each stream.
type linked struct{ exchange.Link }

func (l *linked) SetActive(active bool) {
	if active {
		l.SetState(http.StateActive)
	} else {
		l.SetState(http.StateIdle)
	}
}

func (l *linked) ServeStream(stream *Stream) {
	x, ok := stream.conn.srv.wires.Get().(*wire)
	if !ok {
		x = new(wire)
		x.Attach(x)
	}
	x.Begin(&l.Link, dialect)
	x.Stream = stream
	if err := x.ReserveHead(stream.Size, len(stream.Fields)); err != nil {
		stream.Reset(RefusedStream, err)
		x.release()
		return
	}
	if fault, ok := errors.AsType[*exchange.Error](x.load()); ok {
		x.Response.Abandon(fault)
		x.release()
		return
	}
	returned := false
	defer func() {
		if returned {
			return
		}
		// The other streams go on, so the panic stops here.
		if cause := recover(); cause != nil {
			_ = x.Conn.ReportPanic(cause)
		}
		x.Response.Abandon(exchange.ErrHandlerFailed)
		x.release()
	}()
	x.Run()
	returned = true
	x.finish()
	x.release()
}

// load fills the request from the stream's header, which it lays out as the text of a head. Handlers then read it
// as they do an HTTP/1 request.
func (x *wire) load() error {
	stream, cfg := x.Stream, x.Server
	target := stream.Path
	if stream.Method == http.MethodConnect {
		target = stream.Authority
	}
	h, start := &x.Head.Header, len(stream.Method)+1
	h.Buf = append(append(append(append(x.text[:0], stream.Method...), ' '), target...), " HTTP/2.0"...)
	x.Head.Major, x.Head.Length = 2, stream.Length
	x.addFields()
	x.text = h.Buf
	x.Head.Method, x.Head.Target = h.Buf[:start-1:start-1], h.Buf[start:start+len(target):start+len(target)]

	x.Body.Remain, x.Body.Unsized = max(x.Head.Length, 0), x.Head.Length < 0
	if !stream.HasBody {
		x.Body.Inline, x.Body.Err, x.Head.Expects = true, io.EOF, false
	}
	switch {
	case stream.TooLarge:
		return exchange.OverLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes or fields in the header", cfg.MaxHeaderBytes)
	case len(target) > cfg.MaxRequestLine:
		return exchange.OverLimit(http.StatusRequestURITooLong, "too many bytes in the path", cfg.MaxRequestLine)
	case x.Head.Length > cfg.MaxBodyBytes:
		return exchange.BodyTooLarge(cfg.MaxBodyBytes)
	case strings.IndexByte(target, '\t') >= 0 || target[0] != '/' && target != "*" && stream.Path != "":
		return exchange.BadRequest("invalid request target")
	}
	err := x.Head.ParseTarget(syntax.Skip(target, 0, syntax.Plain))
	x.Head.Host = h.First("host") // It need not be a host's name: gRPC clients send a Unix socket's path.
	return err
}

// addFields puts the authority in a Host field, and the cookies in one field, as HTTP/1 has them.
func (x *wire) addFields() {
	stream := x.Stream
	h, cookies := &x.Head.Header, false
	if stream.Authority != "" {
		h.Add("host", stream.Authority)
	}
	for _, f := range stream.Fields {
		switch f.Name {
		case "cookie":
			cookies = true
			continue
		case "host":
			continue
		case "expect":
			x.Head.Expects = x.Head.Expects || syntax.HasItem(f.Value, "100-continue")
		case "content-type":
			// The silence between the messages of a streaming call is no stall.
			if strings.HasPrefix(f.Value, "application/grpc") || strings.HasPrefix(f.Value, "application/connect+") {
				stream.AllowPauses()
			}
		}
		h.Add(f.Name, f.Value)
	}
	if !cookies {
		return
	}
	h.Add("cookie", "")
	separator := ""
	for _, f := range stream.Fields {
		if f.Name == "cookie" {
			h.Buf, separator = append(append(h.Buf, separator...), f.Value...), "; "
		}
	}
	h.Spans[len(h.Spans)-1].End = int32(len(h.Buf))
}

func (x *wire) ReadBody(p []byte) (int, error) {
	b := &x.Body
	n, err := x.Read(p)
	b.Remain = max(b.Remain-int64(n), 0)
	x.taken += int64(n)
	switch {
	case x.taken > x.Server.MaxBodyBytes:
		n, b.Err = 0, exchange.BodyTooLarge(x.Server.MaxBodyBytes)
	case err == io.EOF: //nolint:errorlint // as in Body.Ended
		b.Err = err
		for _, f := range x.Trailer() {
			b.Trailer.Add(f.Name, f.Value)
		}
	case err != nil:
		b.Err = exchange.Blame(err)
	}
	return n, b.Err
}

func (x *wire) InterruptRead() (resume func()) {
	x.CloseRead()
	return func() {}
}

func (x *wire) Watch(c *exchange.Context, _ bool) bool {
	x.Stream.Watch(c.ClientGone)
	return true
}

func (x *wire) Adapt(r *http.Request) {
	if x.Head.Expects {
		delete(r.Header, "Expect")
	}
	if x.Scheme != "https" {
		r.TLS = nil
	}
}

// SetWriteDeadline does as net/http does: no deadline outranks WriteByteTimeout, and one that passes resets the stream.
func (x *wire) SetWriteDeadline(t time.Time) {
	if !x.hasDeadline.Swap(true) {
		x.AllowSlowClient()
	}
	if x.Server.HTTP2.WriteByteTimeout <= 0 {
		x.conn.AllowStall(t)
	}
	x.writeBy.Set(t, func(bool) { x.Reset(InternalError, os.ErrDeadlineExceeded) })
}

func (x *wire) Flush() {} // Send holds nothing back.
func (x *wire) Abort() { x.Reset(InternalError, http.ErrAbortHandler) }

func (x *wire) Send(first bool, body, more []byte, last bool) {
	w, out := &x.Response, x.Response.Out[:0]
	// The answer to HEAD ends with its header. Its client would wait for the end, however long the handler streams.
	headOnly := string(x.Head.Method) == http.MethodHead
	if headOnly && !first {
		if !last {
			w.Err = errHeadAnswered // Otherwise a handler that writes until it fails would never stop.
		}
		return
	}
	if first {
		out = x.encodeHead(out, w.Status)
		if w.Length >= 0 && exchange.AllowsBody(w.Status) && (w.Status >= 300 || string(x.Head.Method) != http.MethodConnect) {
			out = appendNumber(out, "content-length", w.Length)
		}
		if !last && x.Head.Length < 0 {
			x.AllowPauses() // with both sides open, this is a conversation
		}
		if w.WantsClose || !x.KeepsAlive() {
			x.conn.EndKeepAlive()
		}
	}
	split := len(out)
	if last && !w.Silent {
		out = appendLines(out, w.Trailer)
	}
	w.Out = out
	w.Err = x.Stream.Send(Part{Header: out[:split], Body: body, More: more, Trailer: out[split:],
		Last: last || headOnly, Early: headOnly && !last})
}

func (x *wire) SendInterim(status int) {
	x.Response.Out = x.encodeHead(x.Response.Out[:0], status)
	x.Response.Err = x.Stream.Send(Part{Header: x.Response.Out})
}

func (x *wire) encodeHead(block []byte, status int) []byte {
	return appendLines(appendNumber(block, ":status", int64(status)), x.Response.Header)
}

// finish completes the response after the handler has returned.
func (x *wire) finish() {
	w := &x.Response
	if seen := x.Body.Failure(); seen != nil {
		if fault := x.Verdict(seen); fault != nil {
			if w.Committed {
				_ = w.Send(nil, false) // kept in w.Err
			}
			w.Abandon(fault)
			return
		}
	}
	_ = w.Send(nil, true) // A body that is shorter than declared ends too: clients check its length.
}
