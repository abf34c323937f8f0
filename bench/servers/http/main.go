// Command http serves the same routes on net/http, or with -variant on fasthttp, on wharf, or on wharf-std.
// All but fasthttp speak HTTP/2 as well.
//
//	/plaintext    the greeting of the httpserver example
//	/bytes/N      N bytes in one write
//	/pieces/N     600 writes of N bytes
//	/upload       reads the body, and answers with the greeting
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

const (
	hello  = "Hello, World!"
	pieces = 600
)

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

// sized returns as much content as the path's last element asks for, if the path starts with prefix.
func sized[T string | []byte](path T, prefix string) ([]byte, bool) {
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
	mux.HandleFunc("GET /bytes/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := sized(r.URL.Path, "/bytes/")
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(body)
	})
	mux.HandleFunc("GET /pieces/", func(w http.ResponseWriter, r *http.Request) {
		piece, _ := sized(r.URL.Path, "/pieces/")
		w.Header().Set("Content-Type", "text/plain")
		for range pieces {
			_, _ = w.Write(piece)
		}
	})
	return mux
}

func native(w *http1.Response, r *http1.Request) {
	if body, ok := sized(r.Path(), "/bytes/"); ok {
		_, _ = w.Write(body)
	} else if piece, ok := sized(r.Path(), "/pieces/"); ok {
		for range pieces {
			_, _ = w.Write(piece)
		}
	} else if _, err := io.Copy(io.Discard, r); err == nil {
		_, _ = w.WriteString(hello)
	}
}

func fast(ctx *fasthttp.RequestCtx) {
	ctx.SetContentType("text/plain")
	if path := ctx.Path(); string(path) == "/plaintext" {
		ctx.SetBodyString(hello)
	} else if body, ok := sized(path, "/bytes/"); ok {
		ctx.Response.SetBodyRaw(body) // with no copy
	} else if piece, ok := sized(path, "/pieces/"); ok {
		for range pieces {
			_, _ = ctx.Write(piece)
		}
	} else {
		ctx.NotFound()
	}
}
