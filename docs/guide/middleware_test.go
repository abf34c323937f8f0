package guide_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func logEvents(log *slog.Logger) endpoint.Middleware {
	return func(c *endpoint.Conn, e endpoint.Event) error {
		began := time.Now()
		err := e.Next()
		log.Info(e.Kind.String(), "peer", c.RemoteAddr(), "bytes", len(e.Msg), "took", time.Since(began), "err", errors.Join(e.Err, err))
		return err
	}
}

var user endpoint.Local[string]

func requireLogin(c *endpoint.Conn, e endpoint.Event) error {
	if e.Kind != endpoint.EventMessage || user.Get(c) != "" {
		return e.Next()
	}
	name, ok := lookUpToken(string(e.Msg))
	if !ok {
		return errors.Join(errors.New("bad token"), c.Send([]byte("denied")))
	}
	user.Set(c, name)
	return c.Send([]byte("welcome")) // The handler never sees this message.
}

func refuseLateWork(c *endpoint.Conn, e endpoint.Event) error {
	if e.Kind == endpoint.EventMessage && c.Waited() > 10*time.Millisecond {
		return c.Send([]byte("busy"))
	}
	return e.Next()
}

func TestLateWorkIsAnsweredWithBusy(t *testing.T) {
	testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
		s := k.Serve(t, testkit.Script{
			Config:   reactor.Config{Pool: pool.Config{Min: 1, Max: 1}},
			Protocol: endpoint.Protocol{Codec: codec.Lines(4096), Middleware: []endpoint.Middleware{refuseLateWork}},
			Message:  func(c *endpoint.Conn, line []byte) error { time.Sleep(time.Second); return c.Send(line) },
		})
		first, _ := s.Connect()
		second, _ := s.Connect()
		first.Send("in time\n")
		time.Sleep(time.Millisecond)
		second.Send("late\n")
		first.Expect("in time\n")
		second.Expect("busy\n")
		second.Exchange("again\n")
	})
}

func lookUpToken(token string) (string, bool) { return strings.CutSuffix(token, "-token") }

func withLogin(log *slog.Logger) endpoint.Protocol {
	return endpoint.Protocol{
		Codec:      codec.Lines(4096),
		Middleware: []endpoint.Middleware{logEvents(log), requireLogin},
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
			return c.Send(fmt.Appendf(nil, "%s: %s", user.Get(c), line))
		}),
	}
}

func Example_middleware() {
	var events strings.Builder
	p := withLogin(slog.New(slog.NewTextHandler(&events, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key != slog.MessageKey {
			return slog.Attr{}
		}
		return a
	}})))
	closed := make(chan struct{})
	p.Middleware = append([]endpoint.Middleware{func(_ *endpoint.Conn, e endpoint.Event) error {
		if e.Kind == endpoint.EventClose {
			defer close(closed)
		}
		return e.Next()
	}}, p.Middleware...)
	talk(p, "ada-token\nhello\n")
	<-closed
	fmt.Println(strings.Fields(strings.ReplaceAll(events.String(), "msg=", "")))
	talk(withLogin(slog.New(slog.DiscardHandler)), "guess\nhello\n")
	// Output:
	// welcome
	// ada: hello
	// [open send message send message eof close]
	// denied
}
