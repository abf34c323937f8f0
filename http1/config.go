package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/h1"
	"github.com/wharf/wharf/http1/internal/h2"
)

// A Handler answers requests, and may block. Those of one connection come one at a time and in order in HTTP/1, and
// side by side in HTTP/2. The Response, the Request and every slice that they return are valid only until it returns.
type Handler interface {
	ServeHTTP1(w *Response, r *Request)
}

// HandlerFunc adapts a function to [Handler].
type HandlerFunc func(w *Response, r *Request)

// ServeHTTP1 calls f.
func (f HandlerFunc) ServeHTTP1(w *Response, r *Request) { f(w, r) }

// Config holds a server's limits. In every field zero means the default, and a negative value means no limit.
type Config struct {
	// MaxRequestLine bounds the request line with its line ending. Beyond it: 414. Default MaxHeaderBytes.
	MaxRequestLine int
	// MaxHeaderBytes bounds the request line and header together, and the trailer by itself.
	// Beyond it: 431. Default 1 MiB and 4 KiB, as in net/http.
	MaxHeaderBytes int
	// MaxHeaderFields bounds the number of fields in a header or a trailer. Beyond it: 431.
	// Default none but MaxHeaderBytes.
	MaxHeaderFields int
	// MaxBodyBytes bounds a request's body however it is read. Beyond it: 413.
	// Default none, since a streamed body costs no memory.
	MaxBodyBytes int64
	// MaxBufferedBody bounds what [Request.Body] holds in memory. Beyond it: 413. Default 4 MiB.
	MaxBufferedBody int

	// HeaderTimeout bounds the time from a request's first byte to the end of its header. Beyond it: 408.
	// A new connection that stays silent for as long is closed. Default 20 s.
	HeaderTimeout time.Duration
	// StallTimeout bounds each silence inside a request. Beyond it: 408. Default 30 s.
	// After an upgrade it goes on as the frame timeout of the new protocol.
	StallTimeout time.Duration
	// WriteTimeout bounds the time for which a client may take none of a response. Default 30 s.
	WriteTimeout time.Duration
	// IdleTimeout bounds the silence between requests. Default 2 minutes.
	IdleTimeout time.Duration

	// TLS, if set, makes the server speak HTTPS. So does setting it on the Protocol. ALPN follows Protocols.
	TLS *tls.Config
	// Protocols says which versions are served. Nil means all: HTTP/1, HTTP/2 by ALPN, and HTTP/2 in the clear for a
	// client that starts with its preface. GODEBUG=http2server=0 leaves only HTTP/1 of those.
	Protocols *http.Protocols
	// HTTP2, if set, changes the limits of HTTP/2. The defaults are 250 streams, and 1 MiB both for a frame and for
	// the unread body of each stream. Its WriteByteTimeout is another name for WriteTimeout.
	HTTP2 *http.HTTP2Config
}

// Protocol returns a protocol that serves h with the default limits.
func Protocol(h Handler) endpoint.Protocol { return Config{}.Protocol(h) }

// Protocol returns a protocol that serves h with these limits. It panics if h is nil.
func (cfg Config) Protocol(h Handler) endpoint.Protocol {
	if h == nil {
		panic("http1: nil Handler")
	}
	return newServer(cfg, h).protocol()
}

func newServer(cfg Config, h Handler) *server {
	cfg = cfg.withDefaults()
	limits := h1.Limits{MaxRequestLine: cfg.MaxRequestLine, MaxHeaderBytes: cfg.MaxHeaderBytes, MaxHeaderFields: cfg.MaxHeaderFields, MaxBodyBytes: cfg.MaxBodyBytes}
	return &server{Config: cfg, handler: h, limits: limits, h2: &h2.Server{Config: cfg.streamLimits()}}
}

// notTLS answers a client that speaks plain HTTP to a TLS port.
const notTLS = "HTTP/1.0 400 Bad Request\r\n" + plainType + "\r\nClient sent an HTTP request to an HTTPS server.\n"

func (srv *server) protocol() endpoint.Protocol {
	return endpoint.Protocol{
		Open:             srv.open,
		TLS:              srv.TLS,
		NextProtos:       srv.nextProtos,
		NotTLSReply:      []byte(notTLS),
		IdleTimeout:      srv.firstByteTimeout(),
		FrameTimeout:     srv.StallTimeout,
		WriteTimeout:     srv.WriteTimeout,
		HandshakeTimeout: srv.handshakeTimeout,
		HandshakeContext: func(c *endpoint.Conn) context.Context {
			srv.handshakes.Set(c, handshake{ours: true})
			return context.Background()
		},
	}
}

func (cfg Config) withDefaults() Config {
	cfg.MaxHeaderBytes = min(limit(cfg.MaxHeaderBytes, http.DefaultMaxHeaderBytes+headerSlack, math.MaxInt32), math.MaxInt32)
	cfg.MaxRequestLine = min(limit(cfg.MaxRequestLine, math.MaxInt32, math.MaxInt32), cfg.MaxHeaderBytes)
	cfg.MaxHeaderFields = limit(cfg.MaxHeaderFields, math.MaxInt, math.MaxInt)
	cfg.MaxBodyBytes = limit(cfg.MaxBodyBytes, math.MaxInt64, math.MaxInt64)
	cfg.MaxBufferedBody = limit(cfg.MaxBufferedBody, 4<<20, math.MaxInt)
	cfg.HeaderTimeout = cmp.Or(cfg.HeaderTimeout, 20*time.Second)
	cfg.StallTimeout = cmp.Or(cfg.StallTimeout, defaultStall)
	cfg.IdleTimeout = cmp.Or(cfg.IdleTimeout, 2*time.Minute)
	cfg.HTTP2 = new(*cmp.Or(cfg.HTTP2, new(http.HTTP2Config)))
	cfg.WriteTimeout = cmp.Or(cfg.WriteTimeout, cfg.HTTP2.WriteByteTimeout, defaultStall)

	var protocols http.Protocols
	if cfg.Protocols != nil {
		protocols = *cfg.Protocols
	} else {
		protocols.SetHTTP1(true)
		protocols.SetHTTP2(http2Allowed())
		protocols.SetUnencryptedHTTP2(protocols.HTTP2())
	}
	cfg.Protocols = &protocols
	return cfg
}

const defaultStall = 30 * time.Second

// headerSlack is what net/http allows beyond its MaxHeaderBytes.
const headerSlack = 4 << 10

func limit[T int | int64](set, standard, none T) T {
	if set < 0 {
		return none
	}
	return cmp.Or(set, standard)
}

// streamLimits gives a value that is out of range its default, as [http.HTTP2Config] says.
func (cfg *Config) streamLimits() h2.Config {
	within := func(set, least, most, standard int) int {
		if set < least || set > most {
			return standard
		}
		return set
	}
	set := cfg.HTTP2
	return h2.Config{
		MaxStreams:      within(set.MaxConcurrentStreams, 1, 1<<29, 250),
		MaxHeaderBytes:  cfg.MaxHeaderBytes,
		MaxHeaderFields: cfg.MaxHeaderFields,
		MaxFrameSize:    within(set.MaxReadFrameSize, 16<<10, 1<<24-1, 1<<20),
		HeaderTableSize: within(set.MaxDecoderHeaderTableSize, 1, 4<<20, 4<<10),
		StreamBuffer:    within(set.MaxReceiveBufferPerStream, 1, math.MaxInt32, 1<<20),
		ConnBuffer:      within(set.MaxReceiveBufferPerConnection, 1<<16-1, math.MaxInt32, 0),
		HeaderTimeout:   cfg.HeaderTimeout,
		StallTimeout:    cfg.StallTimeout,
		WriteTimeout:    cfg.WriteTimeout,
		IdleTimeout:     cfg.IdleTimeout,
		PingAfter:       set.SendPingTimeout,
		PingTimeout:     cmp.Or(max(set.PingTimeout, 0), 15*time.Second),
		AnyCipher:       set.PermitProhibitedCipherSuites,
		CountError:      set.CountError,
	}
}

// firstByteTimeout is the idle timeout of a connection that has yet to make a request.
// An http.Server's IdleTimeout has no say in that.
func (srv *server) firstByteTimeout() time.Duration {
	if srv.host != nil || srv.HeaderTimeout > 0 && (srv.IdleTimeout < 0 || srv.HeaderTimeout < srv.IdleTimeout) {
		return srv.HeaderTimeout
	}
	return srv.IdleTimeout
}

// nextProtos offers the versions that are served, and keeps any other names.
func (cfg *Config) nextProtos(names []string) []string {
	offer := func(name string, on bool) {
		if !on {
			names = slices.DeleteFunc(names, func(listed string) bool { return listed == name })
		} else if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	offer("h2", cfg.Protocols.HTTP2())
	offer("http/1.1", cfg.Protocols.HTTP1())
	// crypto/tls turns away a client that names only protocols missing here, and curl --http1.0 names this one.
	offer("http/1.0", cfg.Protocols.HTTP1())
	return names
}
