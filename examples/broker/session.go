package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// maxPings is how many may go unanswered.
const maxPings = 2

var info = fmt.Appendf(nil, `INFO {"server_id":"wharf","version":"2.0.0","proto":1,"headers":false,"max_payload":%d}`, maxPayload)

func protocol(all *subjects, maxPending int, pingAfter time.Duration) endpoint.Protocol {
	return endpoint.Protocol{
		OutputLimit:    maxPending,
		SilenceTimeout: pingAfter,
		Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			s := &session{conn: c, subjects: all, options: options{Verbose: true, Pedantic: true, Echo: true}}
			c.SetCodec(&s.codec)
			return s, c.Send(info)
		},
	}
}

// session is one client.
type session struct {
	// Other clients use these too, to deliver.
	conn     *endpoint.Conn
	subjects *subjects
	slow     atomic.Bool

	// For its own callbacks, which run one at a time.
	codec   opCodec
	options options
	subs    map[string]*subscription // by ID
	pings   int
}

type options struct {
	Verbose  bool `json:"verbose"`  // each operation is acknowledged
	Pedantic bool `json:"pedantic"` // a published subject is checked
	Echo     bool `json:"echo"`     // the client gets what it publishes
}

func (s *session) OnMessage(c *endpoint.Conn, msg []byte) error {
	first := &s.codec.ops[0]
	word := func(i int) []byte { return first.words[i].of(msg) }
	s.pings = 0
	switch name, args := word(0), first.count-1; {
	case isOp(name, "pub"):
		if s.options.Pedantic && !isValid(word(1), false) {
			return s.answerEach("-ERR 'Invalid Publish Subject'")
		}
		s.publish(word(1), msg)
	case isOp(name, "sub") && (args == 2 || args == 3):
		if !isValid(word(1), true) {
			return s.answerEach("-ERR 'Invalid Subject'")
		}
		sub := &subscription{owner: s, pattern: string(word(1)), id: string(word(args))}
		if args == 3 {
			sub.queue = string(word(2))
		}
		s.subscribe(sub)
	case isOp(name, "unsub") && args == 1:
		s.unsubscribe(s.subs[string(word(1))])
	case isOp(name, "unsub") && args == 2:
		limit, err := strconv.ParseInt(string(word(2)), 10, 64)
		if err != nil || limit < 0 {
			return fmt.Errorf("%w: %.32q is not a number of messages", endpoint.ErrBadMessage, word(2))
		}
		s.unsubscribeAfter(s.subs[string(word(1))], limit)
	case isOp(name, "connect") && args == 1:
		if err := json.Unmarshal(word(1), &s.options); err != nil {
			return fmt.Errorf("%w: CONNECT: %w", endpoint.ErrBadMessage, err)
		}
	case isOp(name, "ping") && args == 0:
		return c.Send([]byte("PONG"))
	case isOp(name, "pong") && args == 0:
		return nil
	default:
		return fmt.Errorf("%w: there is no operation %.32q with %d arguments", endpoint.ErrBadMessage, name, args)
	}
	if s.options.Verbose {
		return s.answerEach("+OK")
	}
	return nil
}

func (s *session) answerEach(line string) error {
	for range s.codec.ops {
		if err := s.conn.Send([]byte(line)); err != nil {
			return err
		}
	}
	return nil
}

// OnSilence finds a client that has gone, even one that is being sent messages.
func (s *session) OnSilence(c *endpoint.Conn) error {
	s.pings++
	if s.pings > maxPings {
		return endpoint.ErrSilenceTimeout
	}
	return c.Send([]byte("PING"))
}

// OnError tells the client why it is about to be closed. nats.go reconnects after "Stale Connection",
// but gives up for good after an error that it does not know. So a stalled network must get those words.
func (*session) OnError(c *endpoint.Conn, err error) {
	why := "Protocol Error: " + strings.Join(strings.Fields(err.Error()), " ")
	if errors.Is(err, endpoint.ErrSilenceTimeout) || errors.Is(err, endpoint.ErrFrameTimeout) {
		why = "Stale Connection"
	}
	_ = c.Send([]byte("-ERR '" + why + "'"))
}

func (s *session) OnClose(*endpoint.Conn, error) {
	for _, sub := range s.subs {
		s.unsubscribe(sub)
	}
}
