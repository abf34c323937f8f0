package main

import (
	"bytes"
	"fmt"
	"net"

	"github.com/wharf/wharf/bench/servers/work"
)

// A service makes the handler of a new client.
type service func(client *link) (work.Handler, error)

func newService(o work.Options) (service, error) {
	switch o.Service {
	case work.RPC:
		return rpc, nil
	case work.Do: // the link's mutex is what puts replies in turn
		return workers(), nil
	case work.Mux:
		return mux(o.To)
	}
	return nil, fmt.Errorf("unknown -service %q", o.Service)
}

func (s service) serve(c net.Conn) {
	defer c.Close()
	client := newLink(c)
	if handle, err := s(client); err == nil {
		client.read(handle)
	}
}

func rpc(client *link) (work.Handler, error) {
	return func(line []byte) error {
		kept := bytes.Clone(line)
		go func() {
			if client.Send(kept) != nil {
				client.conn.Close()
			}
		}()
		return nil
	}, nil
}

func workers() service {
	writers := work.Writers()
	return func(client *link) (work.Handler, error) {
		send := client.Send
		return func(line []byte) error {
			work.Offload(writers, line, send)
			return nil
		}, nil
	}
}

func mux(to string) (service, error) {
	c, err := net.Dial("tcp", to)
	if err != nil {
		return nil, err
	}
	backend := newLink(c)
	router := &work.Router{Backend: backend}
	go backend.read(router.Route)
	return func(client *link) (work.Handler, error) { return router.Add(client) }, nil
}
