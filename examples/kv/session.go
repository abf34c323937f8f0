package main

import (
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/examples/resp"
)

const (
	// Clients write a whole pipeline before they read any reply. If the replies
	// reached the limit, reading would pause and each side would wait for the other.
	outputLimit = 256 << 20
	keptReply   = 16 << 10
)

func protocol() endpoint.Protocol {
	db := newStore()
	return endpoint.Protocol{
		OutputLimit: outputLimit,
		Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			s := &session{db: db}
			c.SetCodec(&s.codec)
			return s, nil
		},
	}
}

// session is one client. Its callbacks run one at a time, so it needs no lock.
type session struct {
	codec resp.Commands
	guard resp.Guard
	db    *store
	reply []byte // reused, which is safe because Write copies
	large []byte // a value that is the reply, and was not copied to it
}

func (s *session) OnMessage(c *endpoint.Conn, command []byte) error {
	reply, quit := s.execute(s.reply[:0], command)
	if cap(reply) <= keptReply {
		s.reply = reply
	}
	if large := s.large; large != nil {
		s.large = nil
		return c.Writev(resp.AppendNumber(reply, '$', int64(len(large))), large, []byte("\r\n"))
	}
	if _, err := c.Write(reply); err != nil || !quit {
		return err
	}
	return c.Close()
}

// OnError tells the client why it is about to be closed.
func (*session) OnError(c *endpoint.Conn, err error) {
	_, _ = c.Write(resp.AppendError(nil, "Protocol error: %v", err))
}

// execute runs a command and appends its reply.
func (s *session) execute(reply, command []byte) (_ []byte, quit bool) {
	arg := func(i int) []byte { return s.codec.Arg(command, i) }
	count := s.codec.Len() - 1
	var buf [8]byte // longer than any name, so a name that is cut short matches none
	name := s.codec.Name(buf[:], command)
	if answer := s.guard.Answer(&s.codec, name, command); answer != "" {
		return append(reply, answer...), false
	}
	switch string(name) {
	case "get":
		if count == 1 {
			reply, s.large = s.db.appendValue(reply, arg(1))
			return reply, false
		}
	case "set":
		if count == 2 {
			s.db.set(arg(1), arg(2))
			return append(reply, "+OK\r\n"...), false
		}
		if count > 2 {
			return resp.AppendError(reply, "syntax error: SET has no option %.32q", arg(3)), false
		}
	case "del":
		if count > 0 {
			removed := s.db.del(count, func(i int) []byte { return arg(i + 1) })
			return resp.AppendNumber(reply, ':', int64(removed)), false
		}
	case "incr":
		if count == 1 {
			n, err := s.db.incr(arg(1))
			if err != nil {
				return resp.AppendError(reply, "%v", err), false
			}
			return resp.AppendNumber(reply, ':', n), false
		}
	case "ping":
		if count == 0 {
			return append(reply, "+PONG\r\n"...), false
		}
		fallthrough
	case "echo":
		if count == 1 {
			return resp.AppendBulk(reply, arg(1)), false
		}
	case "quit":
		return append(reply, "+OK\r\n"...), true
	default:
		return resp.AppendError(reply, "unknown command %.32q", arg(0)), false
	}
	return resp.AppendError(reply, "wrong number of arguments for '%s' command", string(name)), false
}
