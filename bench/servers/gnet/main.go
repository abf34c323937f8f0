// Command gnet runs the suite's servers on gnet: in its event loops, or with -variant ants on its
// worker pool, one job per connection at a time so that replies keep their order. With -variant
// one-loop it has one event loop, not one for each P.
package main

import (
	"runtime"
	"sync"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/pool/bytebuffer"
	"github.com/panjf2000/gnet/v2/pkg/pool/goroutine"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() {
	work.Main(func(o work.Options) error {
		s := &server{app: work.NewApp(o), offload: o.Variant == "ants"}
		loops := runtime.GOMAXPROCS(0)
		if o.Variant == "one-loop" {
			loops = 1
		}
		return gnet.Run(s, o.Network+"://"+o.Addr, gnet.WithNumEventLoop(loops))
	})
}

type server struct {
	gnet.BuiltinEventEngine
	app     *work.App
	offload bool
}

func (s *server) OnOpen(c gnet.Conn) ([]byte, gnet.Action) {
	if s.offload {
		q := &queue{conn: c, session: s.app.Open(conn{c})}
		q.job = q.drain
		c.SetContext(q)
	} else if s.app != nil {
		c.SetContext(s.app.Open(conn{c}))
	}
	return nil, gnet.None
}

func (s *server) OnTraffic(c gnet.Conn) gnet.Action {
	data, err := c.Next(-1)
	if err != nil {
		return gnet.Close
	}
	if s.offload {
		err = c.Context().(*queue).add(data)
	} else {
		session, _ := c.Context().(*work.Session)
		if out := session.Feed(data); len(out) > 0 {
			_, err = c.Write(out)
		}
	}
	if err != nil {
		return gnet.Close
	}
	return gnet.None
}

type conn struct{ gnet.Conn }

func (c conn) Push(frame []byte) {
	if c.AsyncWrite(frame, nil) != nil {
		c.Close()
	}
}

// queue holds a connection's input for its one job.
type queue struct {
	conn    gnet.Conn
	session *work.Session
	job     func()

	mu      sync.Mutex
	input   *bytebuffer.ByteBuffer
	running bool
}

func (q *queue) add(data []byte) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.input == nil {
		q.input = bytebuffer.Get()
	}
	q.input.B = append(q.input.B, data...)
	if q.running {
		return nil
	}
	q.running = true
	return goroutine.DefaultWorkerPool.Submit(q.job)
}

func (q *queue) drain() {
	for {
		q.mu.Lock()
		buf := q.input
		q.input, q.running = nil, buf != nil
		q.mu.Unlock()
		if buf == nil {
			return
		}
		if q.session != nil {
			buf.Set(q.session.Feed(buf.B))
		}
		if buf.Len() == 0 {
			bytebuffer.Put(buf)
		} else if q.conn.AsyncWrite(buf.B, func(gnet.Conn, error) error { bytebuffer.Put(buf); return nil }) != nil {
			q.conn.Close()
		}
	}
}
