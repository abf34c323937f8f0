// Command websocket serves on the library that -variant names: gws, gorilla, coder or wharf. It
// echoes each message, or with -broadcast sends it to every connection.
package main

import (
	"flag"
	"fmt"
	"net/http"

	"github.com/wharf/wharf/bench/servers/work"
)

var (
	compress  = flag.Bool("compress", false, "accept permessage-deflate, at the fastest level and with no context takeover")
	broadcast = flag.Bool("broadcast", false, "send each message to every connection")
)

func main() {
	work.Main(func(o work.Options) error {
		switch o.Variant {
		case "gws":
			return serveGws(o.Addr)
		case "gorilla":
			return http.ListenAndServe(o.Addr, gorillaHandler())
		case "coder":
			return http.ListenAndServe(o.Addr, coderHandler())
		case "wharf":
			return serveWharf(o.Addr)
		}
		return fmt.Errorf("unknown -variant %q", o.Variant)
	})
}
