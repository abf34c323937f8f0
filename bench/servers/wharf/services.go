package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

// A service makes the handler of a new client. Replies go to out, which is c or the WebSocket on it.
type service func(c *endpoint.Conn, out work.Sender) (work.Handler, error)

func newService(r *reactor.Reactor, o work.Options) (service, error) {
	lines := codec.Lines(work.MaxMessage)
	dial := func(handle work.Handler) (*endpoint.Conn, error) {
		return r.Dial(context.Background(), "tcp", o.To, endpoint.Protocol{Codec: lines, Handler: lineHandler(handle)})
	}
	switch o.Service {
	case work.RPC:
		return rpc, nil
	case work.Workers, work.Do:
		return workers(o.Service == work.Do), nil
	case work.Mux:
		router := new(work.Router)
		backend, err := dial(router.Route)
		router.Backend = backend
		return func(_ *endpoint.Conn, out work.Sender) (work.Handler, error) { return router.Add(out) }, err
	case work.Relay:
		return func(_ *endpoint.Conn, out work.Sender) (work.Handler, error) {
			backend, err := dial(out.Send)
			return backend.Send, err
		}, nil
	case work.Broker:
		if !o.WebSocket {
			return broker(), nil
		}
	}
	return nil, fmt.Errorf("no -service %q on this transport", o.Service)
}

func rpc(c *endpoint.Conn, out work.Sender) (work.Handler, error) {
	return func(line []byte) error {
		kept := bytes.Clone(line)
		return c.Go(func() error { return out.Send(kept) })
	}, nil
}

func workers(inTurn bool) service {
	writers := work.Writers()
	return func(c *endpoint.Conn, out work.Sender) (work.Handler, error) {
		send := out.Send
		if inTurn {
			send = func(line []byte) error { return c.Do(func() error { return out.Send(line) }) }
		}
		return func(line []byte) error {
			work.Offload(writers, line, send)
			return nil
		}, nil
	}
}

func broker() service {
	topics := new(work.Topics[endpoint.Group])
	return func(c *endpoint.Conn, _ work.Sender) (work.Handler, error) {
		return func(line []byte) error {
			if line[0] == work.Broadcast {
				return topics.Of(line).Broadcast(line)
			}
			if err := topics.Of(line).Join(c); err != nil {
				return err
			}
			return c.Send(line)
		}, nil
	}
}

func (s service) overLines() endpoint.Protocol {
	return endpoint.Protocol{Codec: codec.Lines(work.MaxMessage), Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		handle, err := s(c, c)
		return lineHandler(handle), err
	}}
}

type lineHandler work.Handler

func (handle lineHandler) OnMessage(_ *endpoint.Conn, line []byte) error { return handle(line) }

func (s service) overWebSocket() endpoint.Protocol {
	upgrader := new(websocket.Upgrader)
	return http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		client := new(socket)
		var err error
		if client.conn, err = upgrader.Upgrade(w, r, client); err != nil {
			return // the request has been answered
		}
		if client.handle, err = s(client.conn.Endpoint(), client); err != nil {
			client.conn.Endpoint().Abort(err)
		}
	}))
}

// socket carries each line as one binary message.
type socket struct {
	conn   *websocket.Conn
	handle work.Handler
}

func (s *socket) Send(line []byte) error { return s.conn.Send(websocket.Binary, line) }

func (s *socket) OnMessage(_ *websocket.Conn, _ websocket.Kind, line []byte) error {
	return s.handle(line)
}
