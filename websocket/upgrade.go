package websocket

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
)

// Upgrader turns HTTP requests into WebSocket connections. The zero value is
// ready for use. Make one and share it: its connections refer to its settings
// and share its compressors, so it must not be changed or copied after first use.
type Upgrader struct {
	// Subprotocols are those that the server speaks, best first. A client that
	// offers none of them is accepted without one: see [Conn.Subprotocol].
	Subprotocols []string

	// AllowOrigin is asked about a request whose Origin header names another
	// host or port than its Host header, and gets that origin, such as
	// "https://example.com". If nil, such requests are refused, so that other
	// sites' pages cannot connect with a visitor's cookies. A request with no
	// Origin does not come from a browser, and is always allowed. The scheme
	// is not compared, since a proxy in front may have taken TLS off.
	AllowOrigin func(origin string) bool

	// Compress accepts a client's offer of permessage-deflate. Each message is compressed
	// on its own, and none of under 256 bytes.
	Compress bool

	// MaxMessage is the largest message that OnMessage is given, in bytes: all its
	// fragments together, once inflated. A larger one closes the connection,
	// unless the handler is a [StreamHandler]. 0 or less means 1 MiB.
	MaxMessage int

	// PingInterval, if positive, is how long the peer may be silent before it is
	// pinged, however much we send to it. If it stays silent for another interval,
	// and takes none of the output that the ping is behind, it is closed
	// with the cause endpoint.ErrSilenceTimeout.
	PingInterval time.Duration

	// CloseTimeout is how long the peer has to answer our close frame.
	// 0 means 5 s, and a negative value no limit.
	CloseTimeout time.Duration

	// TextOutput makes [Upgrader.Switch] send text messages in place of binary ones.
	// Output that is not UTF-8 then aborts the connection.
	TextOutput bool

	once     sync.Once
	settings *settings
}

// Handler returns an HTTP handler that upgrades every request, for h to serve.
func (u *Upgrader) Handler(h Handler) http1.Handler {
	return http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		_, _ = u.Upgrade(w, r, h) // a refusal has been answered
	})
}

// Upgrade answers the handshake in r, with any headers already added to w, and
// gives the connection to h. No callback of h runs before the HTTP handler has
// returned, so that is the place to greet the peer or join a [Group].
//
// A request that is refused has been answered with a status and a line of
// explanation, and the error wraps [ErrHandshake].
func (u *Upgrader) Upgrade(w *http1.Response, r *http1.Request, h Handler) (*Conn, error) {
	u.once.Do(func() { u.settings = newSettings(false, u.MaxMessage, u.PingInterval, u.CloseTimeout) })
	if err := u.settings.checkHandler(h); err != nil {
		w.SetStatus(http.StatusInternalServerError)
		// As the connection's cause, after the response, it is logged even if the caller drops it.
		_ = r.Conn().Do(func() error { return err })
		return nil, err
	}
	ep, agreed, err := u.accept(w, r, u.Compress)
	if err != nil {
		return nil, err
	}
	return start(ep, u.settings, agreed, h), nil
}

// Switch is [Upgrader.Upgrade] for a protocol that was written for TCP, such as MQTT. The request's
// connection goes on as one of p, whose bytes travel in messages that may begin and end anywhere.
// It returns the subprotocol agreed on, and p's Open runs once the HTTP handler has returned.
//
// p's own limits and timeouts apply, in place of MaxMessage, PingInterval and CloseTimeout, and
// nothing is compressed. p must have no TLS, which is the HTTP server's to provide, and StartTLS and
// Detach fail. Pings count as traffic. The peer's close frame is a clean end of the input, whatever
// its code, and a bad frame closes without OnError. Close and CloseWrite send a close frame, at which
// most peers stop sending, so do not count on a half-close.
func (u *Upgrader) Switch(w *http1.Response, r *http1.Request, p endpoint.Protocol) (subprotocol string, err error) {
	ep, agreed, err := u.accept(w, r, false)
	if err != nil {
		return "", err
	}
	if err := carry(ep, false, u.TextOutput, p); err != nil {
		ep.CloseWithCause(endpoint.ReasonHandler, err) // So it is logged even if the caller drops it.
		return "", err
	}
	return agreed.subprotocol, nil
}

// accept answers a handshake, and unless it refuses, takes the connection from HTTP.
func (u *Upgrader) accept(w *http1.Response, r *http1.Request, compress bool) (*endpoint.Conn, agreement, error) {
	key := soleValue(r, "Sec-WebSocket-Key")
	status, why := u.judge(r, key)
	if status == http.StatusSwitchingProtocols || status == http.StatusUpgradeRequired {
		w.AddHeader("Upgrade", "websocket")
		w.AddHeader("Connection", "Upgrade")
	}
	switch status {
	case http.StatusUpgradeRequired:
		w.AddHeader("Sec-WebSocket-Version", "13")
	case http.StatusMethodNotAllowed:
		w.AddHeader("Allow", http.MethodGet)
	}
	if status != http.StatusSwitchingProtocols {
		w.SetStatus(status)
		_, _ = w.WriteString(why + "\n")
		return nil, agreement{}, fmt.Errorf("%w: %s", ErrHandshake, why)
	}
	w.AddHeader("Sec-WebSocket-Accept", acceptFor(string(key)))
	agreed := agreement{subprotocol: u.chooseSubprotocol(r)}
	if agreed.subprotocol != "" {
		w.AddHeader("Sec-WebSocket-Protocol", agreed.subprotocol)
	}
	if compress {
		agreed.window = answerDeflate(w, r)
	}
	ep, err := w.Upgrade()
	if err != nil {
		return nil, agreed, fmt.Errorf("websocket: upgrade: %w", err)
	}
	return ep, agreed, nil
}

// UpgradeStd is [Upgrader.Upgrade] for an http.Handler that is served by
// http1.Std. Under any other server it answers 500 and returns an error.
func (u *Upgrader) UpgradeStd(w http.ResponseWriter, h Handler) (*Conn, error) {
	response, request, ok := http1.Native(w)
	if !ok {
		http.Error(w, "WebSocket is not available here", http.StatusInternalServerError)
		return nil, fmt.Errorf("websocket: a %T neither comes from http1.Std nor unwraps to a writer that does", w)
	}
	return u.Upgrade(response, request, h)
}

// judge holds a request against RFC 6455 section 4.2.1, and returns the status to answer with.
func (u *Upgrader) judge(r *http1.Request, key []byte) (status int, why string) {
	switch {
	case string(r.Method()) != http.MethodGet:
		return http.StatusMethodNotAllowed, "a WebSocket handshake must use GET"
	case r.ProtoMinor() < 1:
		return http.StatusBadRequest, "a WebSocket handshake needs HTTP/1.1"
	case r.ContentLength() != 0:
		return http.StatusBadRequest, "a WebSocket handshake has no body"
	case !hasItem(r, "Upgrade", "websocket", isToken):
		return http.StatusUpgradeRequired, "this is a WebSocket address, and the Upgrade header does not name websocket"
	case !hasItem(r, "Connection", "upgrade", isToken):
		return http.StatusBadRequest, "the Connection header does not name upgrade"
	case string(soleValue(r, "Sec-WebSocket-Version")) != "13":
		return http.StatusUpgradeRequired, "Sec-WebSocket-Version must be 13"
	case !validKey(key):
		return http.StatusBadRequest, "there must be one Sec-WebSocket-Key, of 16 bytes in base64"
	case !u.originAllowed(r):
		return http.StatusForbidden, "the Origin header names another site than Host, and is not allowed"
	}
	return http.StatusSwitchingProtocols, ""
}

func validKey(key []byte) bool {
	nonce, err := base64.StdEncoding.AppendDecode(make([]byte, 0, 2*keySize), key)
	return err == nil && len(nonce) == keySize
}

func (u *Upgrader) originAllowed(r *http1.Request) bool {
	for origin := range r.Values("Origin") {
		if !sameOrigin(string(origin), string(r.Host())) && (u.AllowOrigin == nil || !u.AllowOrigin(string(origin))) {
			return false
		}
	}
	return true
}

// sameOrigin reports whether an Origin header names the host and port of a Host header.
// The scheme only says which port goes unsaid.
func sameOrigin(origin, host string) bool {
	scheme, authority, _ := strings.Cut(origin, "://")
	port, _ := schemePort(scheme)
	shortest := func(s string) string { return strings.TrimSuffix(strings.TrimSuffix(s, ":"+port), ":") }
	return shortest(authority) != "" && strings.EqualFold(shortest(authority), shortest(host))
}

// chooseSubprotocol picks the best of our subprotocols that the client offers.
func (u *Upgrader) chooseSubprotocol(r *http1.Request) string {
	for _, name := range u.Subprotocols {
		if hasItem(r, "Sec-WebSocket-Protocol", name, isExactly) {
			return name
		}
	}
	return ""
}

// answerDeflate accepts compression if the client offers it, and returns the window for our messages.
func answerDeflate(w *http1.Response, r *http1.Request) window {
	for offers := range r.Values("Sec-WebSocket-Extensions") {
		if size, answer := acceptDeflate(offers); size != noCompression {
			w.AddHeader("Sec-WebSocket-Extensions", answer)
			return size
		}
	}
	return noCompression
}

// soleValue returns a header's value, or nil if it is absent or repeated.
func soleValue(r *http1.Request, header string) (value []byte) {
	seen := false
	for value = range r.Values(header) {
		if seen {
			return nil
		}
		seen = true
	}
	return value
}
