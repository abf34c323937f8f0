// Package h2 is the server side of HTTP/2, by RFC 9113, on the public API of packages endpoint and kit.
// It knows frames, streams and flow control. Package http1 turns each [Stream] into a request and a response.
//
// A [Conn] reads frames in its connection's callbacks, which never wait for a handler or for the peer. Each stream's
// handler runs beside them, through kit.Go, and writes its own frames. One mutex guards a Conn and its
// streams. Writes are made under it, with TryWrite, so that frames leave in the order in which they were decided.
//
// Nothing is pushed, and priorities are ignored.
package h2

import (
	"sync"
	"sync/atomic"
	"time"
)

// Preface is what a client sends first.
const Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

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
	streams sync.Pool
	timed   atomic.Bool // a handler has called Waited
}

// A Handler serves one connection's streams.
type Handler interface {
	// ServeStream answers a request, beside the other streams. The Stream is valid until it returns.
	// One that it leaves unfinished is reset.
	ServeStream(*Stream)
	// SetActive is told when the first stream opens, and when the last one has closed. It must not call the Conn.
	SetActive(active bool)
}
