// Command nbio runs the suite's servers on nbio, in its pollers.
package main

import (
	"os"
	"runtime"

	"github.com/lesismal/nbio"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() { work.Main(run) }

func run(o work.Options) error {
	engine := nbio.NewEngine(nbio.Config{Network: o.Network, Addrs: []string{o.Addr}, NPoller: runtime.GOMAXPROCS(0)})
	if app := work.NewApp(o); app != nil {
		engine.OnOpen(func(c *nbio.Conn) { c.SetSession(app.Open(conn{c})) })
	}
	engine.OnData(func(c *nbio.Conn, data []byte) {
		session, _ := c.Session().(*work.Session)
		if out := session.Feed(data); len(out) > 0 {
			conn{c}.Push(out) // nbio copies what it cannot send
		}
	})
	if err := engine.Start(); err != nil {
		return err
	}
	select {}
}

type conn struct{ *nbio.Conn }

func (c conn) Push(frame []byte) {
	if _, err := c.Write(frame); err != nil {
		c.Close()
	}
}

func (c conn) SendFile(f *os.File) error {
	_, err := c.Sendfile(f, 0)
	return err
}
