package main

import (
	"context"
	"net"
	"net/rpc"
	"runtime"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Only a client can call in net/rpc and in gRPC, so each direction has a connection of its own.

type rpcService struct{}

func (rpcService) Echo(request []byte, reply *[]byte) error { *reply = request; return nil }

func (rpcService) Take([]byte, *bool) error { return nil }

type rpcEnd struct{ *rpc.Client }

func withRPC() (ends [2]end, err error) {
	if err = rpc.RegisterName("S", rpcService{}); err != nil {
		return ends, err
	}
	for i := range ends {
		dialed, accepted, err := socketPair()
		if err != nil {
			return ends, err
		}
		go rpc.ServeConn(accepted)
		ends[i] = rpcEnd{rpc.NewClient(dialed)}
	}
	return ends, nil
}

func (e rpcEnd) call(request []byte) (reply []byte, err error) {
	err = e.Call("S.Echo", request, &reply)
	return reply, err
}

func (e rpcEnd) transfer(piece []byte, times int) (err error) {
	for ; times > 0 && err == nil; times-- {
		err = e.Call("S.Take", piece, new(bool))
	}
	return err
}

type message = wrapperspb.BytesValue

var grpcService = grpc.ServiceDesc{
	ServiceName: "S",
	Methods: []grpc.MethodDesc{{MethodName: "Echo",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			m := new(message)
			return m, decode(m)
		}}},
	Streams: []grpc.StreamDesc{{StreamName: "Take", ClientStreams: true, Handler: func(_ any, s grpc.ServerStream) error {
		for err := error(nil); err == nil; {
			err = s.RecvMsg(new(message))
		}
		return s.SendMsg(new(message))
	}}},
}

type grpcEnd struct{ *grpc.ClientConn }

func withGRPC() (ends [2]end, err error) {
	for i := range ends {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return ends, err
		}
		s := grpc.NewServer(grpc.NumStreamWorkers(uint32(64 * runtime.GOMAXPROCS(0))))
		s.RegisterService(&grpcService, nil)
		go s.Serve(l) //nolint:errcheck // The calls then fail.
		conn, err := grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return ends, err
		}
		ends[i] = grpcEnd{conn}
	}
	return ends, nil
}

func (e grpcEnd) call(request []byte) ([]byte, error) {
	reply := new(message)
	err := e.Invoke(context.Background(), "/S/Echo", &message{Value: request}, reply)
	return reply.GetValue(), err
}

func (e grpcEnd) transfer(piece []byte, times int) error {
	s, err := e.NewStream(context.Background(), &grpcService.Streams[0], "/S/Take")
	for ; times > 0 && err == nil; times-- {
		err = s.SendMsg(&message{Value: piece})
	}
	if err != nil {
		return err
	}
	_ = s.CloseSend() // It never fails.
	return s.RecvMsg(new(message))
}
