package reactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
)

// A wrapper around a listener or a connection may wait for its peer where package net never
// does. Those for the PROXY protocol read their header in RemoteAddr, or even in Accept. This
// file keeps such a wait from holding up other connections, a shutdown, or a caller's context.

var errNoAddress = fmt.Errorf("the connection did not give its addresses within HandshakeTimeout: %w", os.ErrDeadlineExceeded)

// wrappedAcceptor calls the Accept of a listener that is not one of package net's own. Only
// closing the listener is sure to interrupt that, so its backlog is lost.
type wrappedAcceptor struct {
	connector *Connector
	listener  net.Listener
	// ctx ends shortly after interrupt. Calls that have not returned by then are abandoned.
	ctx    context.Context
	cancel context.CancelFunc
}

func newWrappedAcceptor(c *Connector, l net.Listener) *wrappedAcceptor {
	a := &wrappedAcceptor{connector: c, listener: l}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	return a
}

func (a *wrappedAcceptor) accept() error {
	conn, err := callUntil(a.ctx, a.listener.Accept, func(late net.Conn) { _ = late.Close() })
	if errors.Is(err, io.EOF) { // from the listeners of package ssh
		return net.ErrClosed
	} else if err != nil {
		return err
	}
	c := a.connector
	c.accepting.Go(func() {
		at, err := awaitAddresses(a.ctx, conn, c.addressTimeout)
		if err == nil {
			err = c.handOver(conn, at)
		}
		if err != nil && a.ctx.Err() == nil {
			c.reactor.engine.Log.Log(slog.LevelWarn, "wharf: an accepted connection was closed",
				slog.String("addr", c.addr.String()), slog.Any("err", err))
		}
	})
	return nil
}

func (a *wrappedAcceptor) interrupt() {
	time.AfterFunc(abortGrace, a.cancel)
	a.connector.release()
}

func (a *wrappedAcceptor) finish() { a.cancel() }

// addressTimeout returns how long a connection may take to give its addresses. Negative is no limit.
func addressTimeout(p endpoint.Protocol) time.Duration {
	return cmp.Or(p.HandshakeTimeout, engine.DefaultHandshakeTimeout)
}

// awaitAddresses returns conn's addresses. If ctx ends or the timeout passes first, it closes conn.
func awaitAddresses(ctx context.Context, conn net.Conn, timeout time.Duration) (engine.Addresses, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errNoAddress)
		defer cancel()
	}
	at, err := callUntil(ctx, func() (engine.Addresses, error) { return addressesOf(conn), nil }, func(engine.Addresses) {})
	if err != nil {
		_ = conn.Close()
	}
	return at, err
}

func addressesOf(conn net.Conn) engine.Addresses {
	return engine.Addresses{Local: cmp.Or[net.Addr](conn.LocalAddr(), noAddr{}), Remote: cmp.Or[net.Addr](conn.RemoteAddr(), noAddr{})}
}

// noAddr stands in where a net.Conn gives no address.
type noAddr struct{}

func (noAddr) Network() string { return "unknown" }
func (noAddr) String() string  { return "unknown" }

// callUntil makes a call on a goroutine of its own, and waits for it until ctx ends. If the call
// succeeds after that, discard gets its result.
func callUntil[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result) // Unbuffered, so that exactly one side ends up with the value.
	go func() {
		value, err := call()
		select {
		case results <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}
