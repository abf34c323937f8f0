package main

import (
	"bytes"
	"fmt"
	"net"
	"sync"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/bench/servers/work"
)

// A service makes the handler of a new client.
type service func(client *link) (work.Handler, error)

func newService(o work.Options) (service, error) {
	dial := func(handle work.Handler) (*link, error) {
		c, err := net.Dial("tcp", o.To)
		if err != nil {
			return nil, err
		}
		backend := newLink(c, false)
		go backend.read(handle)
		return backend, nil
	}
	switch o.Service {
	case work.RPC:
		return rpc, nil
	case work.Workers, work.Do: // the link's mutex is what puts replies in turn
		return workers(), nil
	case work.Mux:
		router := new(work.Router)
		backend, err := dial(router.Route)
		router.Backend = backend
		return func(client *link) (work.Handler, error) { return router.Add(client) }, err
	case work.Relay:
		return func(client *link) (work.Handler, error) {
			backend, err := dial(client.Send)
			return backend.Send, err
		}, nil
	case work.Broker:
		return broker(), nil
	}
	return nil, fmt.Errorf("unknown -service %q", o.Service)
}

func (s service) serve(c net.Conn, webSocket bool) {
	defer c.Close()
	if webSocket {
		if _, err := ws.Upgrade(c); err != nil {
			return
		}
	}
	client := newLink(c, webSocket)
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

// topic's mutex gives all members the broadcasts in one order. No member leaves during a run.
type topic struct {
	mu      sync.Mutex
	members []*link
}

func broker() service {
	topics := new(work.Topics[topic])
	return func(client *link) (work.Handler, error) {
		return func(line []byte) error {
			t := topics.Of(line)
			t.mu.Lock()
			defer t.mu.Unlock()
			if line[0] == work.Join {
				t.members = append(t.members, client)
				return client.Send(line)
			}
			for _, member := range t.members {
				if err := member.Send(line); err != nil {
					return err
				}
			}
			return nil
		}, nil
	}
}
