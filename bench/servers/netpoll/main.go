// Command netpoll runs the suite's servers on cloudwego/netpoll.
package main

import (
	"context"
	"sync"

	"github.com/cloudwego/netpoll"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() { work.Main(run) }

func run(o work.Options) error {
	l, err := netpoll.CreateListener(o.Network, o.Addr)
	if err != nil {
		return err
	}
	handle := func(_ context.Context, c netpoll.Connection) error { return serve(c, nil, write) }
	var options []netpoll.Option
	if app := work.NewApp(o); app != nil {
		type key struct{}
		options = append(options, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			state := &conn{Connection: c}
			state.session = app.Open(state)
			return context.WithValue(context.Background(), key{}, state)
		}))
		handle = func(ctx context.Context, c netpoll.Connection) error {
			state := ctx.Value(key{}).(*conn)
			return serve(c, state.session, func(_ netpoll.Connection, out []byte) { state.Push(out) })
		}
	}
	loop, err := netpoll.NewEventLoop(handle, options...)
	if err != nil {
		return err
	}
	return loop.Serve(l)
}

func serve(c netpoll.Connection, session *work.Session, reply func(netpoll.Connection, []byte)) error {
	r := c.Reader()
	data, err := r.Next(r.Len())
	if err != nil {
		return err
	}
	if out := session.Feed(data); len(out) > 0 {
		reply(c, out)
	}
	return r.Release()
}

func write(c netpoll.Connection, p []byte) {
	w := c.Writer()
	if _, err := w.WriteBinary(p); err != nil || w.Flush() != nil {
		c.Close()
	}
}

type conn struct {
	netpoll.Connection
	session *work.Session
	mu      sync.Mutex // netpoll allows one writer at a time
}

func (c *conn) Push(frame []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	write(c.Connection, frame)
}
