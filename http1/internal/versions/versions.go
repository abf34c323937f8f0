// Package versions chooses the version of HTTP for each connection. No other package knows both.
package versions

import (
	"context"
	"slices"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/h1"
	"github.com/wharf/wharf/http1/internal/h2"
)

// A Server is what the connections of one Protocol share.
type Server struct {
	exchange.Server
	H1 h1.Server
	H2 *h2.Server

	shookHands endpoint.Local[bool] // false if there was no TLS, or if another Protocol began it and then switched to this one
}

// NewServer fills in the defaults of cfg.
func NewServer(cfg exchange.Config, handler func(*exchange.Exchange)) *Server {
	cfg = withDefaults(cfg)
	srv := &Server{Server: exchange.Server{Config: cfg, Handler: handler}, H2: h2.NewServer(&cfg)}
	srv.H1.Server = &srv.Server
	srv.H1.FirstByteTimeout = cfg.IdleTimeout
	if cfg.HeaderTimeout > 0 && (cfg.IdleTimeout < 0 || cfg.HeaderTimeout < cfg.IdleTimeout) {
		srv.H1.FirstByteTimeout = cfg.HeaderTimeout
	}
	srv.H1.OnPreface = func(link *exchange.Link) error {
		return link.Conn.SetHandler(opened(link.Host, srv.H2.Open(*link, true)))
	}
	return srv
}

// notTLS answers a client that speaks plain HTTP to a TLS port.
const notTLS = "HTTP/1.0 400 Bad Request\r\n" + exchange.PlainType + "\r\nClient sent an HTTP request to an HTTPS server.\n"

// Protocol serves connections that have no Host.
func (srv *Server) Protocol() endpoint.Protocol {
	return endpoint.Protocol{
		Open:         func(c *endpoint.Conn) (endpoint.Handler, error) { return srv.Open(c, nil, srv.shookHands.Get(c)) },
		TLS:          srv.TLS,
		NextProtos:   srv.nextProtos,
		NotTLSReply:  []byte(notTLS),
		IdleTimeout:  srv.H1.FirstByteTimeout,
		FrameTimeout: srv.StallTimeout,
		WriteTimeout: srv.WriteTimeout,
		HandshakeContext: func(c *endpoint.Conn) context.Context {
			srv.shookHands.Set(c, true)
			return context.Background()
		},
	}
}

// MeansHTTP1 reports whether a name that ALPN has agreed on, or the lack of one, stands for HTTP/1.
func MeansHTTP1(alpn string) bool { return alpn == "" || alpn == "http/1.1" || alpn == "http/1.0" }

// Open starts the version that a connection has asked for. shookHands says that any TLS on it is this server's own.
func (srv *Server) Open(c *endpoint.Conn, host exchange.Host, shookHands bool) (endpoint.Handler, error) {
	link := exchange.Link{Server: &srv.Server, Conn: c, Host: host}
	state, secure := c.TLSState()
	mayBeH2 := !secure && srv.Protocols.UnencryptedHTTP2()
	switch {
	case state.NegotiatedProtocol == "h2" && srv.Protocols.HTTP2():
		return opened(host, srv.H2.Open(link, false)), nil
	case shookHands && !MeansHTTP1(state.NegotiatedProtocol):
		return nil, c.Close() // The handshake was all that it came for, as with acme-tls/1.
	case !mayBeH2 && !srv.Protocols.HTTP1():
		c.CloseWithCause(endpoint.ReasonBadInput, exchange.ErrVersion)
		return nil, nil
	}
	return opened(host, srv.H1.Open(link, mayBeH2)), nil
}

func opened(host exchange.Host, s exchange.Session) endpoint.Handler {
	if host != nil {
		host.Opened(s)
	}
	return s
}

// nextProtos offers the versions that are served, and keeps any other names.
func (srv *Server) nextProtos(names []string) []string {
	offer := func(name string, on bool) {
		if !on {
			names = slices.DeleteFunc(names, func(listed string) bool { return listed == name })
		} else if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	offer("h2", srv.Protocols.HTTP2())
	offer("http/1.1", srv.Protocols.HTTP1())
	// crypto/tls turns away a client that names only protocols missing here, and curl --http1.0 names this one.
	offer("http/1.0", srv.Protocols.HTTP1())
	return names
}
