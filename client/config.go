package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// Config describes a Client. Only the Protocol's codec is needed.
type Config struct {
	// Protocol gives the codec, TLS, middleware and timeouts. It has no Handler. Its Open, if any,
	// prepares a connection, for instance with SetCodec. It must not give it a Handler either.
	// Its OutputLimit bounds the bytes of the requests in flight, and here 0 means 16 MiB. With Middleware,
	// a call fails if it finds the output full: for lack of memory, or by the limit of a protocol that Open switched to.
	Protocol endpoint.Protocol

	// AddID and CutID are for a protocol whose replies may come in any order. AddID appends to dst
	// the request with id in it. CutID finds the ID in a message, and returns what the caller is to
	// get. IDs run from 1 to MaxCalls. Without them, each reply answers the oldest call.
	AddID func(dst []byte, id uint32, request []byte) []byte
	CutID func(msg []byte) (id uint32, reply []byte, ok bool)

	// Login, if set, makes the first calls on each new connection. All others wait for it, and its
	// error fails the attempt to connect.
	Login func(call func(request []byte) ([]byte, error)) error
	// OnPush, if set, sees each message first, and reports whether it is one that the server sent
	// unasked. Any other that answers no call closes the connection. OnPush is bound by the rules for
	// the function given to [Client.Start].
	OnPush func(msg []byte) bool
	// OnDown, if set, is told why a connection was lost or could not be made. The next attempt waits
	// for it. Close and the Reactor's Shutdown are not reported.
	OnDown func(cause error)

	// Conns is the number of connections. 0 means 1, on which requests leave in the order of their
	// calls. With more, a call goes to the one with the fewest calls, and Login, OnPush and OnDown may run
	// on several at once.
	Conns int
	// MaxCalls is how many calls may be in flight on one connection. 0 means 4,096.
	MaxCalls int
	// Coalesce makes calls wait while any is in flight, and then sends them together. That saves both
	// ends system calls, and delays a call by up to a round trip. It is for a server that is near, and
	// answers each request before it begins the next. It cannot be used with IDs.
	Coalesce bool
	// Timeout bounds a dial, a call's wait in line, and a time in which calls are in flight and none gets
	// its reply. The server is then taken to be mute, and the connection is dialed again. With IDs, it also
	// bounds each call in flight. Time in which a large request or reply is moving does not count for
	// those in flight. 0 means 30 s, and a negative value none.
	Timeout time.Duration
}

func (cfg *Config) validate() error {
	switch p := &cfg.Protocol; {
	case p.Handler != nil:
		return errors.New("client: Config.Protocol has a Handler: use OnPush for messages that are not replies")
	case p.Codec == nil && p.Open == nil:
		return errors.New("client: Config.Protocol has no Codec, and no Open to set one")
	case (cfg.AddID == nil) != (cfg.CutID == nil):
		return errors.New("client: Config.AddID and Config.CutID go together: set both or neither")
	case cfg.Coalesce && cfg.AddID != nil:
		return errors.New("client: Config.Coalesce would make calls with IDs wait for each other")
	case cfg.Conns < 0 || cfg.MaxCalls < 0 || p.OutputLimit < 0:
		return fmt.Errorf("client: Config.Conns is %d, MaxCalls %d and Protocol.OutputLimit %d, and none may be negative",
			cfg.Conns, cfg.MaxCalls, p.OutputLimit)
	}
	return nil
}

// settings is a Config with its defaults, and all else that its connections share.
type settings struct {
	Config
	peer *PeerConfig // nil unless the other end may call too

	ended *cancellable // a context that has ended

	spareCalls   sync.Pool
	spareBuffers sync.Pool
}

func newSettings(cfg Config, peer *PeerConfig) (*settings, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Protocol.OutputLimit = cmp.Or(cfg.Protocol.OutputLimit, 16<<20)
	cfg.Conns = cmp.Or(cfg.Conns, 1)
	cfg.MaxCalls = cmp.Or(cfg.MaxCalls, 4096)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	set := &settings{Config: cfg, peer: peer, ended: newCancellable(context.Background())}
	set.ended.cancel()
	set.spareCalls.New = func() any { return &call{ready: make(chan struct{}, 1)} }
	set.spareBuffers.New = func() any { return new([]byte) }
	return set, nil
}

// A load is a number of calls, and the bytes of their requests.
type load struct{ calls, bytes int }

func (l *load) add(size int) {
	l.calls++
	l.bytes += size
}

func (l *load) remove(size int) {
	l.calls--
	l.bytes -= size
}

const (
	// A Peer's ordinary calls may take one part in outerShare of the limits. The rest is for the calls
	// that handlers make. Otherwise two ends that had filled the limits could not answer each other.
	outerShare = 4
	// largeCalls may be in flight between peers whatever their size, for the same reason.
	largeCalls = 16
)

// fits reports whether one more call may join a load. A Peer admits the other end's calls by the same
// rule as its own nested ones, so an end that has the same settings is never refused.
func (set *settings) fits(l load, class class) bool {
	calls, bytes := set.MaxCalls, set.Protocol.OutputLimit
	switch {
	case class == nested:
		return l.calls < calls && (l.bytes < bytes || l.calls < largeCalls)
	case set.peer != nil:
		return l.calls <= (calls-1)/outerShare && l.bytes <= bytes/outerShare
	}
	return l.calls < calls && l.bytes < bytes
}

// canWait reports whether one more call of Start may join those that wait.
func (set *settings) canWait(l load) bool {
	return l.calls < set.MaxCalls && l.bytes < set.Protocol.OutputLimit
}

// keptBuffer is the largest buffer for a message that is used again.
const keptBuffer = 1 << 20

func (set *settings) buffer() *[]byte { return set.spareBuffers.Get().(*[]byte) }

// keep takes back a buffer, which has grown to msg. That is not its own if a Format has returned other memory.
func (set *settings) keep(buffer *[]byte, msg []byte) {
	if cap(*buffer) < len(msg) && len(msg) <= keptBuffer {
		*buffer = make([]byte, 0, len(msg)+len(msg)/8)
	}
	set.spareBuffers.Put(buffer)
}
