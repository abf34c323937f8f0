// Command http serves the httpserver example's /plaintext on net/http, or with -variant fasthttp.
package main

import (
	"io"
	"net/http"

	"github.com/valyala/fasthttp"

	"github.com/wharf/wharf/bench/servers/work"
)

const hello = "Hello, World!"

func main() {
	work.Main(func(o work.Options) error {
		if o.Variant == "fasthttp" {
			s := fasthttp.Server{Handler: fast, NoDefaultServerHeader: true}
			return s.ListenAndServe(o.Addr)
		}
		mux := http.NewServeMux()
		mux.HandleFunc("GET /plaintext", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			_, _ = io.WriteString(w, hello) // the load generator reports a reply that is missing
		})
		return http.ListenAndServe(o.Addr, mux)
	})
}

func fast(ctx *fasthttp.RequestCtx) {
	if string(ctx.Path()) != "/plaintext" {
		ctx.NotFound()
		return
	}
	ctx.SetContentType("text/plain")
	ctx.SetBodyString(hello)
}
