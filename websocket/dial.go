package websocket

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

const defaultHandshakeTimeout = 30 * time.Second

// Dialer opens WebSocket connections as a client. The zero value is ready for
// use. Make one and share it: its connections refer to its settings and share
// its compressors, so it must not be changed or copied after first use.
type Dialer struct {
	// Subprotocols are offered to the server, best first. It may choose none:
	// see [Conn.Subprotocol].
	Subprotocols []string

	// Compress offers permessage-deflate. The server may decline: see [Conn.Compressed].
	Compress bool

	// MaxMessage, PingInterval and CloseTimeout are as in [Upgrader].
	MaxMessage   int
	PingInterval time.Duration
	CloseTimeout time.Duration

	// HandshakeTimeout bounds a whole Dial. 0 means 30 s, and a negative value no limit.
	HandshakeTimeout time.Duration

	// TLS is for wss:// addresses. If nil, the system's roots are trusted.
	TLS *tls.Config

	// Net sets the local address, the resolver and the like. It may be nil.
	Net *net.Dialer

	// TextOutput makes [Dialer.DialProtocol] send text messages, as in [Upgrader].
	TextOutput bool

	once     sync.Once
	settings *settings
}

// Dial connects to a ws:// or wss:// URL, and gives the connection to h, on r.
// ctx bounds only the handshake. header is sent with the request, and may be
// nil. A user and password in the URL become basic authentication, and a Host header
// replaces the URL's. It uses no HTTP proxy.
//
// Callbacks of h may run before Dial returns. If it fails, none does.
//
// Dial also returns the server's response, if there was one. If the server refused
// or redirected, the error wraps [ErrHandshake], and the response has the first
// 4 KiB of the body. The body need not be closed.
func (d *Dialer) Dial(ctx context.Context, r *reactor.Reactor, rawURL string, header http.Header, h Handler) (*Conn, *http.Response, error) {
	d.once.Do(func() { d.settings = newSettings(true, d.MaxMessage, d.PingInterval, d.CloseTimeout) })
	if err := d.settings.checkHandler(h); err != nil {
		return nil, nil, err
	}
	var c *Conn
	hs := &clientHandshake{dialer: d, compress: d.Compress}
	hs.begin = func(ep *endpoint.Conn, agreed agreement) error {
		c = start(ep, d.settings, agreed, h)
		return nil
	}
	_, response, err := d.connect(ctx, r, rawURL, header, hs)
	if c != nil { // h gets its OnClose, even if ctx has ended meanwhile.
		return c, response, nil
	}
	return nil, response, err
}

// DialProtocol is [Dialer.Dial] for a protocol that was written for TCP: the client's side of
// [Upgrader.Switch]. As [reactor.Reactor.Dial] does, it returns after p's Open, with its error.
// The subprotocol agreed on is the response's header Sec-WebSocket-Protocol.
func (d *Dialer) DialProtocol(ctx context.Context, r *reactor.Reactor, rawURL string, header http.Header, p endpoint.Protocol) (*endpoint.Conn, *http.Response, error) {
	begin := func(ep *endpoint.Conn, _ agreement) error { return carry(ep, true, d.TextOutput, p) }
	return d.connect(ctx, r, rawURL, header, &clientHandshake{dialer: d, begin: begin})
}

// connect makes the connection, and runs hs on it.
func (d *Dialer) connect(ctx context.Context, r *reactor.Reactor, rawURL string, header http.Header, hs *clientHandshake) (*endpoint.Conn, *http.Response, error) {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil { // The URL stays out of the error, since it may hold a password or a token.
		return nil, nil, fmt.Errorf("websocket: bad URL: %w", errors.Unwrap(err))
	}
	port, secure := schemePort(u.Scheme)
	if port == "" || u.Hostname() == "" {
		return nil, nil, errors.New("websocket: bad URL: it must begin with ws:// or wss:// and a host")
	}
	if hs.request, err = d.newRequest(u, header, hs.compress); err != nil {
		return nil, nil, err
	}
	if d.HandshakeTimeout >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(d.HandshakeTimeout, defaultHandshakeTimeout))
		defer cancel()
	}
	protocol := endpoint.Protocol{Open: hs.open, HandshakeTimeout: -1}
	if secure {
		protocol.TLS = cmp.Or(d.TLS, new(tls.Config)).Clone()
		protocol.TLS.NextProtos = []string{"http/1.1"} // A config shared with net/http may ask for h2.
	}
	addr := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	ep, err := r.DialWith(ctx, cmp.Or(d.Net, new(net.Dialer)), "tcp", addr, protocol)
	response, err := hs.result(err)
	return ep, response, err
}

// newRequest builds the request of RFC 6455 section 4.1.
func (d *Dialer) newRequest(u *url.URL, header http.Header, compress bool) (*http.Request, error) {
	var key [keySize]byte
	rand.Read(key[:])
	own := http.Header{
		"Upgrade": {"websocket"}, "Connection": {"Upgrade"},
		"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {base64.StdEncoding.EncodeToString(key[:])},
		// These have no value yet, but may not come from the caller either.
		"Sec-Websocket-Protocol": nil, "Sec-Websocket-Extensions": nil, "Content-Length": nil, "Transfer-Encoding": nil,
	}
	for _, name := range d.Subprotocols {
		if !httpguts.ValidHeaderFieldName(name) { // the same syntax
			return nil, fmt.Errorf("websocket: the subprotocol %q is not an HTTP token", name)
		}
	}
	if len(d.Subprotocols) > 0 {
		own.Set("Sec-WebSocket-Protocol", strings.Join(d.Subprotocols, ", "))
	}
	if compress {
		own.Set("Sec-WebSocket-Extensions", deflateOffer)
	}

	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20") // net/url leaves it, and it would end the request's target
	request := &http.Request{Method: http.MethodGet, URL: u, Header: own.Clone()}
	for name, values := range header {
		if _, taken := own[http.CanonicalHeaderKey(name)]; taken {
			return nil, fmt.Errorf("websocket: the header %s is the Dialer's to set", name)
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return nil, fmt.Errorf("websocket: the header %q has a character that HTTP forbids in its name or value", name)
			}
			request.Header.Add(name, value)
		}
	}
	request.Host = cmp.Or(request.Header.Get("Host"), u.Host)
	if !httpguts.ValidHostHeader(request.Host) {
		return nil, fmt.Errorf("websocket: %q is not a valid Host header", request.Host)
	}
	if u.User != nil && request.Header.Get("Authorization") == "" {
		password, _ := u.User.Password()
		request.SetBasicAuth(u.User.Username(), password)
	}
	return request, nil
}
