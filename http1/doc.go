// Package http1 serves HTTP on wharf's reactor: HTTP/1.0, HTTP/1.1 and, despite its name, HTTP/2. One handler serves
// every version, on one port.
//
// There are two kinds of handler. A [Handler] sees the request as slices of the read buffer, and in HTTP/1 costs no
// allocation:
//
//	reactor.Run(ctx, ":8080", http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
//		w.WriteString("Hello, World!")
//	})))
//
// [Std] runs any [net/http.Handler] unchanged, and [NewServer] a whole [net/http.Server]:
//
//	reactor.Run(ctx, ":8080", http1.Protocol(http1.Std(mux)))
//
// Handlers of both kinds may block. Between requests a connection holds no goroutine and no buffer.
// [Config] lists the limits and their defaults.
package http1
