package main

import (
	"bytes"
	"errors"
	"hash/crc32"
	"log/slog"
	"time"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/examples/resp"
	"github.com/wharf/wharf/reactor"
)

// dial makes one connection, so that each client's commands on a key run in the order of their sending.
func dial(r *reactor.Reactor, addr string, timeout time.Duration) (*client.Client, error) {
	return client.New(r, "tcp", addr, client.Config{
		Protocol: endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			c.SetCodec(new(resp.Replies))
			return nil, nil
		}},
		Coalesce: true,
		Timeout:  timeout,
		OnDown:   func(cause error) { slog.Warn("a backend is down", "addr", addr, "cause", cause) },
	})
}

type shards []*client.Client

// owner returns the backend that has a key. As in Redis Cluster, only a part in braces counts if
// there is one, so "{ada}:name" and "{ada}:mail" are together.
func (s shards) owner(key []byte) *client.Client {
	if len(s) == 1 {
		return s[0]
	}
	_, rest, _ := bytes.Cut(key, []byte("{"))
	if tag, _, closed := bytes.Cut(rest, []byte("}")); closed && len(tag) > 0 {
		key = tag
	}
	return s[crc32.ChecksumIEEE(key)%uint32(len(s))]
}

func protocol(backends shards) endpoint.Protocol {
	return endpoint.Protocol{
		OutputLimit: 256 << 20, // Clients write a whole pipeline before they read any reply.
		GoLimit:     1024,      // of one client's commands in flight
		Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			s := &session{backends: backends}
			c.SetCodec(&s.codec)
			return s, nil
		},
	}
}

// session is one client.
type session struct {
	codec    resp.Commands
	guard    resp.Guard
	backends shards
}

func (s *session) OnMessage(c *endpoint.Conn, command []byte) error {
	var buf [maxName]byte
	name := s.codec.Name(buf[:], command)
	if answer := s.guard.Answer(&s.codec, name, command); answer != "" {
		return c.Writev([]byte(answer))
	}
	keys, count := keysOf[string(name)], s.codec.Len()
	if keys.step == 0 {
		return s.answerHere(c, name, command)
	} else if count == 1 {
		return refuse(c, "wrong number of arguments for '%s' command", string(name))
	}
	backend := s.backends.owner(s.codec.Arg(command, 1))
	for i := 1 + keys.step; i < count && i <= keys.last; i += keys.step {
		if s.backends.owner(s.codec.Arg(command, i)) != backend {
			return refuse(c, "the keys of '%s' are on different backends: give them a common {tag}", string(name))
		}
	}
	forward(c, backend, s.codec.Array(command))
	return nil
}

// forward keeps the reply's place, so that replies from different backends leave in order.
func forward(c *endpoint.Conn, backend *client.Client, command []byte) {
	place := c.Reserve()
	done := func(reply []byte, err error) {
		if err != nil {
			reply = resp.AppendError(nil, "backend: %v", err)
		}
		_ = place.Write(reply) // It fails only if the client has gone.
	}
	if err := backend.Start(command, done); errors.Is(err, endpoint.ErrFull) {
		done(backend.Call(c.Context(), command)) // Waiting slows this client to the backend's pace.
	} else if err != nil {
		done(nil, err)
	}
}

// answerHere needs no place kept: what it writes leaves behind the replies that are reserved.
func (s *session) answerHere(c *endpoint.Conn, name, command []byte) error {
	switch count := s.codec.Len(); {
	case string(name) == "ping" && count == 1:
		return c.Writev([]byte("+PONG\r\n"))
	case (string(name) == "ping" || string(name) == "echo") && count == 2:
		return c.Send(s.codec.Arg(command, 1))
	case string(name) == "ping" || string(name) == "echo":
		return refuse(c, "wrong number of arguments for '%s' command", string(name))
	case string(name) == "quit":
		return errors.Join(c.Writev([]byte("+OK\r\n")), c.Close())
	}
	return refuse(c, "unknown command %.32q: clients share the proxy's connections, so it passes on only "+
		"commands that name their keys, and neither block nor leave state", s.codec.Arg(command, 0))
}

// OnError tells the client why it is about to be closed, after the replies that are due.
func (*session) OnError(c *endpoint.Conn, err error) { _ = refuse(c, "Protocol error: %v", err) }

func refuse(c *endpoint.Conn, format string, args ...any) error {
	return c.Writev(resp.AppendError(nil, format, args...))
}
