// Package http1 serves HTTP/1.0 and HTTP/1.1 on wharf's reactor. It does not speak HTTP/2.
//
// One parser and one response writer have two faces. A [Handler] sees the request where it lies in the read buffer,
// and costs no allocation:
//
//	reactor.Run(ctx, ":8080", http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
//		w.WriteString("Hello, World!")
//	})))
//
// [Std] runs any [net/http.Handler] unchanged:
//
//	reactor.Run(ctx, ":8080", http1.Protocol(http1.Std(mux)))
//
// Handlers of both kinds may block. Between requests a connection holds no goroutine and no buffer.
// [Config] lists the limits and their defaults.
package http1
