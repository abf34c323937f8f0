package http1

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/h1"
	"github.com/wharf/wharf/http1/internal/h2"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// A streamExchange is the wire of HTTP/2. Its Stream supplies some of the methods.
type streamExchange struct {
	exchange
	*h2.Stream
	writeBy     kit.WriteDeadline
	hasDeadline atomic.Bool // writeBy has been set

	text     []byte // the request's head
	received int64  // of its body
	encoder  h2.Encoder
	digits   [20]byte // for the encoder
}

func (x *streamExchange) release() {
	srv := x.session.srv
	if x.hasDeadline.Load() {
		x.hasDeadline.Store(false)
		x.writeBy.Set(time.Time{}, nil)
	}
	x.Stream, x.text, x.received = nil, recycle(x.text), 0
	x.reset()
	srv.streams.Put(x)
}

// multiplexed is a session as its HTTP/2 connection sees it.
type multiplexed session

func (m *multiplexed) SetActive(active bool) {
	s := (*session)(m)
	if active {
		s.setState(http.StateActive)
	} else {
		s.setState(http.StateIdle)
	}
}

func (m *multiplexed) ServeStream(stream *h2.Stream) {
	x, ok := m.srv.streams.Get().(*streamExchange)
	if !ok {
		x = new(streamExchange)
		x.attach(x)
	}
	x.begin((*session)(m), http2)
	x.Stream = stream
	if err := x.reserveHead(stream.Size, len(stream.Fields)); err != nil {
		stream.Reset(h2.RefusedStream, err)
		x.release()
		return
	}
	if fault, ok := errors.AsType[*Error](blame(x.load())); ok {
		x.res.abandon(fault)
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
			_ = x.conn.ReportPanic(cause)
		}
		x.endContext()
		x.res.abandon(errHandlerFailed)
		x.release()
	}()
	x.run(time.Time{})
	returned = true
	x.endContext()
	x.finish()
	x.release()
}

// load fills the request from the stream's header, which it lays out as the text of a head. Both faces then read it
// as they do an HTTP/1 request.
func (x *streamExchange) load() error {
	r, stream, cfg := &x.req, x.Stream, &x.session.srv.limits
	target := stream.Path
	if stream.Method == http.MethodConnect {
		target = stream.Authority
	}
	h, start := &r.head.Header, len(stream.Method)+1
	h.Buf = append(append(append(append(x.text[:0], stream.Method...), ' '), target...), " HTTP/2.0"...)
	r.head.Major, r.head.Length = 2, stream.Length
	r.addFields(stream)
	x.text = h.Buf
	r.head.Method, r.head.Target = h.Buf[:start-1:start-1], h.Buf[start:start+len(target):start+len(target)]

	r.body.remain, r.body.unsized = max(r.head.Length, 0), r.head.Length < 0
	if !stream.HasBody {
		r.body.inline, r.body.err, r.head.Expects = true, io.EOF, false
	}
	switch {
	case stream.TooLarge:
		return h1.OverLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes or fields in the header", cfg.MaxHeaderBytes)
	case len(target) > cfg.MaxRequestLine:
		return h1.OverLimit(http.StatusRequestURITooLong, "too many bytes in the path", cfg.MaxRequestLine)
	case r.head.Length > cfg.MaxBodyBytes:
		return h1.BodyTooLarge(cfg.MaxBodyBytes)
	case strings.IndexByte(target, '\t') >= 0 || target[0] != '/' && target != "*" && stream.Path != "":
		return h1.BadRequest("invalid request target")
	}
	err := r.head.ParseTarget(syntax.Skip(target, 0, syntax.Plain))
	r.head.Host = r.Header("host") // It need not be a host's name: gRPC clients send a Unix socket's path.
	return err
}

// addFields puts the authority in a Host field, and the cookies in one field, as HTTP/1 has them.
func (r *Request) addFields(stream *h2.Stream) {
	h, cookies := &r.head.Header, false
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
			r.head.Expects = r.head.Expects || syntax.HasItem(f.Value, "100-continue")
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

func (x *streamExchange) readBody(p []byte) (int, error) {
	b := &x.req.body
	n, err := x.Read(p)
	b.remain = max(b.remain-int64(n), 0)
	x.received += int64(n)
	switch {
	case x.received > x.session.srv.MaxBodyBytes:
		n, b.err = 0, blame(h1.BodyTooLarge(x.session.srv.MaxBodyBytes))
	case err == io.EOF: //nolint:errorlint // as in ended
		b.err = err
		for _, f := range x.Trailer() {
			b.trailer.Add(f.Name, f.Value)
		}
	case err != nil:
		b.err = blame(err)
	}
	return n, b.err
}

func (x *streamExchange) interruptRead() (resume func()) {
	x.CloseRead()
	return func() {}
}

func (x *streamExchange) watch(c *requestContext, _ bool) {
	c.watched = true
	x.Watch(c.clientGone)
}

func (x *streamExchange) adapt(w *stdWriter, r *http.Request) http.ResponseWriter {
	if x.req.head.Expects {
		delete(r.Header, "Expect")
	}
	if x.Scheme != "https" {
		r.TLS = nil
	}
	return streamWriter{w}
}

// setWriteDeadline does as net/http does: no deadline outranks WriteByteTimeout, and one that passes resets the stream.
func (x *streamExchange) setWriteDeadline(t time.Time) {
	if !x.hasDeadline.Swap(true) {
		x.AllowSlowClient()
	}
	if x.session.srv.HTTP2.WriteByteTimeout <= 0 {
		x.session.h2.AllowStall(t)
	}
	x.writeBy.Set(t, func(bool) { x.Reset(h2.InternalError, os.ErrDeadlineExceeded) })
}

func (x *streamExchange) flush()                                 {} // Send holds nothing back.
func (x *streamExchange) abort()                                 { x.Reset(h2.InternalError, http.ErrAbortHandler) }
func (x *streamExchange) upgrade() (*endpoint.Conn, error)       { return nil, errNoUpgrade }
func (x *streamExchange) sendFile(filePart) (int64, bool, error) { return 0, false, nil }

func (x *streamExchange) send(first bool, body, more []byte, last bool) {
	w, out := &x.res, x.res.out[:0]
	// The answer to HEAD ends with its header. Its client would wait for the end, however long the handler streams.
	headOnly := string(x.req.head.Method) == http.MethodHead
	if headOnly && !first {
		if !last {
			w.err = errHeadAnswered // Otherwise a handler that writes until it fails would never stop.
		}
		return
	}
	if first {
		out = x.encodeHead(out, w.status)
		if w.length >= 0 && allowsBody(w.status) && (w.status >= 300 || string(x.req.head.Method) != http.MethodConnect) {
			out = x.encodeNumber(out, contentLengthName, w.length)
		}
		if !last && x.req.head.Length < 0 {
			x.AllowPauses() // with both sides open, this is a conversation
		}
		if w.wantsClose || !x.session.keepsAlive() {
			x.session.h2.Drain()
		}
	}
	split := len(out)
	if last && !w.silent {
		out = x.encodeLines(out, w.trailer)
	}
	w.out = out
	w.err = x.Send(h2.Part{Header: out[:split], Body: body, More: more, Trailer: out[split:],
		Last: last || headOnly, Early: headOnly && !last})
}

func (x *streamExchange) sendInterim(status int) {
	x.res.out = x.encodeHead(x.res.out[:0], status)
	x.res.err = x.Send(h2.Part{Header: x.res.out})
}

var statusName, contentLengthName = []byte(":status"), []byte("content-length")

func (x *streamExchange) encodeHead(block []byte, status int) []byte {
	return x.encodeLines(x.encodeNumber(block, statusName, int64(status)), x.res.header)
}

func (x *streamExchange) encodeNumber(block, name []byte, n int64) []byte {
	return x.encoder.Append(block, name, strconv.AppendInt(x.digits[:0], n, 10))
}

// encodeLines encodes the fields that appendField has written.
func (x *streamExchange) encodeLines(block, lines []byte) []byte {
	for len(lines) > 0 {
		colon, end := bytes.IndexByte(lines, ':'), bytes.IndexByte(lines, '\r')
		block, lines = x.encoder.Append(block, lines[:colon], lines[colon+1:end]), lines[end+len("\r\n"):]
	}
	return block
}

// finish completes the response after the handler has returned.
func (x *streamExchange) finish() {
	w := &x.res
	if seen := x.req.body.failure(); seen != nil {
		if fault := x.verdict(seen); fault != nil {
			if w.committed {
				_ = w.send(nil, false) // kept in w.err
			}
			w.abandon(fault)
			return
		}
	}
	_ = w.send(nil, true) // A body that is shorter than declared ends too: clients check its length.
}
