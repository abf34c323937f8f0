package host

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// An anchor stands for a Server's connections in the http.Server inside it. That one's Shutdown and Close know only the
// listeners and connections that it serves itself, so it is given one of each:
//
//   - Both methods close the listener, and wait for its Accept to return. That stops the Server.
//   - The connection sends a bad request, and never takes the answer, so it stays active. Shutdown waits for it until
//     the Server has ended. Close closes it, and that closes the Server.
type anchor struct {
	host    *Server
	held    context.Context // ends when the Server has ended, or serves nothing
	release context.CancelFunc

	active   chan struct{} // closed when the connection is waiting in Write
	gone     chan struct{} // closed when the http.Server has forgotten the connection
	stopping chan struct{} // closed with the listener
	stop     func()

	// For the goroutines of the http.Server, one after the other.
	accepted bool
	request  io.Reader
}

// prepare notes the fields that an anchor changes, and hides it from the program's hooks. It needs mu.
func (s *Server) prepare() {
	if s.prepared {
		return
	}
	s.prepared = true
	s.nextProto = maps.Clone(s.TLSNextProto)
	s.connState = s.ConnState
	s.ConnState = func(conn net.Conn, state http.ConnState) {
		if lent, ok := conn.(lentConn); ok {
			conn = lent.shown
		}
		a, isAnchor := conn.(anchorConn)
		switch {
		case isAnchor && state == http.StateClosed:
			close(a.gone)
		case !isAnchor && s.connState != nil:
			s.connState(conn, state)
		}
	}
	if hook := s.BaseContext; hook != nil {
		s.BaseContext = func(l net.Listener) context.Context {
			if _, isAnchor := l.(anchorListener); isAnchor {
				return context.Background()
			}
			return hook(l)
		}
	}
	if hook := s.ConnContext; hook != nil {
		s.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
			if _, isAnchor := conn.(anchorConn); isAnchor {
				return ctx
			}
			return hook(ctx, conn)
		}
	}
}

// hold keeps an anchor in the http.Server until unhold. It fails if that has been stopped. It needs mu.
func (s *Server) hold() (err error) {
	if isClosed(s.stopping) {
		return http.ErrServerClosed
	}
	if s.anchor == nil {
		if s.anchor, err = s.dropAnchor(); err != nil {
			return err
		}
	}
	s.holders++
	return nil
}

// unhold needs mu. An anchor has two goroutines, and a program may close its listener and never call Shutdown.
func (s *Server) unhold() {
	s.holders--
	if s.holders == 0 {
		s.anchor.release()
		s.anchor = nil
	}
}

func (s *Server) dropAnchor() (*anchor, error) {
	a := &anchor{
		host: s, request: strings.NewReader("not a request of HTTP\r\n\r\n"),
		active: make(chan struct{}), gone: make(chan struct{}), stopping: make(chan struct{}),
	}
	a.held, a.release = context.WithCancel(s.ended)
	a.stop = sync.OnceFunc(func() { close(a.stopping) })
	if served := s.Protocols; served != nil && !served.HTTP1() {
		s.Protocols = new(*served)
		s.Protocols.SetHTTP1(true) // until the request has been read
		defer func() { s.Protocols = served }()
	}
	if s.TLSConfig == nil {
		defer func() { s.TLSConfig = nil }() // Serve makes one, and programs take that to mean HTTPS.
	}
	failed := make(chan error, 1)
	go func() { failed <- s.Server.Serve(anchorListener{a}) }()
	err := http.ErrServerClosed
	select {
	case <-a.active:
		return a, nil
	case <-a.gone:
	case err = <-failed:
	}
	a.release()
	return nil, err
}

type anchorListener struct{ *anchor }

func (l anchorListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return anchorConn(l), nil
	}
	l.host.followKeepAlives(l.held.Done(), l.stopping)
	if l.held.Err() == nil {
		l.host.innerStops()
	}
	if l.held.Err() != nil {
		select {
		case <-l.gone:
		case <-time.After(time.Second): // The program has replaced ConnState since.
		}
	}
	return nil, net.ErrClosed
}

// Close is called under the http.Server's lock, so it leaves the work to Accept.
func (l anchorListener) Close() error {
	if l.held.Err() == nil {
		l.host.announced.Store(true)
	}
	l.stop()
	return nil
}

func (anchorListener) Addr() net.Addr { return new(net.TCPAddr) }

type anchorConn struct{ *anchor }

func (c anchorConn) Read(p []byte) (int, error) { return c.request.Read(p) }

func (c anchorConn) Write([]byte) (int, error) {
	if !isClosed(c.active) {
		close(c.active)
	}
	<-c.held.Done()
	return 0, net.ErrClosed
}

func (c anchorConn) Close() error {
	if isClosed(c.active) && c.held.Err() == nil {
		return c.host.Close()
	}
	return nil
}

func (anchorConn) LocalAddr() net.Addr              { return new(net.TCPAddr) }
func (anchorConn) RemoteAddr() net.Addr             { return new(net.TCPAddr) }
func (anchorConn) SetDeadline(time.Time) error      { return nil }
func (anchorConn) SetReadDeadline(time.Time) error  { return nil }
func (anchorConn) SetWriteDeadline(time.Time) error { return nil }
