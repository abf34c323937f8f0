package main

import (
	"context"
	"fmt"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// A service makes the handler of a new client.
type service = func(c *endpoint.Conn) (endpoint.Handler, error)

func newService(r *reactor.Reactor, o work.Options) (service, error) {
	switch o.Service {
	case work.RPC:
		return func(*endpoint.Conn) (endpoint.Handler, error) { return endpoint.HandlerFunc(rpc), nil }, nil
	case work.Do:
		return workers(), nil
	case work.Mux:
		return mux(r, o.To)
	}
	return nil, fmt.Errorf("unknown -service %q", o.Service)
}

func rpc(c *endpoint.Conn, line []byte) error {
	kept := keptForGo(line)
	return c.Go(func() error { return c.Send(kept) })
}

func workers() service {
	writers := work.Writers()
	return func(c *endpoint.Conn) (endpoint.Handler, error) {
		send := func(line []byte) error { return c.Do(func() error { return c.Send(line) }) }
		return lineHandler(func(line []byte) error {
			work.Offload(writers, line, send)
			return nil
		}), nil
	}
}

func mux(r *reactor.Reactor, to string) (service, error) {
	router := new(work.Router)
	replies := endpoint.Protocol{Codec: codec.Lines(work.MaxMessage), Handler: lineHandler(router.Route)}
	backend, err := r.Dial(context.Background(), "tcp", to, replies)
	router.Backend = backend
	return func(c *endpoint.Conn) (endpoint.Handler, error) {
		handle, err := router.Add(c)
		return lineHandler(handle), err
	}, err
}

type lineHandler work.Handler

func (handle lineHandler) OnMessage(_ *endpoint.Conn, line []byte) error { return handle(line) }
