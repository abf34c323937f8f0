package http1

import (
	"cmp"
	"crypto/tls"
	"math"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// A Handler answers requests, one at a time and in order for each connection. It may block.
// The Response, the Request and every slice that they return are valid only until it returns.
type Handler interface {
	ServeHTTP1(w *Response, r *Request)
}

// HandlerFunc adapts a function to [Handler].
type HandlerFunc func(w *Response, r *Request)

// ServeHTTP1 calls f.
func (f HandlerFunc) ServeHTTP1(w *Response, r *Request) { f(w, r) }

// Config holds a server's limits. In every field zero means the default, and a negative value means no limit.
type Config struct {
	// MaxRequestLine bounds the request line with its line ending. Beyond it: 414. Default 8 KiB.
	MaxRequestLine int
	// MaxHeaderBytes bounds the request line and header together, and the trailer by itself.
	// Beyond it: 431. Default 64 KiB.
	MaxHeaderBytes int
	// MaxHeaderFields bounds the number of fields in a header or a trailer. Beyond it: 431. Default 256.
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

	// TLS, if set, makes the server speak HTTPS. It is copied, and "h2" is left out of the copy's NextProtos.
	TLS *tls.Config
}

// Protocol returns a protocol that serves h with the default limits.
func Protocol(h Handler) endpoint.Protocol { return Config{}.Protocol(h) }

// Protocol returns a protocol that serves h with these limits. It panics if h is nil.
func (cfg Config) Protocol(h Handler) endpoint.Protocol {
	if h == nil {
		panic("http1: nil Handler")
	}
	s := &server{Config: cfg.withDefaults(), handler: h}
	return endpoint.Protocol{
		Open:         s.open,
		TLS:          withoutHTTP2(cfg.TLS),
		IdleTimeout:  s.firstByteTimeout(),
		FrameTimeout: s.StallTimeout,
		WriteTimeout: s.WriteTimeout,
	}
}

func (cfg Config) withDefaults() Config {
	cfg.MaxHeaderBytes = min(limit(cfg.MaxHeaderBytes, 64<<10, math.MaxInt32), math.MaxInt32)
	cfg.MaxRequestLine = min(limit(cfg.MaxRequestLine, 8<<10, math.MaxInt32), cfg.MaxHeaderBytes)
	cfg.MaxHeaderFields = limit(cfg.MaxHeaderFields, 256, math.MaxInt)
	cfg.MaxBodyBytes = limit(cfg.MaxBodyBytes, math.MaxInt64, math.MaxInt64)
	cfg.MaxBufferedBody = limit(cfg.MaxBufferedBody, 4<<20, math.MaxInt)
	cfg.HeaderTimeout = cmp.Or(cfg.HeaderTimeout, 20*time.Second)
	cfg.IdleTimeout = cmp.Or(cfg.IdleTimeout, 2*time.Minute)
	return cfg
}

func limit[T int | int64](set, standard, none T) T {
	if set < 0 {
		return none
	}
	return cmp.Or(set, standard)
}

// firstByteTimeout is the idle timeout of a connection that has yet to make a request.
func (cfg *Config) firstByteTimeout() time.Duration {
	if cfg.HeaderTimeout > 0 && (cfg.IdleTimeout < 0 || cfg.HeaderTimeout < cfg.IdleTimeout) {
		return cfg.HeaderTimeout
	}
	return cfg.IdleTimeout
}

// withoutHTTP2 keeps a configuration made for net/http from agreeing to a protocol that is not served here.
func withoutHTTP2(cfg *tls.Config) *tls.Config {
	if cfg == nil {
		return nil
	}
	cfg = cfg.Clone()
	cfg.NextProtos = slices.DeleteFunc(slices.Clone(cfg.NextProtos), func(p string) bool { return p == "h2" })
	if !slices.Contains(cfg.NextProtos, "http/1.1") {
		cfg.NextProtos = append(cfg.NextProtos, "http/1.1")
	}
	// crypto/tls turns away a client that names only protocols missing here, and curl --http1.0 names this one.
	cfg.NextProtos = append(cfg.NextProtos, "http/1.0")
	if choose := cfg.GetConfigForClient; choose != nil {
		cfg.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			return withoutHTTP2(chosen), err
		}
	}
	return cfg
}
