// Command grpc serves one unary call, which echoes its bytes. The handler is connect-go's, on net/http or with -variant
// wharf on wharf. With -variant grpc-go it runs on that library's own server.
package main

import (
	"context"
	"net"
	"runtime"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/wharf/wharf/bench/servers/web"
	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/http1"
)

type message = wrapperspb.BytesValue

func main() {
	work.Main(func(o work.Options) error {
		handler := connect.NewUnaryHandlerSimple("/bench.Echo/Echo", func(_ context.Context, m *message) (*message, error) {
			return m, nil
		})
		switch o.Variant {
		case "wharf":
			return web.OnWharf(o, http1.Std(handler))
		case "grpc-go":
			return serveOwn(o.Addr)
		}
		return web.OnNetHTTP(o, handler)
	})
}

func serveOwn(addr string) error {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	// Workers spare each call a new goroutine, and the growing of its stack.
	s := grpc.NewServer(grpc.NumStreamWorkers(uint32(64 * runtime.GOMAXPROCS(0))))
	s.RegisterService(&grpc.ServiceDesc{ServiceName: "bench.Echo", Methods: []grpc.MethodDesc{{
		MethodName: "Echo",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			m := new(message)
			return m, decode(m)
		},
	}}}, nil)
	return s.Serve(l)
}
