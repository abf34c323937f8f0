// Command gws is a WebSocket echo server on lxzan/gws. Like the wsecho example, it compresses if a client asks.
package main

import (
	"runtime"

	"github.com/lxzan/gws"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() {
	work.Main(func(o work.Options) error {
		// Its default of 32 compressors, used in turn, would keep them all out of the cache.
		deflate := gws.PermessageDeflate{Enabled: true, PoolSize: runtime.GOMAXPROCS(0)}
		return gws.NewServer(echo{}, &gws.ServerOption{PermessageDeflate: deflate}).Run(o.Addr)
	})
}

type echo struct{ gws.BuiltinEventHandler }

func (echo) OnMessage(c *gws.Conn, m *gws.Message) {
	defer m.Close()
	if c.WriteMessage(m.Opcode, m.Bytes()) != nil {
		c.NetConn().Close()
	}
}
