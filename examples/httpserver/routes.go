package main

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/wharf/wharf/http1"
)

const greeting = "Hello, World!"

type message struct {
	Message string `json:"message"`
}

func nativeRoutes(w *http1.Response, r *http1.Request) {
	switch string(r.Path()) {
	case "/plaintext":
		_, _ = w.WriteString(greeting) // plain text is the default Content-Type
	case "/json":
		w.AddHeader("Content-Type", "application/json")
		writeJSON(w)
	default:
		w.SetStatus(http.StatusNotFound)
		_, _ = w.WriteString("404 page not found\n")
	}
}

func stdRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/plaintext", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, greeting)
	})
	mux.HandleFunc("/json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		writeJSON(w)
	})
	return mux
}

func writeJSON(w io.Writer) {
	body, _ := json.Marshal(message{greeting}) // a struct of strings always encodes
	_, _ = w.Write(body)
}
