package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// PeerConfig describes one end of a connection on which both may call. The zero value works.
// Give both ends the same limits.
type PeerConfig struct {
	// OnCall answers a call. Calls run side by side, and may block. request is valid until it returns.
	// Its error reaches the caller as a [PeerError], and the connection stays.
	//
	// ctx ends when the caller gives up or the connection is lost. Pass it to the calls that are needed
	// for the answer: those go ahead of others, and are still made during a shutdown.
	OnCall func(ctx context.Context, from *Peer, request []byte) ([]byte, error)
	// OnNotice gets the messages of Notify and NotifyBulk, in order. All that follows waits for it, so it must
	// be quick, and cannot use Call. Its error closes the connection.
	OnNotice func(from *Peer, msg []byte) error
	// OnUp runs on a goroutine of its own for each new connection. ctx ends with that connection, so what is
	// sent with ctx never goes on a later one. Its error closes the connection.
	OnUp func(ctx context.Context, p *Peer) error

	// Protocol is as in [Config], but its Middleware may write messages of its own.
	// The default codec is codec.LengthPrefix(4, 16<<20). SilenceTimeout, here
	// 20 s by default, is when the other end is taken for dead. Four heartbeats are sent in that time.
	Protocol endpoint.Protocol
	// Format is the messages' layout. nil means the default, which suits any codec.
	Format Format

	// Login and OnDown are as in [Config], and are used only by the end that dials.
	Login  func(call func(request []byte) ([]byte, error)) error
	OnDown func(cause error)

	// MaxCalls is how many calls may be in flight each way. 0 means 4,096. Three quarters of it, and
	// of Protocol.OutputLimit, are kept for the calls that handlers make.
	MaxCalls int
	// Timeout bounds a dial, a wait in line, and each call in flight. 0 means 30 s, and a negative value none.
	Timeout time.Duration
}

// PeerError is the text of the error that the other end's OnCall returned.
type PeerError string

// Error returns the text, and says whose it is.
func (e PeerError) Error() string { return "client: the peer answered: " + string(e) }

// A Peer is the other end of a connection on which both may call. One that was dialed lasts through
// many connections, and one that was accepted ends with its own. Any goroutine may call any method,
// and [Client.Call], [Client.Start] and [Client.Close] are among them.
type Peer struct{ *Client }

// DialPeer is [New] for a connection on which both ends may call.
func DialPeer(r *reactor.Reactor, network, addr string, cfg PeerConfig) (*Peer, error) {
	set, err := cfg.settings()
	if err != nil {
		return nil, err
	}
	return set.keepUp(r, dialer(r, network, addr)), nil
}

// AcceptPeers returns a Protocol to listen with, which makes a Peer of each connection. It fails only for a
// bad PeerConfig. To share a port, switch to the result: the Open of cfg.Protocol must not switch.
func AcceptPeers(cfg PeerConfig) (endpoint.Protocol, error) {
	set, err := cfg.settings()
	if err != nil {
		return endpoint.Protocol{}, err
	}
	return set.protocol(func(conn *endpoint.Conn) (endpoint.Handler, error) {
		l := set.newPeer(func() {}).links[0]
		s, err := l.newSession(conn)
		context.AfterFunc(s.over, func() {
			l.noteDown(fmt.Errorf("%w: %w", errClosed, s.failCalls()), true)
			l.failWaiting(nil)
			close(l.ended)
		})
		if err != nil {
			return nil, err
		}
		return nil, s.start(nil)
	}), nil
}

func (cfg PeerConfig) settings() (*settings, error) {
	if cfg.Format == nil {
		cfg.Format = textFormat{}
	}
	p := cfg.Protocol
	if p.Codec == nil {
		p.Codec = codec.LengthPrefix(4, 16<<20)
	}
	if cfg.has(KindPing) {
		p.SilenceTimeout = cmp.Or(p.SilenceTimeout, 20*time.Second)
	}
	if !cfg.has(KindCall) || !cfg.has(KindReply) {
		return nil, errors.New("client: PeerConfig.Format needs KindCall and KindReply")
	}
	set, err := newSettings(Config{Protocol: p, Login: cfg.Login, OnDown: cfg.OnDown, MaxCalls: cfg.MaxCalls, Timeout: cfg.Timeout})
	if err == nil {
		set.peer = &cfg
		set.frame = cfg.Format.Append
	}
	return set, err
}

func (cfg *PeerConfig) has(kind Kind) bool { return cfg.Format.Append(nil, kind, 1, nil) != nil }

// Conn returns the latest connection, for its addresses, its TLS state or an [endpoint.Local]. It is nil
// until there has been one. Do not write to it.
func (p *Peer) Conn() *endpoint.Conn {
	if s := p.links[0].session.Load(); s != nil {
		return s.conn
	}
	return nil
}

// Notify sends a message that gets no reply, and does not wait for it to arrive. It waits for a connection,
// and while much output is pending, for up to Timeout. Inside one of the Peer's callbacks other than OnCall
// and OnUp it fails instead.
//
// The reply to a later call on the same connection shows that the other end has handled the message. Pass
// OnUp's or OnCall's ctx to both, and they go on one connection or fail.
func (p *Peer) Notify(ctx context.Context, msg []byte) error {
	if p.closed.Load() {
		return notSent(errClosed)
	}
	l := p.links[0]
	c := l.cfg.newCall(ctx, outerNotice, KindNotice, msg)
	pending, err := l.submit(c)
	switch {
	case !pending:
		_, _ = l.cfg.recycle(c)
	case p.wouldWaitForItself(l):
		_, err = l.withdraw(c, errNoWaitForRoom)
	default:
		_, err = l.await(c)
	}
	return err
}

// NotifyBulk is Notify for one piece of a large transfer. It waits until the earlier output has left, so
// that calls, replies and heartbeats are never behind more than one piece. Use pieces of about 64 KiB.
func (p *Peer) NotifyBulk(ctx context.Context, msg []byte) error {
	if p.wouldWaitForItself(p.links[0]) || p.links[0].callerHoldsLock() {
		return notSent(errNoWaitForRoom)
	}
	if conn := p.Conn(); conn != nil {
		_ = conn.Flush(ctx) // If ctx or the connection has ended, Notify finds that out.
		awaitPoll(conn)
	}
	return p.Notify(ctx, msg)
}

// awaitPoll waits until conn's event loop has looked for input, unless a callback holds that up. While
// every processor is busy, Go polls the network only every 10 ms, and runtime.Gosched does not change that.
// So a transfer that never waited would keep the replies that have arrived from their callers.
func awaitPoll(conn *endpoint.Conn) {
	polled, done := context.WithTimeout(context.Background(), time.Millisecond)
	defer conn.AfterFunc(0, func() error {
		done()
		return nil
	}).Stop()
	<-polled.Done()
}
