// Package h2 is the server side of HTTP/2, by RFC 9113, on the public API of packages endpoint and kit.
// It knows frames, streams and flow control. A wire makes an exchange of each [Stream].
//
// A [Conn] reads frames in its connection's callbacks, which never wait for a handler or for the peer. Each stream's
// handler runs beside them, through kit.Go, and writes its own frames. One mutex guards a Conn and its
// streams. Writes are made under it, with TryWrite, so that frames leave in the order in which they were decided.
//
// Nothing is pushed, and priorities are ignored.
package h2

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/http1/internal/exchange"
)

// Config holds a server's limits. It has no defaults, and a timeout that is not positive means none.
type Config struct {
	MaxStreams      int // open at once, and also the handlers that run at once
	MaxHeaderBytes  int // of a header or a trailer, decoded
	MaxHeaderFields int
	MaxFrameSize    int // of a frame that the client sends
	HeaderTableSize int // of the client's HPACK table
	StreamBuffer    int // the most unread body that one stream may hold
	ConnBuffer      int // the same for all the streams of a connection; 0 leaves that to the memory that there is

	HeaderTimeout time.Duration // for a header that arrives in pieces
	StallTimeout  time.Duration // for each wait for more of a body
	WriteTimeout  time.Duration // for a client that takes no output, or is silent while a window is shut
	IdleTimeout   time.Duration
	PingAfter     time.Duration // of silence
	PingTimeout   time.Duration

	AnyCipher  bool              // allow the cipher suites that RFC 9113 prohibits
	CountError func(code string) // may be nil
}

// A Server is what the connections of one Config share.
type Server struct {
	Config
	streams, wires sync.Pool
	timed          atomic.Bool // a handler has called Waited
}

// NewServer gives a value that is out of range its default, as [http.HTTP2Config] says.
func NewServer(cfg *exchange.Config) *Server {
	within := func(set, least, most, standard int) int {
		if set < least || set > most {
			return standard
		}
		return set
	}
	set := cfg.HTTP2
	return &Server{Config: Config{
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
	}}
}

// Open starts HTTP/2 on a connection, as NewConn does.
func (srv *Server) Open(link exchange.Link, sawPreface bool) exchange.Session {
	link.Remote() // before the streams share the Link
	if srv.WriteTimeout != link.Server.WriteTimeout {
		link.Conn.SetWriteTimeout(srv.WriteTimeout)
	}
	return srv.NewConn(link.Conn, &linked{link}, sawPreface)
}

// A Handler serves one connection's streams.
type Handler interface {
	// ServeStream answers a request, beside the other streams. The Stream is valid until it returns.
	// One that it leaves unfinished is reset.
	ServeStream(*Stream)
	// SetActive is told when the first stream opens, and when the last one has closed. It must not call the Conn.
	SetActive(active bool)
}
