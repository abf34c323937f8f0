// Command http serves an http.Handler on net/http, or with -variant wharf-std on wharf, in HTTP/1 and HTTP/2:
//
//	/plaintext    the greeting of the httpserver example
//	/upload       reads the body, and answers with the greeting
//
// With -variant fasthttp or wharf it has that library's own kind of handler, and /bytes/N is N bytes in one write.
package main

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/wharf/wharf/bench/servers/web"
	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/http1"
)

const hello = "Hello, World!"

var content = []byte(strings.Repeat("0123456789abcdef", 1<<16))

// Write errors are ignored throughout: the load generator reports a reply that is missing.
func main() {
	work.Main(func(o work.Options) error {
		switch o.Variant {
		case "fasthttp":
			s := fasthttp.Server{Handler: fast, NoDefaultServerHeader: true}
			return s.ListenAndServe(o.Addr)
		case "wharf":
			return web.OnWharf(o, http1.HandlerFunc(native))
		case "wharf-std":
			return web.OnWharf(o, http1.Std(routes()))
		}
		return web.OnNetHTTP(o, routes())
	})
}

// sized returns as much content as a path of the form /bytes/N asks for.
func sized[T string | []byte](path T) ([]byte, bool) {
	const prefix = "/bytes/"
	if len(path) <= len(prefix) || string(path[:len(prefix)]) != prefix {
		return nil, false
	}
	n, err := strconv.Atoi(string(path[len(prefix):]))
	return content[:min(max(n, 0), len(content))], err == nil
}

func routes() http.Handler {
	greet := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, hello)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /plaintext", greet)
	mux.HandleFunc("POST /upload", func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			greet(w, r)
		}
	})
	return mux
}

func native(w *http1.Response, r *http1.Request) {
	if body, ok := sized(r.Path()); ok {
		_, _ = w.Write(body)
	}
}

func fast(ctx *fasthttp.RequestCtx) {
	ctx.SetContentType("text/plain")
	if path := ctx.Path(); string(path) == "/plaintext" {
		ctx.SetBodyString(hello)
	} else if body, ok := sized(path); ok {
		ctx.Response.SetBodyRaw(body) // with no copy
	} else {
		ctx.NotFound()
	}
}
