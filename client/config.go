package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// Config describes a Client. Only the Protocol's codec is needed.
type Config struct {
	// Protocol gives the codec, TLS, middleware and timeouts. Leave its Handler nil. Its Open, if any,
	// prepares a connection, for instance with SetCodec, and returns a nil Handler. Its OutputLimit
	// bounds the bytes of the requests in flight, and here 0 means 16 MiB.
	//
	// A Middleware may pass on each request once, and write nothing else. A request that it drops fails
	// with [ErrNotSent]. AddID, the codec and a Middleware that is sending must not use the Client.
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
	// unasked. Any other that answers no call closes the connection. OnPush must be quick, and
	// cannot use Call.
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
	// Timeout is 30 s if it is 0, and none if it is negative. It bounds:
	//   - a dial, and a call's wait in line;
	//   - a time in which calls are in flight and none gets its reply, after which the server is dialed again;
	//   - with IDs, each call in flight.
	//
	// Time in which a large request or reply is moving does not count against the calls in flight.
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
	peer  *PeerConfig                                                // nil unless the other end may call too
	frame func(dst []byte, kind Kind, id uint32, body []byte) []byte // nil if messages have no ID

	reactor *reactor.Reactor
	dial    dialFunc // nil for connections that are accepted

	ended      *cancellable // a context that has ended
	spareCalls sync.Pool
}

func newSettings(cfg Config) (*settings, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Protocol.OutputLimit = cmp.Or(cfg.Protocol.OutputLimit, 16<<20)
	cfg.Conns = cmp.Or(cfg.Conns, 1)
	cfg.MaxCalls = cmp.Or(cfg.MaxCalls, 4096)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	set := &settings{Config: cfg, ended: newCancellable(context.Background())}
	set.ended.cancel()
	if cfg.AddID != nil {
		set.frame = func(dst []byte, _ Kind, id uint32, request []byte) []byte { return cfg.AddID(dst, id, request) }
	}
	return set, nil
}

func (set *settings) protocol(open func(*endpoint.Conn) (endpoint.Handler, error)) endpoint.Protocol {
	p := set.Protocol
	p.Open = open
	if set.peer != nil {
		p.OutputLimit = max(p.OutputLimit/outerShare, 1)
	}
	return p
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
	case class == nestedCall:
		return l.calls < calls && (l.bytes < bytes || l.calls < largeCalls)
	case set.peer != nil:
		return l.calls <= (calls-1)/outerShare && l.bytes <= bytes/outerShare
	}
	return l.calls < calls && l.bytes < bytes
}
