// Command redcon serves the commands that the suite sends to the kv example, on tidwall/redcon.
package main

import (
	"bytes"
	"sync"

	"github.com/tidwall/redcon"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() {
	var mu sync.RWMutex
	items := map[string][]byte{}
	handle := func(c redcon.Conn, cmd redcon.Command) {
		switch args := cmd.Args; {
		case len(args) == 2 && bytes.EqualFold(args[0], []byte("GET")):
			mu.RLock()
			value, ok := items[string(args[1])]
			mu.RUnlock()
			if ok {
				c.WriteBulk(value)
			} else {
				c.WriteNull()
			}
		case len(args) == 3 && bytes.EqualFold(args[0], []byte("SET")):
			mu.Lock()
			items[string(args[1])] = args[2] // redcon gives each command bytes of its own
			mu.Unlock()
			c.WriteString("OK")
		default:
			c.WriteError("ERR unknown command")
		}
	}
	work.Main(func(o work.Options) error { return redcon.ListenAndServe(o.Addr, handle, nil, nil) })
}
