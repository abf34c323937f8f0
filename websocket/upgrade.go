package websocket

import (
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/wharf/wharf/http1"
)

const (
	defaultMaxMessage   = 1 << 20
	defaultCloseTimeout = 5 * time.Second
)

// Upgrader turns HTTP requests into WebSocket connections. The zero value is
// ready for use. Make one and share it: its connections refer to its settings
// and share its buffers, so it must not be changed or copied after first use.
type Upgrader struct {
	// Subprotocols are those that the server speaks, best first. A client that
	// offers none of them is accepted without one: see [Conn.Subprotocol].
	Subprotocols []string

	// AllowOrigin is asked about a request whose Origin header names another
	// host or port than its Host header, and gets that origin, such as
	// "https://example.com". If nil, such requests are refused, so that other
	// sites' pages cannot connect with a visitor's cookies. A request with no
	// Origin does not come from a browser, and is always allowed.
	AllowOrigin func(origin string) bool

	// MaxMessage is the largest message accepted, in bytes, all its fragments
	// together. 0 or less means 1 MiB.
	MaxMessage int

	// PingInterval, if positive, is how long a connection may be idle before it
	// is pinged. If as long again passes with nothing from the peer, it is
	// closed with the cause endpoint.ErrIdleTimeout.
	PingInterval time.Duration

	// CloseTimeout is how long the peer has to answer our close frame.
	// 0 means 5 s, and a negative value no limit.
	CloseTimeout time.Duration

	outgoing  sync.Pool // of *outgoing
	fragments sync.Pool // of *bytes.Buffer
}

func (u *Upgrader) maxMessage() int {
	if u.MaxMessage > 0 {
		return u.MaxMessage
	}
	return defaultMaxMessage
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
	accept, err := u.admit(w, r)
	if err != nil {
		return nil, err
	}
	w.AddHeader("Upgrade", "websocket")
	w.AddHeader("Connection", "Upgrade")
	w.AddHeader("Sec-WebSocket-Accept", accept)
	subprotocol := u.negotiate(r)
	if subprotocol != "" {
		w.AddHeader("Sec-WebSocket-Protocol", subprotocol)
	}
	ep, err := w.Upgrade()
	if err != nil {
		return nil, fmt.Errorf("websocket: upgrade: %w", err)
	}

	c := &Conn{ep: ep, upgrader: u, handler: h, subprotocol: subprotocol}
	ep.SetCodec((*driver)(c))
	if _, listens := h.(CloseHandler); listens {
		ep.SetHandler(listeningDriver{(*driver)(c)})
	} else {
		ep.SetHandler((*driver)(c))
	}
	ep.SetIdleTimeout(u.PingInterval) // HTTP's keep-alive timeout ends here
	return c, nil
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

// admit checks the request against RFC 6455 section 4.2.1. It returns the value
// for Sec-WebSocket-Accept, or answers with a refusal.
func (u *Upgrader) admit(w *http1.Response, r *http1.Request) (accept string, err error) {
	refuse := func(status int, why string) (string, error) {
		if status == http.StatusUpgradeRequired {
			w.AddHeader("Upgrade", "websocket")
			w.AddHeader("Connection", "Upgrade")
			w.AddHeader("Sec-WebSocket-Version", "13")
		}
		w.SetStatus(status)
		_, _ = w.WriteString(why + "\n")
		return "", fmt.Errorf("%w: %s", ErrHandshake, why)
	}
	accept, validKey := acceptFor(soleValue(r, "Sec-WebSocket-Key"))
	switch {
	case string(r.Method()) != http.MethodGet:
		w.AddHeader("Allow", http.MethodGet)
		return refuse(http.StatusMethodNotAllowed, "a WebSocket handshake must use GET")
	case r.ProtoMinor() < 1:
		return refuse(http.StatusBadRequest, "a WebSocket handshake needs HTTP/1.1")
	case r.ContentLength() != 0:
		return refuse(http.StatusBadRequest, "a WebSocket handshake has no body")
	case !hasToken(r, "Upgrade", "websocket", bytes.EqualFold):
		return refuse(http.StatusUpgradeRequired, "this is a WebSocket address, and the Upgrade header does not name websocket")
	case !hasToken(r, "Connection", "upgrade", bytes.EqualFold):
		return refuse(http.StatusBadRequest, "the Connection header does not name upgrade")
	case string(soleValue(r, "Sec-WebSocket-Version")) != "13":
		return refuse(http.StatusUpgradeRequired, "Sec-WebSocket-Version must be 13")
	case !validKey:
		return refuse(http.StatusBadRequest, "there must be one Sec-WebSocket-Key, of 16 bytes in base64")
	case !u.originAllowed(r):
		return refuse(http.StatusForbidden, "the Origin header names another site than Host, and is not allowed")
	}
	return accept, nil
}

// acceptFor computes the proof that the server has read the client's key.
func acceptFor(key []byte) (accept string, valid bool) {
	if nonce, err := base64.StdEncoding.AppendDecode(nil, key); err != nil || len(nonce) != 16 {
		return "", false
	}
	sum := sha1.Sum([]byte(string(key) + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(sum[:]), true
}

// originAllowed leaves the scheme out of the comparison, because a proxy in
// front may have taken TLS off.
func (u *Upgrader) originAllowed(r *http1.Request) bool {
	for value := range r.Values("Origin") {
		origin := string(value)
		_, host, ok := strings.Cut(origin, "://")
		if ok && host != "" && strings.EqualFold(host, string(r.Host())) {
			continue
		}
		if u.AllowOrigin == nil || !u.AllowOrigin(origin) {
			return false
		}
	}
	return true
}

// negotiate picks the best of our subprotocols that the client offers.
func (u *Upgrader) negotiate(r *http1.Request) string {
	for _, name := range u.Subprotocols {
		if hasToken(r, "Sec-WebSocket-Protocol", name, bytes.Equal) {
			return name
		}
	}
	return ""
}

// hasToken looks for token in a header that is a list, on one line or several.
func hasToken(r *http1.Request, header, token string, equal func(a, b []byte) bool) bool {
	want := []byte(token)
	for value := range r.Values(header) {
		for item := range bytes.SplitSeq(value, []byte(",")) {
			if equal(bytes.Trim(item, " \t"), want) {
				return true
			}
		}
	}
	return false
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
