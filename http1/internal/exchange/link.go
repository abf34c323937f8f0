package exchange

import (
	"crypto/tls"
	"net/http"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// Config has the fields of the Config in package http1, which documents them. The defaults have been filled in.
type Config struct {
	MaxRequestLine, MaxHeaderBytes, MaxHeaderFields int
	MaxBodyBytes                                    int64
	MaxBufferedBody                                 int

	HeaderTimeout, StallTimeout, WriteTimeout, IdleTimeout time.Duration

	TLS       *tls.Config
	Protocols *http.Protocols
	HTTP2     *http.HTTP2Config
}

// A Server is what the connections of one Protocol share.
type Server struct {
	Config
	Handler func(*Exchange) // for the connections that have no Host
	date    dateCache
}

// A Link is what the exchanges of one connection share. It does not change once they can run side by side.
type Link struct {
	Server *Server
	Conn   *endpoint.Conn
	Host   Host // nil unless the server stands for an http.Server
	remote string
}

// A Host is an http.Server's part in one connection.
type Host interface {
	// Opened names the Session that serves the connection from now on.
	Opened(Session)
	// RequestBegan returns the time that the timeouts of the unfinished request count from.
	RequestBegan() time.Time
	// Serve runs the handler.
	Serve(*Exchange)
	SetState(http.ConnState)
	KeepsAlive() bool
	// Stopping may be true before the reactor has heard of the shutdown.
	Stopping() bool
}

// A Session serves one connection in one version. Its methods but Dialect are for the connection's callbacks.
type Session interface {
	endpoint.Handler
	OnDrain(*endpoint.Conn) error
	// EndKeepAlive closes the connection once it is idle.
	EndKeepAlive()
	Dialect() Dialect
}

// Remote returns the peer's address. The first call changes the Link.
func (l *Link) Remote() string {
	if l.remote == "" {
		l.remote = l.Conn.RemoteAddr().String()
	}
	return l.remote
}

// SetState tells the Host, if there is one.
func (l *Link) SetState(state http.ConnState) {
	if l.Host != nil {
		l.Host.SetState(state)
	}
}

// KeepsAlive reports whether the server wants further requests on the connection.
func (l *Link) KeepsAlive() bool { return l.Host == nil || l.Host.KeepsAlive() }

// HeadTimer calls expire once a head has been unfinished for the time that is left. It counts in steps, and leaves out
// those in which the connection waited for memory, since the client could not go on then.
func HeadTimer(c *endpoint.Conn, left time.Duration, expire func()) (timer *endpoint.Timer) {
	step := max(left/8+1, time.Millisecond)
	timer = c.AfterFunc(step, func() error {
		if !kit.AwaitsMemory(c) {
			left -= step
			if left <= 0 {
				expire()
				return nil
			}
		}
		timer.Reset(step)
		return nil
	})
	return timer
}
